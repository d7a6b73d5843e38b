"""One update at a time: gradients against plain autograd, precision, memory, faults, resuming, freezing and LoRA."""

import math
from functools import partial

import numpy as np
import pytest
import safetensors.numpy
import torch
from random_models import batch_of, random_model, random_sentences
from torch.nn import functional
from torch.profiler import profile
from torch.utils.flop_counter import FlopCounterMode

from tolka import TolkaError
from tolka.backends.torch import compression
from tolka.backends.torch.dropout import Dropout
from tolka.backends.torch.module import TransformerModule
from tolka.backends.torch.training import TrainingOperations
from tolka.config.finetuning import FinetuneConfig
from tolka.config.manifest import Manifest, SpecialTokens
from tolka.config.training import Settings, TrainConfig
from tolka.data.pairs import Sequences, TokenPairs
from tolka.store.stored import StoredModel
from tolka.training.autograd import Autograd
from tolka.training.learner import Learner
from tolka.training.loss import OutputGradients, output_loss
from tolka.training.precision import DTYPES
from tolka.training.start.parts import select
from tolka.training.trainable import Trainable

START = 2
T5 = {"positions": "t5", "norm": "rms", "residual": "pre", "bias": False, "gated": True, "scale_output": True}
UNTIED = {"tie_embeddings": False, "output_bias": True, "source_vocabulary_size": 95, "positions": "learned"}
SHAPES = pytest.mark.parametrize("shape", [{}, T5, UNTIED], ids=["paper", "t5", "untied"])


@pytest.fixture(autouse=True)
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(threads)


def stored(**shape):
    model, weights = random_model(**shape)
    return StoredModel(Manifest(model.config, SpecialTokens(START, START), ()), None, None, weights)


def make_learner(model=None, finetune=None, first_new_rows=None, **train):
    train = TrainConfig(**{"precision": "float32", **train})
    return Learner(model or stored(), Settings(train=train, finetune=FinetuneConfig(**finetune or {})), first_new_rows)


def random_pairs(count, seed=0, longest=12):
    random = np.random.default_rng(seed)
    sides = [random_sentences(random, random.integers(1, longest, count)) for _ in range(2)]
    return TokenPairs(*(Sequences(np.concatenate(side), np.cumsum([0, *map(len, side)])) for side in sides))


def step(learner, pairs=None, rate=0.01, dropout=0.0):
    return learner.update(pairs or random_pairs(12), rate, dropout, hurry=lambda: False)


def copied(weights):
    return {name: value.copy() for name, value in weights.items()}


def changed(learner, model):
    return {name for name, value in learner.weights().items() if (value != model.weights[name]).any()}


def reference(model, weights, pairs, smoothing=0.1):
    """The summed loss and its gradients from the module's whole logits, with nothing fused."""
    module = TransformerModule(model.transformer, weights).eval()
    sources, targets = (np.split(side.tokens, side.offsets[1:-1]) for side in (pairs.source, pairs.target))
    logits = module.logits(batch_of(sources), batch_of([[START, *target[:-1]] for target in targets]))
    loss = functional.cross_entropy(
        logits, torch.tensor(pairs.target.tokens), label_smoothing=smoothing, reduction="sum"
    )
    loss.backward()
    return loss.item(), {name: value.grad for name, value in module.named_parameters()}


def gradients(trainable, pairs, dropout=0.0, dtype=torch.float32, seed=1, **train):
    autograd = Autograd(trainable, TrainConfig(**train), START, dtype)
    autograd.clear()
    loss = autograd.accumulate(pairs, dropout, 1.0, seed)
    return loss, {parameter.name: value.grad.clone() for parameter, value in trainable.trained.items()}


def trainable_of(model, first_new_rows=None, **finetune):
    return Trainable(model, FinetuneConfig(**finetune), first_new_rows or {})


def error_of(actual, expected):
    actual, expected = (torch.cat([each[name].flatten() for name in expected]) for each in (actual, expected))
    return float((actual - expected).norm() / expected.norm())


def peak_bytes(work):
    with profile(profile_memory=True) as profiler:
        work()
    events = [each for each in profiler.profiler.kineto_results.events() if each.name() == "[memory]"]
    return np.cumsum([each.nbytes() for each in sorted(events, key=lambda each: each.start_ns())]).max()


def fail_in(monkeypatch, layer, fault, backward):
    """`fault` sees the result of one projection, or its gradient, and may replace it or raise."""
    project = TrainingOperations._project

    def faulty(self, linear, x):
        y = project(self, linear, x)
        if linear.weight.name != f"{layer}.weight":
            return y
        if backward:
            y.register_hook(fault)
            return y
        return fault(y)

    monkeypatch.setattr(TrainingOperations, "_project", faulty)


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("bfloat16", 1e-2), ("float16", 1e-3)])
@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_fused_loss_equals_cross_entropy(precision, tolerance, smoothing, monkeypatch):
    """The logits share a large offset, as T5's do. Without the factor, float16 would lose most probabilities."""
    monkeypatch.setattr("tolka.training.loss._NUMBERS_AT_ONCE", 2**14)
    inputs = {"hidden": torch.randn(320, 8) + 1, "weight": torch.randn(5001, 8) / 2 - 5, "bias": torch.randn(5001)}
    targets, factor = torch.randint(5001, (300,)), 64.0
    totals = {name: torch.ones_like(value) for name, value in inputs.items()}
    loss = output_loss(*inputs.values(), targets, smoothing, DTYPES[precision], OutputGradients(factor, **totals))
    hidden, weight, bias = exact = [value.double().requires_grad_() for value in inputs.values()]
    logits = functional.linear(hidden[:300], weight, bias)
    expected = functional.cross_entropy(logits, targets, label_smoothing=smoothing, reduction="sum")
    assert loss == pytest.approx(expected.item(), rel=tolerance / 10)
    for total, gradient in zip(totals.values(), torch.autograd.grad(factor * expected, exact), strict=True):
        assert (total - 1 - gradient).norm() < tolerance * gradient.norm()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("logit", [5.0, -15.0], ids=["nearly certain", "very unlikely"])
def test_softmax_and_the_loss_are_float32(dtype, logit):
    """The logits are exact in 16 bits, but the probabilities would round to 1 or to 0."""
    loss = output_loss(torch.ones(1, 1), torch.tensor([[logit], [-logit]]), None, torch.tensor([0]), 0.0, dtype)
    assert loss == pytest.approx(math.log1p(math.exp(-2 * logit)), rel=5e-3)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_only_the_products_are_narrow(precision, monkeypatch):
    seen = {"norm": set(), "_project": set()}

    def spy(name, operation, *arguments):
        seen[name].add((result := operation(*arguments)).dtype)
        return result

    for name in seen:
        watched = partial(spy, name, getattr(TrainingOperations, name))
        monkeypatch.setattr(TrainingOperations, name, lambda *arguments, watched=watched: watched(*arguments))
    model = stored(**T5)
    narrow = step(make_learner(model, precision=precision))
    assert seen == {"norm": {torch.float32}, "_project": {DTYPES[precision]}}
    assert narrow[:3] == pytest.approx(step(make_learner(model))[:3], rel=0.02)


@SHAPES
def test_gradients_equal_plain_autograds(shape):
    model, pairs = stored(**shape), random_pairs(12)
    actual, expected = gradients(trainable_of(model), pairs), reference(model, model.weights, pairs)
    assert actual[0] == pytest.approx(expected[0], rel=1e-5)
    torch.testing.assert_close(actual[1], expected[1], atol=2e-4, rtol=1e-4)
    plain = reference(model, model.weights, pairs, smoothing=0)[0] / len(pairs.target.tokens)
    assert make_learner(model, pass_tokens=30).cross_entropy(pairs) == pytest.approx(plain, rel=1e-5)


@pytest.mark.parametrize("clip_norm", [None, 0.1])
def test_several_passes_give_the_update_of_pytorchs_adam_on_the_whole_batch(clip_norm):
    model, pairs = stored(), random_pairs(30)
    learner = make_learner(
        model, optimizer="adam", adam_epsilon=0.01, weight_decay=0, clip_norm=clip_norm, pass_tokens=50
    )
    weights = {name: torch.tensor(value) for name, value in model.weights.items()}
    adam, tokens = torch.optim.Adam(weights.values(), 0.01, (0.9, 0.98), 0.01), len(pairs.target.tokens)
    for _ in range(2):
        loss, summed = reference(model, {name: value.numpy() for name, value in weights.items()}, pairs)
        for name, value in weights.items():
            value.grad = summed[name] / tokens
        norm = torch.nn.utils.clip_grad_norm_(weights.values(), clip_norm or math.inf)
        adam.step()
        assert step(learner, pairs)[:3] == pytest.approx((loss, tokens, norm.item()), rel=1e-4)
    torch.testing.assert_close(learner.weights(), {name: value.numpy() for name, value in weights.items()})


def test_a_hurried_update_ends_after_one_pass():
    pairs = random_pairs(30)
    assert 0 < make_learner(pass_tokens=50).update(pairs, 0.01, 0.0, lambda: True).tokens < len(pairs.target.tokens) / 2


@SHAPES
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_checkpointing_replays_dropout_and_changes_no_gradient(shape, precision):
    run = partial(gradients, trainable_of(stored(**shape)), random_pairs(12), 0.3, DTYPES[precision])
    plain = run(attention_dropout=0.2)
    torch.testing.assert_close(run(attention_dropout=0.2, gradient_checkpointing=True), plain, atol=0, rtol=0)
    assert error_of(run(attention_dropout=0.2, seed=2)[1], plain[1]) > 0.3


@SHAPES
@pytest.mark.parametrize("checkpointing", [False, True])
def test_compression_keeps_the_loss_and_nearly_the_gradient(shape, checkpointing):
    run = partial(gradients, trainable_of(stored(**shape)), random_pairs(12), 0.1, gradient_checkpointing=checkpointing)
    (loss, actual), (expected_loss, expected) = run(compress_activations=True), run()
    assert loss == expected_loss
    assert 0 < error_of(actual, expected) < (0.15 if checkpointing else 0.03)


def test_compression_spares_weights_and_masks_and_stores_a_tensor_once(monkeypatch):
    shapes, compress = [], compression._compress
    monkeypatch.setattr(compression, "_compress", lambda x: shapes.append(tuple(x.shape)) or compress(x))
    weight, inputs = torch.randn(24, 16, requires_grad=True), torch.randn(100, 16, requires_grad=True)
    for narrow in (False, True):
        with compression.compressed_activations(), torch.autocast("cpu", enabled=narrow):
            active = functional.linear(inputs + 1, weight).relu()  # ReLU and the next product both save it.
            Dropout(0.5)(active @ weight)
    assert shapes == [(100, 16), (100, 24)] * 2


def test_compression_keeps_zeros_and_signs_and_errs_by_half_a_step():
    x = torch.randn(50, 128) * torch.logspace(-20, 20, 50)[:, None]
    x[:, ::3], x[7], x[:, 1] = 0, 0, x[:, 1] * 1e-6
    restored = compression._expand(compression._compress(x))
    assert torch.equal(restored.sign(), x.sign())
    assert ((restored - x).abs() <= x.abs().amax(dim=1, keepdim=True) / 253).all()


def test_each_way_to_save_memory_does():
    model, pairs = stored(width=64, feed_forward=256), random_pairs(60, longest=30)

    def peak(**train):
        learner = make_learner(model, **train)
        step(learner, random_pairs(2))
        return peak_bytes(lambda: step(learner, pairs))

    plain = peak()
    assert peak(gradient_checkpointing=True) < 0.7 * plain
    assert peak(compress_activations=True) < 0.6 * plain
    assert peak(pass_tokens=250) < 0.5 * plain


def test_dropout_keeps_the_mean_varies_and_forgets_its_history():
    used, ones = Dropout(0.5), torch.ones(300, 300)
    used(torch.ones(900, 900))
    used.rate = 0.25
    used(torch.ones(1000, 1000))
    torch.manual_seed(5)
    first, second = used(ones), used(ones)
    assert first.mean() == pytest.approx(1, abs=0.01)
    assert ((first == 0) & (second == 0)).float().mean() == pytest.approx(0.25**2, abs=0.005)
    torch.manual_seed(5)
    assert torch.equal(Dropout(0.25)(ones), first)


def test_each_update_and_each_pass_has_dropout_of_its_own(monkeypatch):
    seeds, accumulate = [], Autograd.accumulate
    monkeypatch.setattr(Autograd, "accumulate", lambda *given: seeds.append(given[4]) or accumulate(*given))
    for learner in (make_learner(pass_tokens=50), make_learner(pass_tokens=50)):
        step(learner), step(learner)
    assert len(set(seeds)) == len(seeds) == 8


@pytest.mark.parametrize(
    "settings",
    [{}, {"precision": "float16"}, {"finetune": {"lora_rank": 2, "freeze": "decoder.norms"}, "precision": "bfloat16"}],
    ids=["full", "float16", "lora"],
)
def test_a_restored_learner_goes_on_exactly(settings):
    model = stored(residual="pre")
    del model.weights["decoder.1.feed_forward.hidden.weight"]
    make = partial(make_learner, model, first_new_rows={"embedding.weight": 80}, pass_tokens=50, attention_dropout=0.1)

    def go_on(learner):
        return [step(learner, random_pairs(12, seed), dropout=0.2) for seed in (3, 4)], copied(learner.weights())

    first = make(**settings)
    beginning = first.state()
    go_on(first)
    state = first.state()
    expected = go_on(first)
    for learner in (make(**settings), first):  # Another process, and a roll-back.
        learner.restore(safetensors.numpy.load(safetensors.numpy.save(state)))
        np.testing.assert_equal(go_on(learner), expected)
    first.restore(beginning)
    go_on(first)
    np.testing.assert_equal(first.state(), state)


def allocate_too_much():
    torch.empty(2**60, dtype=torch.uint8)


def raise_(error):
    raise error


@pytest.mark.parametrize(
    "fail", [allocate_too_much, partial(raise_, MemoryError()), partial(raise_, torch.OutOfMemoryError())]
)
def test_out_of_memory_splits_the_batch_and_counts_nothing_twice(fail, monkeypatch):
    """It strikes in the middle of the second pass's backward pass."""
    model, pairs, rows = stored(), random_pairs(60), []
    expected = step(make_learner(model), pairs)
    learner = make_learner(model, pass_tokens=200)
    fail_in(
        monkeypatch,
        "encoder.1.feed_forward.out",
        lambda g: rows.append(len(g)) or (fail() if len(rows) == 2 else g),
        True,
    )
    assert step(learner, pairs)[:3] == pytest.approx(expected[:3], rel=1e-4)
    step(learner, pairs)
    resumed = make_learner(model, pass_tokens=200)
    resumed.restore(learner.state())
    step(resumed, pairs)
    assert len(rows) > 2 + 3 * 3
    assert max(rows[2:]) < min(rows[:2])


def test_a_pair_that_cannot_fit_is_an_error_and_other_errors_pass(monkeypatch):
    fail_in(monkeypatch, "encoder.0.feed_forward.out", lambda y: allocate_too_much(), False)
    with pytest.raises(TolkaError, match=r"out of memory on one pair of \d+ and \d+ tokens"):
        step(make_learner())
    monkeypatch.undo()
    fail_in(monkeypatch, "encoder.0.feed_forward.out", lambda y: y @ y, False)
    with pytest.raises(RuntimeError, match="shapes"):
        step(make_learner())


@pytest.mark.parametrize("precision", ["float32", "float16"])
@pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])
@pytest.mark.parametrize("layer", ["encoder.1.feed_forward", "decoder.0.cross_attention"])
def test_an_update_that_is_not_finite_changes_nothing_and_names_the_layer(layer, backward, precision, monkeypatch):
    learner, pairs = make_learner(precision=precision), random_pairs(2)
    step(learner, pairs)
    before = learner.state()
    fail_in(monkeypatch, f"{layer}.out", lambda x: x * math.inf, backward)
    assert step(learner, pairs).broken == layer
    np.testing.assert_equal(
        learner.state() | {"updates": 1, "scaler/_growth_tracker": 0}, before | {"scaler/_growth_tracker": 0}
    )
    monkeypatch.undo()
    assert step(learner, pairs).broken is None


def test_float16_lowers_its_scale_on_overflow_and_loses_no_update():
    model = stored()
    learner = make_learner(model, precision="float16")
    learner.restore(learner.state() | {"scaler/scale": np.array(2.0**26)})
    assert step(learner)[:3] == pytest.approx(step(make_learner(model))[:3], rel=0.01)
    assert 2**10 < learner.state()["scaler/scale"] < 2**26


def test_loss_scaling_keeps_gradients_that_float16_would_lose():
    model = stored(residual="pre")
    model.weights["decoder.norm.gain"] *= 1e-6
    make = partial(make_learner, model, finetune={"freeze": "decoder,embeddings"})
    assert step(make(precision="float16")).gradient_norm == pytest.approx(step(make()).gradient_norm, rel=0.02)


@pytest.mark.parametrize("freeze", ["embeddings", "encoder,embeddings", "attention,decoder.1", "encoder,decoder"])
def test_frozen_parts_stay_and_the_rest_get_the_same_gradient(freeze):
    model, pairs = stored(**UNTIED), random_pairs(12)
    rest = set(model.weights) - select(model.transformer, freeze)
    expected = {name: value for name, value in reference(model, model.weights, pairs)[1].items() if name in rest}
    torch.testing.assert_close(gradients(trainable_of(model, freeze=freeze), pairs)[1], expected, atol=2e-4, rtol=1e-4)
    learner = make_learner(model, {"freeze": freeze})
    step(learner)
    assert changed(learner, model) == rest
    assert {word for path in learner.state() for word in path.split("/")} & set(model.weights) == rest
    assert learner.trained_count == sum(model.weights[name].size for name in rest) < learner.parameter_count


def test_freezing_and_lora_skip_the_products_that_they_do_not_need():
    model = stored(vocabulary_size=500)

    def products(**finetune):
        trainable = trainable_of(model, **finetune)
        with FlopCounterMode(display=False) as counter:
            gradients(trainable, random_pairs(4))
        return counter.get_total_flops()

    def once(part):
        return (
            2
            * 64
            * sum(value.size for name, value in model.weights.items() if name.startswith(part) and value.ndim > 1)
        )

    assert products() == 3 * once("")
    assert products(freeze="embeddings") <= products() - once("embedding")
    assert products(freeze="embeddings,encoder") < products() - once("embedding") - 2 * once("encoder")
    assert products(lora_rank=1) < 2.15 * once("")


@SHAPES
def test_lora_has_the_gradients_of_its_merged_matrices(shape):
    model, pairs = stored(**shape), random_pairs(12)
    new_rows = dict.fromkeys({"embedding.weight", "output.weight", "output.bias"} & set(model.weights), 70)
    trainable = trainable_of(model, new_rows, lora_rank=3, lora_alpha=1.5)
    np.testing.assert_equal(trainable.merged(), model.weights)
    merged, expected = copied(model.weights), {}
    for name, (down, up, _) in trainable.branches.items():
        merged[name] += 0.5 * (up.detach().normal_(std=0.3) @ down.detach()).numpy()
    torch.testing.assert_close(trainable.merged(), merged)
    loss, whole = reference(model, merged, pairs)
    for name, (down, up, _) in trainable.branches.items():
        expected |= {f"{name}.down": 0.5 * up.T @ whole[name], f"{name}.up": 0.5 * whole[name] @ down.T}
    expected |= {name: whole[name][70:] for name in new_rows}
    torch.testing.assert_close(gradients(trainable, pairs), (loss, expected), atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize("optimizer", ["muon", "adam"])
def test_lora_learns_in_low_rank_with_new_rows_and_missing_tensors_in_full(optimizer):
    model, pairs, missing = stored(), random_pairs(12), "decoder.0.feed_forward.out.weight"
    del model.weights[missing]
    learner = make_learner(
        model, {"lora_rank": 2, "freeze": "encoder.0"}, {"embedding.weight": 80}, optimizer=optimizer
    )
    before, loss = copied(learner.weights()), learner.cross_entropy(pairs)
    for _ in range(8):
        step(learner, pairs, rate=0.03)
    assert learner.cross_entropy(pairs) < 0.8 * loss
    change = {name: value - before[name] for name, value in learner.weights().items()}
    assert change.pop("embedding.weight").any(axis=1).tolist() == [False] * 80 + [True] * 11
    assert np.linalg.matrix_rank(change.pop(missing), tol=1e-4) > 20
    for name, value in change.items():
        adapted = value.ndim == 2 and not name.startswith("encoder.0")
        assert np.linalg.matrix_rank(value, tol=1e-4) == 2 if adapted else not value.any(), name


@pytest.mark.parametrize(
    ("finetune", "cause"),
    [
        ({"freeze": "all"}, "nothing to train"),
        ({"freeze": "encoder,decoder", "lora_rank": 2}, "nothing to train"),
        ({"lora_rank": 10**9}, "more than the size"),
    ],
)
def test_impossible_fine_tuning_is_refused(finetune, cause):
    with pytest.raises(TolkaError, match=cause):
        make_learner(finetune=finetune)


def test_lora_needs_weights_to_adapt():
    model = stored()
    model.weights.clear()
    with pytest.raises(TolkaError, match="--init"):
        make_learner(model, {"lora_rank": 2})


def test_weighing_scores_other_weights_and_leaves_the_learners_own():
    learner, pairs, other = make_learner(finetune={"lora_rank": 2}), random_pairs(12), stored(seed=1)
    step(learner)
    own = learner.cross_entropy(pairs)
    with learner.weighing(other.weights):
        assert learner.cross_entropy(pairs) == make_learner(other).cross_entropy(pairs) != own
    assert learner.cross_entropy(pairs) == own
