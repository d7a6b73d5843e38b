"""The GPU's kernels against the torch back end. Without a GPU they run in Triton's interpreter, in float32."""

import numpy as np
import pytest
import torch
from conftest import ON_GPU
from random_models import random_model, random_sentences, spread, stepwise
from test_contracts import MODELS, check_stepwise
from test_learner import START, random_pairs, stored

pytest.importorskip("triton")

from tolka.backends.cuda import operations, step
from tolka.backends.cuda.engine import CudaEngine
from tolka.backends.cuda.kernels.add_norm import AddNorm, Scaling
from tolka.backends.cuda.kernels.attention import Sentences, packed_attention
from tolka.backends.cuda.kernels.output import best_tokens
from tolka.backends.torch.decoder import TorchEngine
from tolka.config.decoding import DecodingConfig
from tolka.config.finetuning import FinetuneConfig
from tolka.config.training import TrainConfig
from tolka.data.pairs import Sequences, TokenPairs
from tolka.model.parts import Site
from tolka.search.beam import Phrase, SearchRules, Task
from tolka.search.decoder import FREE, NEW_WORD, Request
from tolka.search.dense import best_candidates, log_softmax
from tolka.training import cuda
from tolka.training.autograd import Autograd
from tolka.training.trainable import Trainable
from tolka.translation.scheduler import Scheduler

DEVICE = "cuda:0" if ON_GPU else "cpu"
# The interpreter is slow, so it gets one layer and the models that reach a kernel's branches.
INTERPRETED = ("pre-norm", "extras", "odd sizes", "bare", "grouped heads", "local branch", "reversible", "batch norm")
each_model = pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in INTERPRETED else pytest.mark.gpu) for name in MODELS]
)
SHALLOW = {} if ON_GPU else {"encoder.layers": 1, "decoder.layers": 1}


def gradients(kind, model, pairs, dtype=torch.float32, finetune=None, new_rows=None, dropout=0.0, twin=0.0, **train):
    torch.manual_seed(0)
    device = DEVICE if kind is cuda.CudaAutograd else "cpu"
    trainable = Trainable(model, FinetuneConfig(**finetune or {}), new_rows or {}, device)
    autograd = kind(trainable, TrainConfig(**train), START, dtype)
    autograd.clear()
    loss = float(autograd.accumulate(pairs, dropout, 1.0, 1, twin))
    return loss, torch.cat([value.grad.cpu().flatten() for value in trainable.trained.values()])


def assert_same_gradients(model, pairs, dtype=torch.float32, tolerance=2e-4, **options):
    (loss, actual), (expected_loss, expected) = (
        gradients(cuda.CudaAutograd, model, pairs, dtype, **options),
        gradients(Autograd, model, pairs, **options),
    )
    assert loss == pytest.approx(expected_loss, rel=tolerance)
    assert (actual - expected).norm() < tolerance * expected.norm()


def pairs_of(source_lengths, target_lengths):
    random = np.random.default_rng(0)
    return TokenPairs(*(Sequences.of(random_sentences(random, each)) for each in (source_lengths, target_lengths)))


@each_model
def test_gradients_equal_the_cpus(name):
    lengths = ([70, 1, 32, 5], [33, 64, 1, 9]) if ON_GPU else ([4, 1], [2, 5])
    assert_same_gradients(stored(**MODELS[name] | SHALLOW), pairs_of(*lengths), tolerance=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        {"finetune": {"lora_rank": 2}, "new_rows": {"embedding.weight": 80, "output.bias": 80}},
        {"finetune": {"freeze": "encoder,decoder.feed_forward"}},
        {"gradient_checkpointing": True},
        {"twin": 2.0},
    ],
    ids=str,
)
def test_gradients_in_fine_tuning_and_over_several_chunks_of_logits(options, monkeypatch):
    monkeypatch.setattr(cuda, "_LOGITS_AT_ONCE", 4 * 128)
    assert_same_gradients(stored(output_bias=True, **SHALLOW), pairs_of([3, 2], [4, 3]), **options)


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.bfloat16, 0.15), (torch.float16, 0.05)])
@pytest.mark.parametrize("residual", ["pre", "post"])
@pytest.mark.parametrize("longest", [90, operations.LONGEST_SHORT + 50], ids=["short", "flash"])
def test_half_precision_gives_nearly_the_same_gradients(dtype, tolerance, residual, longest):
    model = stored(width=128, feed_forward=256, residual=residual, max_length=512)
    assert_same_gradients(model, pairs_of([longest, 7, 40], [31, longest, 2]), dtype, tolerance)


@pytest.mark.gpu
@pytest.mark.parametrize("settings", [{}, MODELS["reversible"], MODELS["t5 positions"]], ids=str)
def test_dropout_follows_the_seed_and_checkpointing_replays_it(settings):
    model, pairs, options = stored(**settings), random_pairs(8), {"dropout": 0.3, "attention_dropout": 0.3}
    first, second = (gradients(cuda.CudaAutograd, model, pairs, gradient_checkpointing=True, **options) for _ in "ab")
    plain = gradients(cuda.CudaAutograd, model, pairs, **options)
    for other in second, plain:
        torch.testing.assert_close(other, first, atol=1e-3, rtol=1e-3)
    assert first[0] != pytest.approx(gradients(cuda.CudaAutograd, model, pairs)[0], rel=1e-3)


def randn(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(sum(shape))).to(DEVICE).requires_grad_()


def test_fused_dropout_has_its_rate_and_the_same_mask_on_the_way_back():
    torch.manual_seed(0)
    skip, branch, gain = randn(8, 1000), randn(8, 1000).detach().abs().add(1).requires_grad_(), randn(1000)
    total, normed = AddNorm.apply(skip, branch, gain, None, 0.25, Scaling(True, 1e-5))
    mask = ((total - skip).detach().abs() > 0.5) / 0.75
    assert (mask == 0).float().mean().item() == pytest.approx(0.25, abs=0.02)
    assert abs(np.corrcoef(mask[:, 1:].cpu().flatten(), mask[:, :-1].cpu().flatten())[0, 1]) < 0.04
    expected = skip + mask * branch, torch.nn.functional.layer_norm(skip + mask * branch, [1000], gain)
    torch.testing.assert_close((total, normed), expected, atol=1e-4, rtol=1e-4)
    outer = skip.detach().flip(0), skip.detach().flip(1)
    found = (torch.autograd.grad(each, (skip, branch, gain), outer) for each in ((total, normed), expected))
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", ["encoder", "causal"])
def test_attention_over_several_tiles_with_dropout_equals_the_explicit_form(kind):
    """Values that are one-hot show the weights, and so the mask."""
    length = width = 70
    offsets = torch.tensor([0, length], dtype=torch.int32, device=DEVICE)
    sentences, x = Sentences(Site("site", kind, 1, 1, width, 0.1), offsets, offsets, 0.3), randn(length, 3 * width)
    results = []
    for each in torch.cat([x.detach()[:, : 2 * width], torch.eye(length, device=DEVICE)], dim=1), x:
        torch.manual_seed(0)
        results.append(packed_attention(each, None, sentences))
    (q, k, v), visible = x.chunk(3, dim=1), torch.ones(length, length, dtype=torch.bool, device=DEVICE)
    visible = visible.tril() if kind == "causal" else visible
    assert (results[0][visible] == 0).float().mean().item() == pytest.approx(0.3, abs=0.04)
    expected = ((0.1 * q @ k.T).masked_fill(~visible, -torch.inf).softmax(dim=1) * (results[0] > 0) / 0.7) @ v
    torch.testing.assert_close(results[1], expected, atol=1e-4, rtol=1e-4)
    outer = randn(length, width).detach()
    torch.testing.assert_close(
        *(torch.autograd.grad(y, x, outer) for y in (results[1], expected)), atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize(("vocabulary", "count"), [(7, 9), (700, 5), (2100, 1)])
def test_the_best_tokens_are_those_of_the_dense_search(vocabulary, count):
    """With ties, and with bans on the likeliest tokens."""
    random = np.random.default_rng(vocabulary)
    logits, bias = (random.integers(-9, 9, shape).astype(np.float32) for shape in ((4, vocabulary), vocabulary))
    ranked = np.argsort(-(logits + bias), axis=1, kind="stable")
    constraints = np.array([[FREE, *ranked[0, :2], FREE], [5, FREE, 0, 0], [NEW_WORD, FREE, 0, 0], [FREE, FREE, 1, 1]])
    banned, flags = (
        (random.random(vocabulary) < 0.3).astype(np.int64),
        random.integers(4, size=vocabulary, dtype=np.uint8),
    )
    request = Request(count, banned, constraints, banned[:0], random.integers(vocabulary, size=(4, 2)), flags)
    expected = best_candidates(log_softmax(logits + bias), request)
    arrays = np.pad(logits, ((0, 0), (0, -vocabulary % 64))), bias, banned, flags, constraints.T, request.watched.T
    tensors = [torch.tensor(np.ascontiguousarray(each), device=DEVICE) for each in arrays]
    found = best_tokens(*tensors[:2], count, *tensors[2:]).cpu().numpy()
    offered = np.isfinite(expected.log_probabilities)
    np.testing.assert_allclose(found[:, :count], expected.log_probabilities, atol=1e-4)
    np.testing.assert_array_equal(found[:, count : 2 * count][offered], expected.tokens[offered])
    np.testing.assert_allclose(found[:, 2 * count :], expected.watched, atol=1e-4)


def engine_for(model, weights, precision="float32"):
    if step.unsupported(model.config):
        return TorchEngine(model, weights, 1, DEVICE)
    return CudaEngine(model, weights, precision, DEVICE)


@each_model
def test_the_fixed_shape_step_equals_the_full_pass(name):
    model, weights = random_model(**MODELS[name] | SHALLOW)
    if ON_GPU:
        check_stepwise(model, weights, backends=[engine_for])
    else:
        source, target = random_sentences(np.random.default_rng(1), [3, 4])
        engines = engine_for(model, weights), TorchEngine(model, weights, 1)
        np.testing.assert_allclose(*(stepwise(each.decoder(), source, target) for each in engines), atol=2e-4)


def test_a_search_finds_the_same_with_the_fixed_shape_step_as_with_the_ordinary_one():
    """Sentences end at different steps, so beams are reordered and rows change their number and their cells."""
    windows = {"decoder.attention": "window", "decoder.window": 2}
    model, weights = random_model(output_bias=True, **windows, **SHALLOW)
    random, count, longest = np.random.default_rng(2), *((1500, 40) if ON_GPU else (2, 6))
    sources = random_sentences(random, random.integers(1, longest, count))
    tasks = [Task(tuple(source), 2, longest - at % 3) for at, source in enumerate(sources)]
    tasks[0] = tasks[0]._replace(phrases=(Phrase(((7, 8),)),))
    banned = (np.arange(91) % 10 == 0).astype(np.int64)
    rules = SearchRules(DecodingConfig(beam=2, n_best=2, min_length=2), 1, banned, unknown=0)
    engines = engine_for(model, weights), TorchEngine(model, weights, 1)
    actual, expected = (Scheduler([each], 96).search(rules, tasks) for each in engines)
    same = [
        [(one.tokens, one.wanted_unknown) for one in ours] == [(one.tokens, one.wanted_unknown) for one in theirs]
        and [one.score for one in ours] == pytest.approx([one.score for one in theirs], abs=1e-4)
        for ours, theirs in zip(actual, expected, strict=True)
    ]
    assert same[0] and np.mean(same) > 0.99  # A near tie may fall the other way.


@pytest.mark.gpu
@pytest.mark.parametrize(("precision", "tolerance"), [("bfloat16", 0.05), ("float16", 0.01)])
def test_half_precision_gives_nearly_the_same_logits(precision, tolerance):
    model, weights = random_model(width=128, positions="t5")
    source, target = random_sentences(np.random.default_rng(1), [21, 40])
    expected = stepwise(TorchEngine(model, weights, 1).decoder(), source, target)
    error = stepwise(engine_for(model, weights, precision).decoder(), source, target) - expected
    assert 0 < spread(error) < tolerance * expected.std()
