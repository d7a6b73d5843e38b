"""Training and translating on a GPU from end to end, and the choice of a device."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from checkpoints import FORMAT_1
from conftest import ON_GPU, QUICK_MODEL, assert_refused, lines, pair, texts
from test_learner import copied, random_pairs, step, stored

import tolka
from tolka import hardware
from tolka.config.training import Settings, TrainConfig
from tolka.training.defaults import Facts, choose_defaults
from tolka.training.learner import Learner
from tolka.training.optimizers import Optimizers
from tolka.translation.engines import choose_device

gpu = pytest.mark.gpu


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--device", "cuda:99"], "there is no device cuda:99"),
        (["--device", "tpu"], "unknown device 'tpu'"),
        (["--device", "cpu", "--precision", "bfloat16"], "bfloat16 is for GPUs"),
    ],
)
def test_an_absent_device_is_a_clear_error(cli, options, cause):
    assert_refused(cli("translate", "-m", FORMAT_1, *options, "A cat."), cause)


def test_auto_takes_a_gpu_unless_the_cpu_engine_is_asked_for(monkeypatch):
    monkeypatch.setattr(hardware, "_driver_shows_gpu", lambda: True)
    monkeypatch.setattr(hardware, "gpu_count", lambda: 2)
    assert [choose_device(), choose_device("cuda:1"), choose_device(precision="float32")] == [
        "cuda:0",
        "cuda:1",
        "cuda:0",
    ]
    assert choose_device(precision="int8") == choose_device(backend="cpu") == "cpu"
    with pytest.raises(tolka.TolkaError, match="int8 is for the CPU"):
        choose_device("cuda", precision="int8")
    monkeypatch.setattr(hardware, "gpu_count", lambda: 0)  # As with a build of PyTorch for CPUs.
    assert choose_device() == "cpu"


def test_a_gpu_gets_larger_passes_and_batches():
    on_cpu, on_gpu = (
        choose_defaults(Facts(10**6, 10**8, 2, 2, "tiny", {}, None, True, each))[1] for each in (False, True)
    )
    assert all(on_gpu[name] > 2 * on_cpu[name] for name in ("train.pass_tokens", "train.batch_tokens"))


@pytest.mark.parametrize("optimizer", ["adam", "muon"])
def test_a_step_that_is_flagged_as_broken_changes_nothing(optimizer):
    device, model = "cuda" if ON_GPU else "cpu", stored()
    results = []
    for flags in ([0.0, 1.0, 0.0], [None, None]):
        trained = {
            each: torch.tensor(model.weights[each.name], device=device) for each in model.transformer.parameters()
        }
        optimizers = Optimizers(trained, TrainConfig(optimizer=optimizer), torch.float32)
        for flag in flags:
            for value in trained.values():
                value.grad = value.cos() * (torch.nan if flag else 1)
            optimizers.step(0.01, None if flag is None else torch.tensor(flag, device=device))
        results.append(list(trained.values()))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


def gpu_learner(model=None, **train):
    torch.manual_seed(0)
    return Learner(model or stored(), Settings(train=TrainConfig(**train)), device="cuda:0")


@gpu
@pytest.mark.parametrize("optimizer", ["adam", "muon"])
def test_the_host_never_waits_within_an_update(optimizer):
    learner = gpu_learner(optimizer=optimizer, pass_tokens=40, attention_dropout=0.1)
    step(learner, dropout=0.1)
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert step(learner, random_pairs(12, seed=1), dropout=0.1).tokens
    finally:
        torch.cuda.set_sync_debug_mode("default")


@gpu
@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
def test_updates_follow_the_cpus_and_a_restored_learner_goes_on(precision):
    torch.manual_seed(0)
    on_cpu = Learner(stored(), Settings(train=TrainConfig(precision="float32")))
    first, second = gpu_learner(precision=precision), gpu_learner(precision=precision)
    for _ in range(3):
        assert step(first)[:3] == pytest.approx(step(on_cpu)[:3], rel=1e-3 if precision == "float32" else 0.05)
    second.restore(first.state())
    assert step(second, dropout=0.1)[:3] == pytest.approx(step(first, dropout=0.1)[:3], rel=1e-4)
    assert second.cross_entropy(random_pairs(9)) == pytest.approx(first.cross_entropy(random_pairs(9)), rel=1e-3)


@gpu
def test_an_update_that_is_not_finite_changes_nothing_and_names_the_layer():
    model = stored()
    model.weights["decoder.1.feed_forward.out.weight"][0, 0] = np.inf
    learner = gpu_learner(model)
    before = copied(learner.weights())
    assert step(learner).broken == "decoder.1.feed_forward"
    np.testing.assert_equal(learner.weights(), before)


@gpu
def test_a_model_trained_under_torchrun_with_nccl_translates_as_on_the_cpu(toy, tmp_path):
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr",
        "127.0.0.1",
        "-m",
        "tolka",
    ]
    command += ["train", "--train", *pair(toy, "train"), "--dev", *pair(toy, "dev"), "--from", "en", "--to", "de"]
    command += ["-o", tmp_path, "--steps", "500", "--set", *(f"{key}={value}" for key, value in QUICK_MODEL.items())]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0 and "cuda" in run.stderr, run.stderr
    assert json.loads((tmp_path / "training.json").read_text())["result"]["dev_bleu"] > 80
    sources = lines(toy / "test.en")
    exact, half, reference = (
        tolka.Translator(tmp_path, **each)
        for each in ({"precision": "float32"}, {}, {"device": "cpu", "backend": "torch"})
    )
    assert (half.device, half.precision) == ("cuda:0", "bfloat16")
    expected = texts(reference.translate(sources))
    for translator, least in (exact, 0.995), (half, 0.97):
        assert np.mean(np.array(texts(translator.translate(sources))) == expected) >= least
    with ThreadPoolExecutor(8) as pool:
        found = pool.map(lambda at: exact.translate(sources[at], beam=4 + at % 2)[0].text, range(32))
        assert list(found) == [reference.translate(sources[at], beam=4 + at % 2)[0].text for at in range(32)]
    text = "The <b>dog</b> sees {name} and a cat."
    for options in (
        {"glossary": {"cat": "Mieze"}, "align": True},
        {"temperature": 0.9, "n_best": 3},
        {"no_repeat_ngram": 2},
    ):
        (ours,), (theirs,) = (each.translate(text, **options) for each in (exact, reference))
        assert (ours.text, ours.alignment) == (theirs.text, theirs.alignment)
    assert texts(tolka.Translator([tmp_path] * 2, precision="float32").translate(sources[:9])) == expected[:9]
