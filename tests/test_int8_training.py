"""The INT8 training engine against autograd."""

import numpy as np
import pytest
import torch
from random_models import batch_of, random_model, random_sentences
from torch.nn import functional

from tolka import TolkaError
from tolka.backends.cpu_training.engine import Objective, Sentences, TrainingEngine
from tolka.backends.torch.module import TransformerModule
from tolka.config.finetuning import FinetuneConfig
from tolka.config.manifest import Manifest, SpecialTokens
from tolka.config.resolve import overridden
from tolka.config.training import Settings, TrainConfig
from tolka.data.pairs import Sequences, TokenPairs
from tolka.store.stored import StoredModel
from tolka.training.autograd import Autograd
from tolka.training.muon import Muon
from tolka.training.precision import choose_precision
from tolka.training.trainable import Trainable

WIDE = {"width": 64, "feed_forward": 128}
SHAPES = {
    "paper": {},
    "pre-norm": {"residual": "pre", "heads": 4, "embedding_norm": True},
    "rms": {"residual": "pre", "norm": "rms", "bias": False, "scale_output": True, "head_width": 96},
    "untied": {"tie_embeddings": False, "source_vocabulary_size": 131, "vocabulary_size": 700},
    "albert": {"residual": "pre", "encoder.groups": 1, "decoder.groups": 1, "embedding_width": 128},
}


def make_engine(threads=1, **shape):
    model, weights = random_model(**WIDE, **shape)
    engine = TrainingEngine(model, threads)
    for name, value in weights.items():
        # A unit that rounding switches on or off changes the gradient by far more than rounding does.
        engine.weights[name][:] = value * 0.25 if "hidden.weight" in name else value
        if "hidden.bias" in name:
            engine.weights[name][:] = np.sign(value)
    return model, engine


def make_batch(count, longest=20, seed=0):
    random = np.random.default_rng(seed)
    sources, targets = (random_sentences(random, random.integers(1, longest, count)) for _ in range(2))
    source, target = Sequences.of(sources), Sequences.of(targets)
    return Sentences(source.tokens, source.offsets, target.after(2), target.tokens, target.offsets)


def gradients_of(engine, batch, objective, seed=0, draws=1):
    engine.clear_gradients()
    random = np.random.default_rng(seed)
    loss = sum(engine.accumulate(batch, objective, 1 / draws, random) for _ in range(draws)) / draws
    return loss, {name: value.copy() for name, value in engine.gradients.items()}


def autograd(model, weights, batch, smoothing):
    module = TransformerModule(model, weights).eval()
    sides = ((batch.source, batch.source_offsets), (batch.inputs, batch.target_offsets))
    logits = module.logits(*(batch_of(np.split(tokens, offsets[1:-1])) for tokens, offsets in sides))
    labels = torch.tensor(batch.labels).long()
    loss = functional.cross_entropy(logits, labels, label_smoothing=smoothing, reduction="sum")
    loss.backward()
    return loss.item(), {name: value.grad.numpy() for name, value in module.named_parameters()}


def worst_error(found, expected):
    return max(np.linalg.norm(found[name] - value) / np.linalg.norm(value) for name, value in expected.items())


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("count", "longest", "threads"), [(3, 9, 1), (150, 20, 2), (9, 90, 3)])
def test_gradients_equal_autograds(shape, count, longest, threads):
    model, engine = make_engine(threads, **SHAPES[shape])
    batch = make_batch(count, longest)
    loss, found = gradients_of(engine, batch, Objective(smoothing=0.1), draws=8)
    expected_loss, expected = autograd(model, engine.weights, batch, 0.1)
    assert loss == pytest.approx(expected_loss, rel=3e-3)
    assert worst_error(found, expected) < (0.2 if shape == "rms" else 0.08)  # It has no bias to steady its units.


def test_sampling_the_softmax_is_right_on_average():
    model, engine = make_engine(**SHAPES["untied"])
    batch = make_batch(4)
    unseen = np.setdiff1d(np.arange(700), batch.labels)
    expected = {"rows": autograd(model, engine.weights, batch, 0.0)[1]["output.weight"][unseen]}
    once, often = (gradients_of(engine, batch, Objective(), draws=draws)[1]["output.weight"] for draws in (1, 400))
    assert worst_error({"rows": often[unseen]}, expected) < 0.05 < worst_error({"rows": once[unseen]}, expected) / 2


@pytest.mark.parametrize("objective", [Objective(dropout=0.3), Objective(attention_dropout=0.5)])
def test_the_gradient_under_dropout_is_the_slope_of_its_loss(objective):
    _, engine = make_engine(residual="pre")
    batch = make_batch(20)
    loss, gradients = gradients_of(engine, batch, objective)
    assert abs(loss - gradients_of(engine, batch, Objective())[0]) > 1
    for name in ("encoder.0.self_attention.query_key_value.weight", "decoder.0.cross_attention.key_value.weight"):
        start, norm, losses = engine.weights[name].copy(), np.linalg.norm(gradients[name]), []
        for step in (0.3, -0.3):
            engine.weights[name][:] = start + step * gradients[name] / norm
            losses.append(gradients_of(engine, batch, objective)[0])
        engine.weights[name][:] = start
        assert (losses[0] - losses[1]) / 0.6 == pytest.approx(norm, rel=0.1)


def test_a_seed_gives_the_same_bits_whatever_ran_before():
    _, engine = make_engine(threads=2)
    batch, objective = make_batch(60), Objective(0.2, 0.1, 0.1)
    first = gradients_of(engine, batch, objective)[1]
    gradients_of(engine, make_batch(30, 90, seed=1), objective)
    assert worst_error(gradients_of(engine, batch, objective)[1], first) == 0
    assert worst_error(gradients_of(engine, batch, objective, seed=1)[1], first) > 0.1


@pytest.mark.parametrize("shape", [(64, 64), (192, 64), (128, 320)])
def test_muon_takes_nearly_the_same_step_in_int8(shape):
    gradient = torch.randn(shape, generator=torch.manual_seed(0)) * torch.logspace(-3, -4, shape[1])
    steps = []
    for dtype in (torch.float32, torch.int8):
        matrix = torch.zeros(shape)
        matrix.grad = gradient.clone()
        muon = Muon([(matrix, 1)], 0.0, dtype)
        muon.param_groups[0]["lr"] = 1.0
        muon.step()
        steps.append(matrix.flatten())
    assert functional.cosine_similarity(*steps, dim=0) > 0.94
    assert 0.9 < steps[1].norm() / steps[0].norm() < 1.1


@pytest.mark.parametrize(
    ("shape", "settings", "need"),
    [
        ({"activation": "gelu"}, {}, "model.activation=relu"),
        ({"feed_forward": 100}, {}, "widths"),
        ({}, {"train.gradient_checkpointing": True}, "train.gradient_checkpointing"),
    ],
)
def test_what_int8_lacks_runs_in_floats_or_is_refused_by_name(shape, settings, need):
    config = random_model(**WIDE | shape)[0].config
    model = StoredModel(Manifest(config, SpecialTokens(2, 2), ()), None, None, {})
    assert choose_precision(overridden(Settings(), settings), model) != "int8"
    with pytest.raises(TolkaError, match=need):
        choose_precision(overridden(Settings(), settings | {"train.precision": "int8"}), model)


def test_consistency_pulls_two_runs_together_as_under_autograd():
    """The two back ends draw different masks, so their gradients can agree only on average."""
    model, engine = make_engine(residual="pre")
    sentences, config = make_batch(12), TrainConfig(label_smoothing=0.0)
    pairs = TokenPairs(
        Sequences(sentences.source, sentences.source_offsets), Sequences(sentences.labels, sentences.target_offsets)
    )
    stored = StoredModel(Manifest(model.config, SpecialTokens(2, 2), ()), None, None, engine.weights)
    trainable = Trainable(stored, FinetuneConfig(), {})
    reference, name = Autograd(trainable, config, 2, torch.float32), "decoder.norm.gain"
    reference.clear()
    for seed in range(20):
        reference.accumulate(pairs, 0.3, 1 / 20, seed, consistency=8.0)
    expected = {name: trainable.weights[name].grad.numpy()}
    pulled, plain = (
        gradients_of(engine, sentences, Objective(0.3, consistency=each), draws=20)[1] for each in (8.0, 0)
    )
    assert worst_error(pulled, expected) < 0.1 < 0.5 < worst_error(plain, expected)
