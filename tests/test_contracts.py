"""What must hold for every kind of model, on every back end. New entries of the registries are covered unasked."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from random_models import batch_of, full_pass, make_decoder, random_model, random_sentences, spread, stepwise

from tolka import TolkaError
from tolka.backends.cpu.engine import CpuEngine
from tolka.backends.cpu.recorder import unsupported
from tolka.backends.torch.decoder import TorchEngine
from tolka.backends.torch.module import TransformerModule
from tolka.model.attention import KINDS
from tolka.model.positions import SCHEMES
from tolka.search.decoder import Rows

PLACES = {"encoder.attention": "encoder", "decoder.attention": "causal", "cross_attention": "cross"}
NEAR = {"encoder.window": 3, "decoder.window": 4, "encoder.global_tokens": 2, "lsh_chunk": 8, "lsh_buckets": 4}
WINDOWS = {"encoder.attention": "window", "decoder.attention": "window", **NEAR}
MODELS = {
    **{f"{scheme} positions": {"positions": scheme} for scheme in SCHEMES},
    **{
        f"{name} attention": {**NEAR, **{key: name for key, place in PLACES.items() if place not in kind.excludes}}
        for name, kind in KINDS.items()
        if name != "dot"
    },
    "pre-norm": {"residual": "pre", "sinusoid_layout": "m2m100", "position_offset": 2, "width": 64},
    **{name: {"activation": name, "gated": name != "gelu"} for name in ("gelu", "gelu_tanh", "swish")},
    "extras": {"embedding_norm": True, "output_bias": True, "source_vocabulary_size": 120, "positions": "learned"},
    "odd and many heads": {"heads": 19, "head_width": 5, "positions": "t5", "feed_forward": 1030},
    "odd sizes": {"width": 70, "heads": 3, "head_width": 13, "feed_forward": 131, "positions": "rope"},
    "wide heads": {"heads": 1, "head_width": 80, "tie_embeddings": False, "positions": "rope"},
    "bare": {"norm": "rms", "bias": False, "scale_attention": False, "scale_embeddings": False, "scale_output": True},
    "linear attention with rope": {"encoder.attention": "linear", "decoder.attention": "linear", "positions": "rope"},
    "batch norm": {"norm": "batch", "embedding_norm": True, "decoder.groups": 1},
    "deepnorm": {"residual": "deepnorm", "decoder.layers": 3},
    "reversible": {"residual": "pre", "reversible": True, "feed_forward_chunk": 7},
    "albert": {"encoder.groups": 1, "decoder.layers": 4, "decoder.groups": 2, "embedding_width": 12},
    "local branch": {"decoder.local_window": 2, "positions": "t5"},
    "segments": {"encoder.segment": 8, "decoder.segment": 4, "decoder.memory": 3, "positions": "xl"},
    "pruned": {
        **{"heads": 4, "positions": "t5", "residual": "pre", "kept_cross_heads": [[], [0, 1, 3]]},
        **{"encoder.kept_heads": [[2], []], "decoder.kept_heads": [[1, 3], [0]], "decoder.kept_units": [48, 20]},
    },
    "grouped heads": {"heads": 6, "head_width": 16, "key_value_heads": 2, "positions": "rope"},
    "windows and distant global tokens": {**WINDOWS, "positions": "xl", "heads": 3, "head_width": 11},
}
each_model = pytest.mark.parametrize("settings", MODELS.values(), ids=MODELS)


def check_stepwise(model, weights, steps=36, backends=None):
    """Sentences join and leave, and beams are reordered."""
    random = np.random.default_rng(0)
    sources = dict(zip([4, 0, 2], random_sentences(random, [37, 1, 81]), strict=True))
    joins, leaves = {0: [4, 0], 7: [2]}, {12: [4]}
    backends = backends or (["torch"] if unsupported(model.config) else ["torch", "float32"])
    decoders, beams = [make_decoder(model, weights, each) for each in backends], {}  # Slot to [(row before, prefix)].
    for step in range(steps):
        beams = {
            slot: [old[index] for index in random.integers(len(old), size=random.integers(1, 9))]
            for slot, old in beams.items()
            if slot not in leaves.get(step, [])
        } | {slot: [(0, [])] for slot in joins.get(step, [])}
        flat = [(slot, row, [*prefix, random.integers(91)]) for slot in beams for row, prefix in beams[slot]]
        slots, parents, prefixes = zip(*flat, strict=True)
        lengths = np.array([len(prefix) for prefix in prefixes])
        offsets = np.cumsum([0, *map(len, beams.values())])
        rows = Rows(np.array([prefix[-1] for prefix in prefixes]), lengths - 1, offsets, np.array(list(beams)))
        actual = []
        for decoder in decoders:
            decoder.release(leaves.get(step, []))
            if step in joins:
                decoder.start(joins[step], [sources[slot] for slot in joins[step]])
            actual.append(decoder.logits(rows, np.array(parents)))
        if step % 7 == 0 or step == steps - 1:  # A wrong cache stays wrong.
            expected = full_pass(model, weights, [sources[slot] for slot in slots], prefixes)[lengths.cumsum() - 1]
            for backend, logits in zip(backends, actual, strict=True):
                np.testing.assert_allclose(logits, expected, atol=2e-4 * max(1, expected.std()), err_msg=str(backend))
        beams = {slot: [(row, each[2]) for row, each in enumerate(flat) if each[0] == slot] for slot in beams}


def check_isolation(model, weights, training):
    source, target, *others = random_sentences(np.random.default_rng(2), [19, 9, 45, 30, 4])
    # In training, batch norm's encoder depends on its batch by definition. Its decoder must still be causal.
    neighbours = 0 if training and model.config.norm == "batch" else 1
    sources, targets = [others[0]] * neighbours + [source], [others[1]] * neighbours + [target[:5] + others[2]]
    with torch.no_grad():
        alone = TransformerModule(model, weights).train(training)(batch_of([source]), batch_of([target]))
        among = TransformerModule(model, weights).train(training)(batch_of(sources, 64), batch_of(targets, 64))
    among = among[30 * neighbours :]
    torch.testing.assert_close(among[:5], alone[:5], atol=3e-5 * max(1, alone.std()), rtol=1e-5)
    assert not torch.allclose(among[5:9], alone[5:], atol=1e-2)


def check_gradient(model, weights):
    """Every parameter has one, and in a random direction it matches finite differences."""
    random = np.random.default_rng(3)
    source, target = (batch_of(random_sentences(random, lengths), 8) for lengths in ([23, 2], [4, 13]))
    direction = {name: torch.from_numpy(random.normal(size=value.shape)) for name, value in weights.items()}

    def loss(shift):
        module = TransformerModule(model, weights).double()
        with torch.no_grad():
            for name, value in module.named_parameters():
                value += shift * direction[name]
        return module, module.logits(source, target)[:17].logsumexp(dim=1).sum()

    module, value = loss(0)
    value.backward()
    slope = sum((each.grad * direction[name]).sum() for name, each in module.named_parameters())
    assert slope.isfinite()
    if not (model.config.encoder.segment or model.config.decoder.segment):  # Their memory is detached on purpose.
        assert slope.item() == pytest.approx((loss(1e-8)[1] - loss(-1e-8)[1]).item() / 2e-8, rel=1e-4, abs=1e-4)


@each_model
def test_stepwise_logits_equal_the_full_pass(settings):
    check_stepwise(*random_model(**settings))


@each_model
@pytest.mark.parametrize("training", [False, True])
def test_later_tokens_and_neighbours_never_matter(settings, training):
    check_isolation(*random_model(**settings), training)


@each_model
def test_gradients_match_finite_differences(settings):
    check_gradient(*random_model(**settings))


@pytest.mark.parametrize("name", [name for name in MODELS if not unsupported(random_model(**MODELS[name])[0].config)])
def test_the_fast_engine_in_int8_in_a_team_and_its_cross_attention(name):
    model, weights = random_model(**MODELS[name])
    source, target = random_sentences(np.random.default_rng(1), [21, 19])
    expected = full_pass(model, weights, [source], [target])
    error = stepwise(make_decoder(model, weights, "int8"), source, target) - expected
    assert 0 < spread(error) < 0.08 * expected.std()
    with ThreadPoolExecutor(2) as helpers:
        alone, team = (make_decoder(model, weights, "int8") for _ in range(2))
        team._program.instructions["cost"] = 10**9  # Every instruction is shared out.
        team.form_team(3)
        helping = [helpers.submit(team.assist) for _ in range(2)]
        try:
            np.testing.assert_array_equal(stepwise(team, source, target[:6]), stepwise(alone, source, target[:6]))
        finally:
            team.dismiss_team()
        assert [each.result() for each in helping] == [None, None]
    engines = CpuEngine(model, weights, "float32", 1), TorchEngine(model, weights, 1)
    np.testing.assert_allclose(*(next(each.cross_attention([source], [target])) for each in engines), atol=1e-4)


CHOICES = {
    "positions": list(SCHEMES),
    "encoder.attention": ["dot", "window", *KINDS],
    "decoder.attention": ["dot", "dot", "window", "window", *KINDS],
    "cross_attention": ["dot"] * 6 + list(KINDS),
    "norm": ["layer", "rms", "batch"],
    "residual": ["post", "pre", "pre", "pre", "deepnorm"],
    "reversible": [False, False, True],
    "feed_forward_chunk": [None, 64],
    "key_value_heads": [None, None, 1],
    "embedding_width": [None, 10],
    "head_width": [None, 7],
    "bias": [True, False],
    **{f"{stack}.{name}": values for stack in ("encoder", "decoder") for name, values in
       {"groups": [None, 1], "local_window": [None, None, 2], "segment": [None, None, 5], "memory": [None, 0, 7],
        "global_tokens": [0, 1, 6]}.items()},
}  # fmt: skip


def drawn_combination(seed):
    """Settings that work. Each refusal on the way is checked, and one of its settings drawn again."""
    random = np.random.default_rng(seed)
    settings = NEAR | {name: values[random.integers(len(values))] for name, values in CHOICES.items()}
    while True:
        try:
            random_model(**settings)
            return settings
        except TolkaError as error:
            message = str(error)
        pair = re.search(r"model\.(\S+)=(\S+) cannot be combined with model\.(\S+)=(\S+):", message)
        named = pair.groups() if pair else re.search(r"model\.(\S+) cannot be (\w+):", message).groups()
        assert [str(settings[name]).lower() for name in named[::2]] == list(named[1::2])
        with pytest.raises(TolkaError, match=re.escape(message)):  # Those settings alone are the cause.
            random_model(**{name: settings[name] for name in named[::2]})
        again = named[::2][random.integers(len(named) // 2)]
        settings[again] = CHOICES[again][random.integers(len(CHOICES[again]))]


SEEDS = range(40)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_combination_works_or_is_refused_by_name(seed):
    model, weights = random_model(**drawn_combination(seed))
    check_stepwise(model, weights, steps=13)
    check_isolation(model, weights, training=True)
    check_gradient(model, weights)


def test_the_combinations_reach_every_choice():
    reached = {each for seed in SEEDS for each in drawn_combination(seed).items()}
    missed = {(name, value) for name, values in CHOICES.items() for value in values} - reached
    assert missed == {(key, name) for key, place in PLACES.items() for name in KINDS if place in KINDS[name].excludes}


def test_sinusoids_need_an_even_table():
    with pytest.raises(TolkaError, match=r"model.positions=sinusoidal needs an even model.embedding_width"):
        random_model(embedding_width=7)
