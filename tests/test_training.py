import json
import signal
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
import torch
from conftest import QUICK_MODEL, assert_refused, lines, pair

import tolka
from tolka.config.resolve import resolve_settings
from tolka.training import schedule
from tolka.training.averaging import CheckpointAverage
from tolka.training.muon import Muon
from tolka.training.schedule import Budget, learning_rate


def train_quickly(toy, folder, settings=None, **options):
    settings = {**QUICK_MODEL, **(settings or {})}
    return tolka.train(pair(toy, "train"), pair(toy, "dev"), "en", "de", folder, settings=settings, **options)


def log_of(folder):
    return [json.loads(line) for line in lines(folder / "log.jsonl")]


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


def test_fine_tuning_takes_its_own_steps_and_overwrites_no_model(cli, toy, toy_model, tmp_path):
    def contents(folder):
        return {path: path.read_bytes() for path in folder.iterdir()}

    command = ["train", "--train", *pair(toy, "dev"), "--from", "en", "--to", "de", "--init", toy_model, "--steps", 10]
    original = contents(toy_model)
    assert_refused(cli(*command, "-o", toy_model), "not an empty folder")
    assert_refused(cli(*command, "-o", toy_model, "--resume"), "cannot resume", "init was null")
    status, out, _ = cli(*command, "-o", tmp_path)
    assert status == 0
    assert contents(toy_model) == original
    summary = json.loads((tmp_path / "training.json").read_text())
    assert (summary["steps"], summary["settings"]["train"]["learning_rate"]) == (10, 0.002)
    assert tolka.info(tmp_path).model == tolka.info(toy_model).model == summary["settings"]["model"]
    assert log_of(tmp_path)[-1]["dev_bleu"] > 90
    tuned = contents(tmp_path)
    assert cli(*command, "-o", tmp_path, "--resume")[:2] == (0, out)
    assert contents(tmp_path) == tuned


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


def test_validation_is_greedy_whatever_the_models_decoding(toy, tmp_path):
    result = train_quickly(toy, tmp_path, {"decoding.temperature": 5, "decoding.n_best": 2}, steps=15)
    assert 0 < result.dev_bleu == pytest.approx(tolka.evaluate(tmp_path, pair(toy, "dev"), beam=1, n_best=1).bleu)


def test_a_shape_that_no_memory_holds_is_refused_at_once(toy, tmp_path):
    with pytest.raises(tolka.TolkaError, match="GB to train"):
        tolka.train(pair(toy, "train"), pair(toy, "dev"), "en", "de", tmp_path / "m", settings={"model.width": 10**7})
    assert not (tmp_path / "m").exists()
