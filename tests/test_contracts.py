"""What must hold for every kind of model, on every back end."""

import numpy as np
import pytest
import torch
from random_models import batch_of, full_pass, make_decoder, random_model, random_sentences, spread, stepwise

from tolka.backends.torch.module import TransformerModule
from tolka.model.positions import SCHEMES
from tolka.search.decoder import Rows

MODELS = {
    **{f"{scheme} positions": {"positions": scheme} for scheme in SCHEMES},
    "pre-norm": {"residual": "pre", "sinusoid_layout": "m2m100", "position_offset": 2, "width": 64},
    **{name: {"activation": name, "gated": name != "gelu"} for name in ("gelu", "gelu_tanh", "swish")},
    "extras": {"embedding_norm": True, "output_bias": True, "source_vocabulary_size": 120, "positions": "learned"},
    "odd and many heads": {"heads": 19, "head_width": 5, "positions": "t5", "feed_forward": 1030},
    "odd sizes": {"width": 70, "heads": 3, "head_width": 13, "feed_forward": 131},
    "wide heads": {"heads": 1, "head_width": 80, "tie_embeddings": False},
    "bare": {"norm": "rms", "bias": False, "scale_attention": False, "scale_embeddings": False, "scale_output": True},
}
each_model = pytest.mark.parametrize("settings", MODELS.values(), ids=MODELS)


@each_model
@pytest.mark.parametrize("backend", ["torch", "float32"])
def test_stepwise_logits_equal_the_full_pass_while_beams_are_reordered(settings, backend):
    model, weights = random_model(**settings)
    random = np.random.default_rng(0)
    sources = dict(zip([4, 0, 2], random_sentences(random, [37, 1, 81]), strict=True))
    joins, leaves = {0: [4, 0], 7: [2]}, {12: [4]}
    decoder, beams = make_decoder(model, weights, backend), {}  # Slot to [(previous row, prefix)].
    for step in range(36):
        decoder.release(leaves.get(step, []))
        beams = {
            slot: [old[index] for index in random.integers(len(old), size=random.integers(1, 9))]
            for slot, old in beams.items()
            if slot not in leaves.get(step, [])
        }
        if step in joins:
            decoder.start(joins[step], [sources[slot] for slot in joins[step]])
            beams |= {slot: [(0, [])] for slot in joins[step]}
        flat = [(slot, row, [*prefix, random.integers(91)]) for slot in beams for row, prefix in beams[slot]]
        slots, parents, prefixes = zip(*flat, strict=True)
        lengths = np.array([len(prefix) for prefix in prefixes])
        offsets = np.cumsum([0, *map(len, beams.values())])
        rows = Rows(np.array([prefix[-1] for prefix in prefixes]), lengths - 1, offsets, np.array(list(beams)))
        actual = decoder.logits(rows, np.array(parents))
        expected = full_pass(model, weights, [sources[slot] for slot in slots], prefixes)[lengths.cumsum() - 1]
        np.testing.assert_allclose(actual, expected, atol=2e-4)
        beams = {slot: [(row, each[2]) for row, each in enumerate(flat) if each[0] == slot] for slot in beams}


@each_model
def test_int8_stays_close_to_float32(settings):
    model, weights = random_model(**settings)
    source, target = random_sentences(np.random.default_rng(1), [21, 19])
    expected = full_pass(model, weights, [source], [target])
    error = stepwise(make_decoder(model, weights, "int8"), source, target) - expected
    assert 0 < spread(error) < 0.08 * expected.std()


@each_model
@pytest.mark.parametrize("training", [False, True])
def test_later_tokens_and_neighbours_never_matter(settings, training):
    module = TransformerModule(*random_model(**settings)).train(training)
    source, target, *others = random_sentences(np.random.default_rng(2), [6, 9, 20, 30, 4])
    with torch.no_grad():
        alone = module(batch_of([source]), batch_of([target]))
        among = module(batch_of([others[0], source], 64), batch_of([others[1], target[:5] + others[2]], 64))
    torch.testing.assert_close(among[30:35], alone[:5], atol=2e-5, rtol=1e-5)
    assert not torch.allclose(among[35:39], alone[5:], atol=1e-2)
