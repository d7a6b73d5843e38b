import json
import signal
import subprocess
import sys
from itertools import islice

import numpy as np
import pytest
import safetensors.numpy
import torch
from conftest import QUICK_MODEL, lines, pair
from random_models import full_pass, random_model
from torch.nn import functional

import tolka
from tolka.backends.torch.dropout import Dropout
from tolka.backends.torch.module import TransformerModule
from tolka.config.resolve import resolve_settings
from tolka.config.training import TrainConfig
from tolka.data.batches import training_batches
from tolka.data.pairs import Sequences, TokenPairs
from tolka.training import schedule
from tolka.training.averaging import CheckpointAverage
from tolka.training.learner import Learner
from tolka.training.loss import output_loss
from tolka.training.muon import Muon
from tolka.training.schedule import Budget, learning_rate


def train_quickly(toy, folder, settings=None, **options):
    settings = {**QUICK_MODEL, **(settings or {})}
    return tolka.train(pair(toy, "train"), pair(toy, "dev"), "en", "de", folder, settings=settings, **options)


def log_of(folder):
    return [json.loads(line) for line in lines(folder / "log.jsonl")]


def random_pairs(count, seed=0):
    random = np.random.default_rng(seed)
    offsets = [np.cumsum([0, *random.integers(1, 30, count)]) for _ in range(2)]
    return TokenPairs(*(Sequences(random.integers(91, size=each[-1]), each) for each in offsets))


def test_learns_agreement_and_reordering(toy, toy_translator):
    assert tolka.evaluate(toy_translator, pair(toy, "test")).bleu > 95


def test_keeps_the_best_model_not_the_last(toy, tmp_path):
    wrecking = {"train.schedule": "inverse_sqrt", "train.warmup_steps": 10_000, "train.learning_rate": 1e3}
    result = train_quickly(toy, tmp_path, {**wrecking, "train.validate_every": 3}, steps=21)
    log = log_of(tmp_path)
    best = max(log, key=lambda entry: (round(entry["dev_bleu"], 1), -entry["dev_cross_entropy"]))
    assert result.best_step == best["step"] < result.steps == 21
    assert tolka.evaluate(tmp_path, pair(toy, "dev"), beam=1, split=False).bleu == pytest.approx(best["dev_bleu"])


def test_the_seed_decides_the_weights(toy, tmp_path):
    for name, seed in {"first": 1, "again": 1, "other": 2}.items():
        train_quickly(toy, tmp_path / name, {"train.dropout_ramp_epochs": 0}, steps=4, seed=seed)
    first, again, other = ((tmp_path / name / "model.safetensors").read_bytes() for name in ("first", "again", "other"))
    assert first == again != other


def test_paper_recipe_runs_and_averages_checkpoints(toy, tmp_path):
    train_quickly(toy, tmp_path, {"train.average_spacing": 0.1, "train.pass_tokens": 300}, preset="base", steps=10)
    last, averaged = log_of(tmp_path)
    assert (last["averaged"], averaged["averaged"]) == (1, 5)
    assert last["learning_rate"] == pytest.approx(64**-0.5 * 10 * 4000**-1.5)
    assert last["dev_cross_entropy"] != averaged["dev_cross_entropy"]


def test_open_ended_run_stops_by_itself(toy, tmp_path):
    stuck = {"train.learning_rate": 1e-9, "train.validate_every": 5, "train.patience": 1}
    assert train_quickly(toy, tmp_path, stuck).steps == 10 + 3


def test_a_signal_leaves_a_usable_model(toy, tmp_path):
    corpora = ["--train", *pair(toy, "train"), "--dev", *pair(toy, "dev"), "--from", "en", "--to", "de"]
    settings = [f"{key}={value}" for key, value in {**QUICK_MODEL, "train.validate_every": 5}.items()]
    command = [sys.executable, "-m", "tolka", "train", *corpora, "-o", tmp_path, "--minutes", "9", "--set", *settings]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert "left)" in next(line for line in process.stderr if "dev BLEU" in line)
        process.send_signal(signal.SIGTERM)
        assert process.stderr.read().endswith("tolka: interrupted\n")
    assert process.returncode == 130
    assert safetensors.numpy.load_file(tmp_path / "model.safetensors")
    assert tolka.Translator(tmp_path).translate("The dog.")[0].text


def test_too_little_time_is_an_error(toy, tmp_path):
    with pytest.raises(tolka.TolkaError, match="no time is left"):
        train_quickly(toy, tmp_path, minutes=0.001)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(("preset", "width"), [("base", 512), ("big", 1024)])
@pytest.mark.parametrize("step", [1, 3999, 4000, 4001, 100_000])
def test_paper_schedule(preset, width, step):
    settings = resolve_settings(preset, {})
    rate = learning_rate(settings, Budget(0, None, settings.train.steps), step - 1)
    assert rate == pytest.approx(width**-0.5 * min(step**-0.5, step * 4000**-1.5))


def test_timed_schedule_follows_the_clock(monkeypatch):
    settings, budget = resolve_settings("tiny", {}), Budget(0, 115, None, first_step_at=10, reserve=5)
    shares = []
    for now in (15, 20, 40, 75, 110):
        monkeypatch.setattr(schedule.time, "monotonic", lambda now=now: now)
        shares.append(learning_rate(settings, budget, step=3) / settings.train.learning_rate)
    assert shares == pytest.approx([0.5, 1, 1, 0.5, 0])
    assert budget.out_of_time()


def test_checkpoint_average_is_the_mean_of_the_last_points():
    average = CheckpointAverage(count=3, spacing=0.1)
    for step in range(1, 101):
        if average.is_due(step / 100):
            average.add(step / 100, {"weight": np.array([step**2.0])})
    assert average.mean()["weight"] == pytest.approx((80**2 + 90**2 + 100**2) / 3)


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_fused_loss_equals_cross_entropy(smoothing):
    torch.manual_seed(0)
    hidden, weight = torch.randn(700, 16, requires_grad=True), torch.randn(9001, 16, requires_grad=True)
    targets, counted = torch.randint(9001, (700,)), torch.arange(700) < 650
    actual = output_loss(hidden, weight, targets, counted, smoothing) / 650
    expected = functional.cross_entropy((hidden @ weight.T)[counted], targets[counted], label_smoothing=smoothing)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(loss, (hidden, weight)) for loss in (actual, expected)))


def test_muon_equals_pytorchs():
    torch.manual_seed(0)
    start = torch.randn(48, 32)
    stacked, blocks = start.clone().requires_grad_(), [each.clone().requires_grad_() for each in start.chunk(3)]
    ours = Muon([(stacked, 3)], weight_decay=0.1, dtype=torch.float32)
    ours.param_groups[0]["lr"] = 0.1
    theirs = torch.optim.Muon(blocks, lr=0.1, weight_decay=0.1, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        stacked.grad = torch.randn(48, 32)
        for block, gradient in zip(blocks, stacked.grad.chunk(3), strict=True):
            block.grad = gradient.clone()
        ours.step()
        theirs.step()
    assert (stacked - torch.cat(blocks)).norm() < 0.03 * (stacked - start).norm()  # Theirs works in bfloat16.


def test_several_passes_give_the_update_of_one():
    def updated(pass_tokens):
        config = TrainConfig(pass_tokens=pass_tokens, optimizer="adam", adam_epsilon=1e-3, precision="float32")
        learner = Learner(TransformerModule(*random_model()), config, start_token=2)
        learner.update(random_pairs(40), rate=0.1, dropout=0.0, hurry=lambda: False)
        return learner.module.state_dict()

    torch.testing.assert_close(updated(100), updated(10_000), atol=1e-4, rtol=0)


def test_the_loss_is_that_of_the_models_own_logits():
    model, weights = random_model(output_bias=True, scale_output=True, tie_embeddings=False)
    learner = Learner(TransformerModule(model, weights), TrainConfig(precision="float32"), start_token=2)
    source, target = [5, 6, 7, 2], [8, 9, 2]
    pairs = TokenPairs(*(Sequences(np.array(side), np.array([0, len(side)])) for side in (source, target)))
    logits = torch.tensor(full_pass(model, weights, [source], [[2, *target[:-1]]]))
    assert learner.cross_entropy(pairs) == pytest.approx(functional.cross_entropy(logits, torch.tensor(target)).item())
    learner.update(pairs, rate=0.1, dropout=0.0, hurry=lambda: False)
    assert all((value != weights[name]).any() for name, value in learner.module.weights().items())


def test_validation_is_greedy_whatever_the_models_decoding(toy, tmp_path):
    result = train_quickly(toy, tmp_path, {"decoding.temperature": 5, "decoding.n_best": 2}, steps=15)
    assert 0 < result.dev_bleu == pytest.approx(tolka.evaluate(tmp_path, pair(toy, "dev"), beam=1, n_best=1).bleu)


def test_a_gradient_that_is_not_finite_is_skipped_then_reported():
    model, weights = random_model()
    weights["encoder.0.feed_forward.out.bias"][0] = np.inf
    learner = Learner(TransformerModule(model, weights), TrainConfig(), start_token=2)
    with pytest.raises(tolka.TolkaError, match="diverged"):
        for _ in range(20):
            learner.update(random_pairs(4), rate=0.1, dropout=0.0, hurry=lambda: False)
    np.testing.assert_array_equal(learner.module.weights()["embedding.weight"], weights["embedding.weight"])


def test_an_epoch_holds_every_pair_once_in_batches_of_steady_size():
    pairs = random_pairs(2000)
    epoch = [batch for epochs, batch in islice(training_batches(pairs, 1000, seed=1), 100) if epochs <= 1]
    assert sorted(np.concatenate([batch.target.tokens for batch in epoch])) == sorted(pairs.target.tokens)
    assert all(800 < (len(batch.source.tokens) + len(batch.target.tokens)) / 2 < 1200 for batch in epoch)


def test_dropout_keeps_the_mean_and_varies():
    torch.manual_seed(0)
    dropout, ones = Dropout(0.25), torch.ones(300, 300)
    first, second = dropout(ones), dropout(ones)
    assert first.mean() == pytest.approx(1, abs=0.01)
    assert ((first == 0) & (second == 0)).float().mean() == pytest.approx(0.25**2, abs=0.005)


def test_a_shape_that_no_memory_holds_is_refused_at_once(toy, tmp_path):
    with pytest.raises(tolka.TolkaError, match="GB to train"):
        tolka.train(pair(toy, "train"), pair(toy, "dev"), "en", "de", tmp_path / "m", settings={"model.width": 10**7})
    assert not (tmp_path / "m").exists()
