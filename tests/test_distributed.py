"""Several ranks: they learn what one would, and survive what one would, and the loss of one of them."""

import json
import logging
import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
import rank_scripts
from conftest import assert_refused, lines, pair
from rank_scripts import LEARNERS, SETTINGS, learn, train
from test_learner import random_pairs, stored

import tolka
from tolka import hardware
from tolka.store.load import load_model
from tolka.training import placement
from tolka.training.placement import Placement
from tolka.training.team import Team

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the ranks meet on Linux's loopback interface")
HANG = 900  # Seconds.


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def started(arguments, log, **variables):
    variables = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": "", **variables}
    with (
        log.open("w") as output,
        subprocess.Popen(
            [sys.executable, *map(str, arguments)], env=variables, stdout=output, stderr=output
        ) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="module", autouse=True)
def no_gpu():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        yield


@pytest.fixture(scope="module")
def corpus(toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("few")
    for name, size in {"train": 40, "dev": 6}.items():
        for path in pair(toy, name):
            (folder / path.name).write_text("\n".join(lines(path)[:size]) + "\n", "utf-8")
    return folder


@pytest.fixture(scope="module")
def alone(corpus, tmp_path_factory):
    return train(corpus, tmp_path_factory.mktemp("alone"))


@pytest.fixture(scope="module")
def two(corpus, alone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    meeting = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    script = [rank_scripts.__file__, "scenarios", corpus, folder]
    with ExitStack() as stack:
        leader, _ = [
            stack.enter_context(started(script, folder / f"{rank}.log", RANK=rank, **meeting)) for rank in "01"
        ]
        status = leader.wait(HANG)
    logs = [(folder / f"{rank}.log").read_text() for rank in "01"]
    assert (folder / "0.pickle").exists(), "\n".join(logs)
    first, second = (pickle.loads((folder / f"{rank}.pickle").read_bytes()) for rank in "01")
    return SimpleNamespace(first=first, second=second, status=status, logs=logs, folder=folder)


def assert_close(weights, expected, tolerance=2e-5):
    for name, value in expected.items():
        np.testing.assert_allclose(weights[name], value, rtol=0, atol=tolerance, err_msg=name)


def agreed(two, name):
    """A scenario's outcome, which must be the same on both ranks to the last bit."""
    (*outcome, weights), (*other, other_weights) = two.first[name], two.second[name]
    assert outcome == other
    assert_close(weights, other_weights, 0)
    return *outcome, weights


def assert_same_model(folder, alone):
    logs = ([json.loads(line) for line in lines(each / "log.jsonl")] for each in (folder, alone.folder))
    for entry, expected in zip(*logs, strict=True):
        for key in ("step", "epochs", "learning_rate", "loss", "gradient_norm", "dev_cross_entropy"):
            assert entry[key] == pytest.approx(expected[key], rel=1e-4)
    assert_close(load_model(folder).weights, load_model(alone.folder).weights)


@pytest.mark.parametrize("name", [name for name in LEARNERS if name != "batch norm"])
def test_two_ranks_make_the_updates_of_one(two, name):
    (updates, weights), (expected, expected_weights) = agreed(two, name), learn(**LEARNERS[name])
    rounded = "precision" in LEARNERS[name]
    for update, one in zip(updates, expected, strict=True):
        assert (update.tokens, update.broken) == (one.tokens, None)
        assert update[::2] == pytest.approx(one[::2], rel=0.05 if rounded else 1e-4)
    if not rounded:
        assert_close(weights, expected_weights, 1e-4)


def test_ranks_share_batch_norms_statistics(two):
    (_, weights), (_, expected), start = (
        agreed(two, "batch norm"),
        learn(**LEARNERS["batch norm"]),
        stored(norm="batch"),
    )
    names = [each.name for each in start.transformer.parameters() if not each.learned]
    found, wanted, before = (
        np.concatenate([each[name] for name in names]) for each in (weights, expected, start.weights)
    )
    assert np.linalg.norm(found - wanted) < 0.2 * np.linalg.norm(wanted - before)


def test_a_rank_that_is_out_of_memory_splits_its_share(two):
    assert_close(agreed(two, "memory")[1], agreed(two, "plain")[1], 1e-4)
    assert "out of memory: going on" in two.logs[1]


@pytest.mark.parametrize("name", ["gradient", "forward"])
def test_all_ranks_skip_an_update_that_breaks_on_one(two, name):
    assert [update.broken for update in agreed(two, name)[0]] == [None, "decoder.0.feed_forward", None]


def test_all_ranks_repeat_an_update_that_overflows_float16_on_one(two):
    updates, expected = agreed(two, "overflow")[0], agreed(two, "float16")[0]
    assert [update.loss for update in updates] == pytest.approx([update.loss for update in expected], rel=0.01)


def test_no_two_passes_share_their_dropout(two):
    seeds = two.first["seeds"] + two.second["seeds"]
    assert len(set(seeds)) == len(seeds) > 6


def test_a_run_of_two_ranks_equals_that_of_one(two, alone):
    assert_same_model(agreed(two, "whole")[0].folder, alone)


def test_sigterm_to_one_rank_stops_all_and_one_rank_resumes(two, corpus, alone, tmp_path):
    result, *_ = agreed(two, "stopped")
    assert (result.interrupted, result.steps) == (True, 7)
    folder = shutil.copytree(result.folder, tmp_path / "model")
    assert train(corpus, folder, resume=True).steps == 20
    assert_same_model(folder, alone)


def test_a_timed_run_has_one_clock(two):
    _, rates, _ = agreed(two, "timed")
    assert len(set(rates)) == 7


def test_all_ranks_roll_back(two):
    result, rates, _ = agreed(two, "rolled back")
    assert result.steps == 20 < len(rates)
    assert "going back to the weights" in two.logs[0]
    assert "going back" not in two.logs[1]


def test_a_folder_that_is_not_shared_is_refused(two):
    assert all("a file system that all machines share" in found["apart"] for found in (two.first, two.second))
    assert list(two.folder.glob("apart*")) == []


def test_a_silent_rank_ends_the_others(two):
    assert two.status == 1
    assert two.logs[0].splitlines()[-1].startswith("tolka: error: another rank has failed or is lost")


def test_a_run_on_two_torchrun_nodes_outlives_one(corpus, alone, tmp_path):
    torchrun = ["-m", "torch.distributed.run", "--nnodes=1:2", "--max-restarts=3", "--local-addr=127.0.0.1"]
    torchrun += ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{free_port()}", "--rdzv-id=test"]
    command = ["train", "--train", *pair(corpus, "train"), "--dev", *pair(corpus, "dev"), "--from", "en", "--to", "de"]
    command += ["-o", tmp_path / "model", "--steps", 20, "--threads", 1, "--set", "train.checkpoint_minutes=1e-9"]
    command += [f"{name}={value}" for name, value in SETTINGS.items()]

    def node(fate):
        meeting = f"--rdzv-conf=is_host={fate != 'doomed'},last_call_timeout=2,keep_alive_interval=2"
        script = [rank_scripts.__file__, "node", tmp_path / "killed", fate]
        return started([*torchrun, meeting, *script, *command], tmp_path / fate)

    with node("spared") as spared, node("doomed") as doomed:
        assert spared.wait(HANG) == 0, (tmp_path / "spared").read_text()
        assert doomed.wait(HANG) == -signal.SIGKILL
    assert "resuming at step 7" in (tmp_path / "spared").read_text()
    assert_same_model(tmp_path / "model", alone)


def test_devices_resumes_the_run_of_one_rank_and_restarts_when_a_rank_is_lost(corpus, alone, tmp_path, caplog):
    with pytest.MonkeyPatch.context() as patch:
        rank_scripts.before_updates(patch, lambda number, *_: number == 3 and signal.raise_signal(signal.SIGTERM))
        assert train(corpus, tmp_path, resume=True).steps == 3
    workers, popen = [], subprocess.Popen

    def kill_once(record):
        if record.getMessage().startswith("training ") and len(workers) == 2:
            workers[1].kill()
        return True

    with pytest.MonkeyPatch.context() as patch, caplog.at_level(logging.INFO, "tolka"):
        patch.setattr(
            subprocess, "Popen", lambda *given, **named: workers.append(popen(*given, **named)) or workers[-1]
        )
        patch.setattr(caplog.handler, "filters", [kill_once])
        result = train(corpus, tmp_path, resume=True, devices=2)
    assert (result.steps, result.interrupted, len(workers)) == (20, False, 4)
    assert "2 ranks" in caplog.text
    assert "a rank is lost" in caplog.text
    assert_same_model(tmp_path, alone)


def test_a_ranks_error_is_the_commands_one_line(cli, corpus, tmp_path):
    files = ["--train", corpus / "train.en", corpus / "dev.de", "--from", "en", "--to", "de"]
    assert_refused(cli("train", *files, "-o", tmp_path / "model", "--devices", 2), "dev.de")
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize("ranks", [1, 2, 3, 8])
@pytest.mark.parametrize("pairs", [1, 5, 200])
def test_shares_hold_each_pair_once_and_are_balanced(ranks, pairs):
    def sentences(batch):
        sides = [np.split(side.tokens, side.offsets[1:-1]) for side in (batch.source, batch.target)]
        return [(*source, -1, *target) for source, target in zip(*sides, strict=True)][: len(batch)]

    batch = random_pairs(pairs, seed=ranks, longest=40)
    shares = [sentences(Team.share(SimpleNamespace(rank=rank, size=ranks), batch)) for rank in range(ranks)]
    assert sorted(each for share in shares for each in share) == sorted(sentences(batch))
    assert np.ptp([sum(map(len, share)) for share in shares]) <= max(map(len, sentences(batch)))


def test_ranks_divide_the_machine(monkeypatch):
    monkeypatch.setattr(placement, "resolve_threads", lambda requested: requested or 16)
    monkeypatch.setattr(hardware, "gpu_count", lambda: 2)
    assert [Placement(0, 64, 0, local).threads(None) for local in (1, 3, 32)] == [16, 5, 1]
    assert Placement(3, 4, 1, 2).device("cuda") == "cuda:1"
    with pytest.raises(tolka.TolkaError, match="no device cuda:2"):
        Placement(2, 3, 2, 3).device("cuda")
    with pytest.raises(tolka.TolkaError, match="cannot share cuda:0"):
        Placement(0, 2, 0, 2).device("cuda:0")


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"devices": 0}, "devices must be"), ({"device": "tpu"}, "unknown device"), ({"device": "cuda:99"}, "no device")],
)
def test_bad_devices_are_refused(corpus, tmp_path, options, cause):
    with pytest.raises(tolka.TolkaError, match=cause):
        train(corpus, tmp_path / "model", **options)
    assert not (tmp_path / "model").exists()
