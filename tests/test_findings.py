"""What the trainer records, and the findings on real runs. benchmarks/findings.py has more runs, and longer ones."""

import dataclasses
import json
import random
import shutil
import signal

import pytest
from conftest import QUICK_MODEL, lines, pair

import tolka
from tolka.config.resolve import resolve_settings
from tolka.inspection.findings import run_findings
from tolka.inspection.history import DIAGNOSTICS, Run, Sample, Validation
from tolka.store.folder import write_folder
from tolka.store.load import load_model
from tolka.training.learner import Learner

QUICK = QUICK_MODEL | {"model.encoder.layers": 1, "model.decoder.layers": 1, "train.batch_tokens": 300}
QUICK |= {"vocabulary.size": 400, "train.validate_every": 50}


@pytest.fixture(scope="module")
def train(toy, tmp_path_factory):
    corpora = tmp_path_factory.mktemp("corpora")
    (sources, targets), dev = (map(lines, pair(toy, name)) for name in ("train", "dev"))
    sides = {
        "whole": (sources[:3000], targets[:3000]),
        "tiny": (sources[:40], targets[:40]),
        "shuffled": (sources[:3000], random.Random(0).sample(targets[:3000], 3000)),
        "dev": [side[:20] for side in dev],
    }
    for name, both in sides.items():
        for path, side in zip(pair(corpora, name), both, strict=True):
            path.write_text("\n".join(side) + "\n")

    def run(settings=(), corpus="whole", folder=None, steps=200, **options):
        folder, settings = (
            folder or tmp_path_factory.mktemp("run"),
            ({} if "init" in options else QUICK) | dict(settings),
        )
        files = pair(corpora, corpus), pair(corpora, "dev")
        tolka.train(*files, "en", "de", folder, steps=steps, settings=settings, threads=1, **options)
        return folder

    return run


@pytest.fixture(scope="module")
def healthy(train):
    return train()


def names(folder):
    return [each.name for each in tolka.inspect(folder).findings]


def dev_loss(folder):
    return tolka.inspect(folder).run.validations[-1].dev_cross_entropy


def before_update(monkeypatch, number, event):
    real, calls = Learner.update, []

    def update(*arguments):
        calls.append(len(calls) + 1 == number and event())
        return real(*arguments)

    monkeypatch.setattr(Learner, "update", update)


def test_a_healthy_run_gets_no_finding_and_its_record_adds_up(healthy):
    report = tolka.inspect(healthy)
    assert report.findings == []
    assert [step for step, _ in report.run.probes] == [0, 100, 200]
    samples, validation = [each for each in report.run.samples if each.loss], report.run.validations[1]
    assert [each.step for each in samples] == [1, *range(10, 201, 10)]
    assert sum(each**2 for each in samples[0].gradient_norms.values()) == pytest.approx(
        samples[0].gradient_norm ** 2, 1e-2
    )
    assert sum(each.gradient_norm for each in samples[6:11]) / 5 == pytest.approx(validation.gradient_norm, 1e-3)
    assert report.measures.loss == pytest.approx(report.run.validations[-1].dev_cross_entropy, rel=0.3)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"model.scale_attention": False, "model.head_width": 64}, ["saturated-attention"]),
        ({"model.init_scale": 30, "model.encoder.layers": 3}, ["exploding-gradients", "saturated-attention"]),
    ],
)
def test_the_trainer_tells_of_a_bad_start_once_and_its_advice_repairs_it(train, caplog, settings, expected):
    broken = train(settings, steps=100)
    findings = tolka.inspect(broken).findings
    assert [each.name for each in findings] == expected
    assert [caplog.text.count(str(each)) for each in findings] == [1] * len(expected)
    repaired = train(settings | findings[0].settings, steps=100)
    assert names(repaired) == []
    assert dev_loss(repaired) < 0.95 * dev_loss(broken)


@pytest.mark.parametrize(
    ("settings", "corpus", "expected"),
    [
        ({"train.dropout": 0, "train.consistency": 0, "train.reversed_share": 0}, "tiny", "overfitting"),
        ({}, "shuffled", "unrelated-pairs"),
    ],
)
def test_faults_of_the_corpus(train, settings, corpus, expected):
    assert expected in names(train(settings, corpus))


def test_an_overflow_of_float16_is_placed_and_cured(train, healthy, tmp_path, caplog):
    model, layer = load_model(healthy), "encoder.0.feed_forward"
    factors = {f"{layer}.hidden.weight": 2**17, f"{layer}.hidden.bias": 2**17, f"{layer}.out.weight": 2**-17}
    weights = {name: value * factors.get(name, 1) for name, value in model.weights.items()}
    write_folder(tmp_path / "outlying", dataclasses.replace(model, weights=weights))
    settings = {"finetune.freeze": "encoder", "train.batch_tokens": 100}
    with pytest.raises(tolka.TolkaError, match=r"diverged.*train\.precision=auto"):
        train(settings | {"train.precision": "float16"}, init=tmp_path / "outlying", steps=5)
    (finding,) = (each.args[-1] for each in caplog.records if each.name.endswith("diagnostics"))
    assert (finding.name, finding.settings) == ("not-finite", {"train.precision": "auto"})
    assert layer in finding.evidence
    assert names(train(settings | finding.settings, init=tmp_path / "outlying", steps=5)) == []


@pytest.mark.parametrize("precision", ["int8", "float32"])
def test_recording_changes_no_weight_and_survives_a_resume(train, tmp_path, monkeypatch, precision):
    settings = {"train.precision": precision, "train.dropout": 0.2, "train.dropout_ramp_epochs": 0}
    monkeypatch.setattr("tolka.training.diagnostics._SAMPLES_A_PROBE", 1)
    unwatched, whole = train(settings | {"train.diagnostics": False}, steps=25), train(settings, steps=25)
    assert (unwatched / "model.safetensors").read_bytes() == (whole / "model.safetensors").read_bytes()
    assert not (unwatched / DIAGNOSTICS).exists()
    with monkeypatch.context() as patch:
        before_update(patch, 14, lambda: signal.raise_signal(signal.SIGTERM))
        train(settings, folder=tmp_path, steps=25)
    with (tmp_path / DIAGNOSTICS).open("a") as file:  # What a run that is killed after its checkpoint leaves.
        file.write('{"type":"sample","step":20,"batches":20,"loss":1}\n{"type":"sam')
    train(settings, folder=tmp_path, steps=25, resume=True)
    assert (tmp_path / DIAGNOSTICS).read_bytes() == (whole / DIAGNOSTICS).read_bytes()


def test_a_report_while_the_run_has_no_model_yet(train, tmp_path, monkeypatch):
    reports = []

    def look():
        reports.append(tolka.inspect(tmp_path))
        with pytest.raises(tolka.TolkaError, match="no model yet"):
            tolka.inspect(tmp_path, "The dog.")

    before_update(monkeypatch, 12, look)
    train(folder=tmp_path, steps=12)
    figures = json.loads(reports[0].to_json())
    assert (figures["run"]["finished"], figures["run"]["samples"][-1]["step"], figures["findings"]) == (False, 10, [])
    assert figures["architecture"]["parameters"] == tolka.info(tmp_path).parameters


def test_a_damaged_record_is_named(healthy, tmp_path):
    copy = shutil.copytree(healthy, tmp_path / "copy")
    (copy / DIAGNOSTICS).write_bytes((healthy / DIAGNOSTICS).read_bytes() + b"\xff\n")
    with pytest.raises(tolka.TolkaError, match=r"line \d+ of .*diagnostics\.jsonl is damaged"):
        tolka.inspect(copy)


def scripted(bleus=(), norms=(), **settings):
    validations = [Validation(100 * at, 0.5, bleu, 2.0, loss=3.0) for at, bleu in enumerate(bleus, 1)]
    samples = [Sample(at, at, 0.001, 3.0, norm, {"encoder.0": norm}) for at, norm in enumerate(norms, 1)]
    return run_findings(Run(resolve_settings("tiny", settings), True, None, samples, validations))


def test_noise_and_a_lone_spike_are_no_findings():
    assert scripted([1, 0.2, 12, 11, 20, 15, 26, 24, 27], [1] * 9 + [500, 1, 1]) == []


def test_an_unsteady_score_and_growing_gradients_name_what_is_unusual():
    settings = {"train.warmup_steps": 5, "train.label_smoothing": 0}
    (unsteady,) = scripted([10, 20, 9, 22, 12, 25], **settings)
    assert unsteady.name == "unsteady-dev"
    assert unsteady.option == "--set train.warmup_steps=200 --set train.label_smoothing=0.1"
    (exploding,) = scripted(norms=[0.5] * 9 + [15, 20, 40], **{"model.residual": "post"})
    assert exploding.name == "exploding-gradients"
    assert exploding.settings["model.residual"] == "pre"
    assert resolve_settings("tiny", exploding.settings).train.learning_rate < 0.007
