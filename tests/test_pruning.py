"""Removing heads and units: it equals masking them, and the ranking is the loss's gradient."""

import dataclasses

import numpy as np
import pytest
import torch
from conftest import assert_refused
from random_models import batch_of, full_pass, make_decoder, random_model, random_sentences, spread, stepwise
from test_contracts import MODELS
from test_int8_training import autograd, gradients_of, make_batch, make_engine

import tolka
from tolka.backends.cpu.engine import CpuEngine
from tolka.backends.cpu.recorder import unsupported
from tolka.backends.cpu_training import tape
from tolka.backends.cpu_training.engine import Objective
from tolka.backends.torch.decoder import TorchEngine
from tolka.backends.torch.module import TransformerModule
from tolka.compression.importance import importance, prune_by_importance
from tolka.compression.pruning import Place, choose, count_to_remove, member_counts, pruned
from tolka.config.manifest import Language, Manifest, Route, SpecialTokens
from tolka.data.pairs import Sequences, TokenPairs
from tolka.model.combinations import obstacle_to_pruning
from tolka.store.stored import StoredModel

SHAPES = {
    **MODELS,
    "t5": {"positions": "t5", "residual": "pre", "norm": "rms", "bias": False},
    "post rms": {"norm": "rms"},
    "shared without biases": {"encoder.groups": 1, "decoder.layers": 3, "decoder.groups": 2, "bias": False},
}
SOURCE, TARGET = random_sentences(np.random.default_rng(1), [21, 9])


def stored(**settings):
    model, weights = random_model(**{"heads": 4, **settings})
    routes = (Route((Language("en"),), (Language("de"),)),)
    return StoredModel(Manifest(model.config, SpecialTokens(2, 2), routes), None, None, weights)


def drawn(model, share, seed):
    config, random, kept = model.manifest.model, np.random.default_rng(seed), {}
    for heads in (False,) if obstacle_to_pruning(config) else (False, True):
        counts = member_counts(config, heads)
        scores = {place: random.random(count) + random.random() for place, count in counts.items()}
        kept |= choose(config, scores, round(share * sum(counts.values())))
    return kept


def masked(model, kept):
    """The same shape, with zeros where the others' outputs enter the output projection."""
    config, weights = model.manifest.model, dict(model.weights)
    counts = member_counts(config, True) | member_counts(config, False)
    for place, members in kept.items():
        if counts[place]:
            matrix, mask = weights[f"{place.name}.out.weight"], np.isin(np.arange(counts[place]), members)
            weights[f"{place.name}.out.weight"] = matrix * mask.repeat(matrix.shape[1] // counts[place])
    return dataclasses.replace(model, weights=weights)


def exact_logits(model):
    module = TransformerModule(model.transformer, model.weights).double().eval()
    with torch.no_grad():
        return module.logits(batch_of([SOURCE]), batch_of([TARGET])).numpy()


@pytest.mark.parametrize("settings", SHAPES.values(), ids=SHAPES)
def test_pruning_equals_masking(settings):
    """Twice over, the second time as far as it goes. Only a bias that has moved is rounded anew."""
    model = stored(**settings)
    for seed, share in enumerate([0.4, 1.0]):
        kept, before = drawn(model, share, seed), exact_logits(model)
        expected, model = exact_logits(masked(model, kept)), pruned(model, kept)
        np.testing.assert_allclose(exact_logits(model), expected, atol=1e-5 if model.manifest.model.bias else 1e-12)
        assert seed or np.abs(expected - before).max() > 0.01
        for backend in ["torch"] if unsupported(model.manifest.model) else ["torch", "float32"]:
            found = stepwise(make_decoder(model.transformer, model.weights, backend), SOURCE, TARGET)
            np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize("name", ["t5", "alibi positions", "deepnorm"])
def test_unequal_layers_run_in_int8_and_keep_their_alignment(name):
    whole = stored(**SHAPES[name] | {"decoder.layers": 3})
    heads = {"self_attention": [[1, 3], [], [0, 2, 3]], "cross_attention": [[2], [], [0, 1, 3]]}
    kept = {Place("decoder", at, kind): np.array(each, int) for kind in heads for at, each in enumerate(heads[kind])}
    model, mask = pruned(whole, kept), masked(whole, kept)
    assert model.manifest.model.kept_cross_heads == ((2,), (), (0, 1, 3))
    assert not [name for name in model.weights if name.startswith("decoder.1.cross_attention.query")]
    expected = full_pass(mask.transformer, mask.weights, [SOURCE], [TARGET])
    error = stepwise(make_decoder(model.transformer, model.weights, "int8"), SOURCE, TARGET) - expected
    assert spread(error) < 0.08 * expected.std()
    attention = next(TorchEngine(mask.transformer, mask.weights, 1).cross_attention([SOURCE], [TARGET]))
    attention *= np.array([np.isin(range(4), each) for each in heads["cross_attention"]])[..., None, None]
    for engine in (
        CpuEngine(model.transformer, model.weights, "float32", 1),
        TorchEngine(model.transformer, model.weights, 1),
    ):
        np.testing.assert_allclose(next(engine.cross_attention([SOURCE], [TARGET])), attention, atol=1e-4)


def test_the_int8_trainer_follows_unequal_layers():
    shape = {"heads": 3, "head_width": 64, "residual": "pre", "kept_cross_heads": [[], [0, 2]]}
    model, engine = make_engine(**shape, encoder={"kept_heads": [[1], []], "kept_units": [64, 128]})
    assert tape.unsupported(model.config) is None
    assert "multiples" in tape.unsupported(
        random_model(width=64, feed_forward=64, encoder={"kept_units": [64, 9]})[0].config
    )
    batch = make_batch(20)
    (loss, found), (expected_loss, expected) = (
        gradients_of(engine, batch, Objective(), draws=4),
        autograd(model, engine.weights, batch, 0.0),
    )
    assert loss == pytest.approx(expected_loss, rel=0.01)
    for name in (name for name in expected if name.endswith("weight")):
        assert np.linalg.norm(found[name] - np.asarray(expected[name])) < 0.15 * np.linalg.norm(expected[name]), name


def random_pairs(count):
    random = np.random.default_rng(0)
    sides = [random_sentences(random, random.integers(2, 9, count)) for _ in range(2)]
    return sides, TokenPairs(*map(Sequences.of, sides))


def test_importance_is_each_pairs_gradient_on_the_output_projection():
    model, (sides, pairs) = stored(**SHAPES["albert"], feed_forward_chunk=3), random_pairs(3)
    scores, module = importance(model, pairs, 2, "cpu"), TransformerModule(model.transformer, model.weights).eval()
    expected = dict.fromkeys(scores, 0)
    for source, target in zip(*sides, strict=True):
        module.zero_grad()
        logits = module.logits(batch_of([source]), batch_of([[2, *target[:-1]]]))
        torch.nn.functional.cross_entropy(logits, torch.tensor(target), reduction="sum").backward()
        for place in scores:
            matrix = module.get_parameter(f"{place.name}.out.weight")
            expected[place] += (matrix * matrix.grad).sum(0).view(len(scores[place]), -1).sum(1).abs().detach().numpy()
    for place in scores:
        np.testing.assert_allclose(scores[place], expected[place], rtol=1e-3, atol=1e-4)


def test_heads_and_units_that_do_nothing_go_first():
    whole = stored(residual="pre")
    useless = drawn(whole, 0.25, seed=3)
    model = prune_by_importance(masked(whole, useless), random_pairs(8)[1], ("en", "de"), 0.25, 0.25, "cpu")
    assert model.manifest.model == pruned(whole, useless).manifest.model
    np.testing.assert_allclose(exact_logits(model), exact_logits(masked(whole, useless)), atol=1e-3)


@pytest.mark.parametrize(
    ("settings", "share", "cause"),
    [
        ({"key_value_heads": 2}, 0.5, "model.key_value_heads=2"),
        ({"positions": "xl"}, 0.5, "model.positions=xl"),
        ({"encoder.attention": "lsh"}, 0.5, "model.encoder.attention=lsh"),
        ({}, 0.9, "can lose 21 of its 24"),
    ],
)
def test_what_cannot_be_pruned_is_refused(settings, share, cause):
    with pytest.raises(tolka.TolkaError, match=cause):
        count_to_remove(stored(**settings).manifest.model, True, share)


@pytest.mark.parametrize("heads", [[[0]], [[], []], [[0], [2]], [[1, 0], [0]], [[0, 0], [1]]])
def test_impossible_lists_of_heads_are_refused(heads):
    with pytest.raises(tolka.TolkaError, match="kept_cross_heads"):
        random_model(kept_cross_heads=heads)


@pytest.mark.parametrize("format", ["hf", "ctranslate2"])
def test_exports_refuse_a_pruned_model(cli, untrained, tmp_path, format):
    folder = untrained(residual="pre", sinusoid_layout="m2m100", position_offset=2, kept_cross_heads=[[], [1]])
    assert_refused(cli("export", "-m", folder, "--format", format, "-o", tmp_path / "out"), "model.kept_cross_heads")
