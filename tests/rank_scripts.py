"""What the ranks of test_distributed.py run. Starting one is slow, so one start serves many scenarios."""

import math
import os
import pickle
import signal
import sys
import threading
from itertools import count
from pathlib import Path

import pytest
import torch
from test_learner import copied, fail_in, random_pairs, step, stored

import tolka
from tolka.cli import main
from tolka.config.finetuning import FinetuneConfig
from tolka.config.training import Settings, TrainConfig
from tolka.training import pacing, team
from tolka.training.autograd import Autograd
from tolka.training.learner import Learner
from tolka.training.placement import launched_placement

SETTINGS = {
    "vocabulary.size": 330,
    "model.width": 16,
    "model.heads": 1,
    "model.feed_forward": 32,
    "model.encoder.layers": 1,
    "model.decoder.layers": 1,
    "train.batch_tokens": 240,
    "train.pass_tokens": 70,
    "train.optimizer": "adam",
    "train.adam_epsilon": 1e-4,  # Or Adam makes whole steps of the rounding errors in gradients that are really 0.
    "train.dropout": 0.0,
    "train.validate_every": 5,
    "train.precision": "float32",
}
LAYER = "decoder.0.feed_forward.hidden"
INT8_SHAPE = {"width": 32, "heads": 2, "feed_forward": 64}
LEARNERS = {
    "plain": {},
    "muon": {"optimizer": "muon"},
    "one pair": {"pairs": 1},
    "lora": {"finetune": {"lora_rank": 2}},
    "int8": {"precision": "int8", "shape": INT8_SHAPE},
    "int8, one pair": {"precision": "int8", "shape": INT8_SHAPE, "pairs": 1},
    "float16": {"precision": "float16"},
    "batch norm": {"shape": {"norm": "batch"}},
}


def learn(ranks=None, pairs=13, shape=(), finetune=(), dropout=0.0, **train):
    """Three updates, and the weights after them."""
    torch.manual_seed(0)
    train = TrainConfig(**{"precision": "float32", "optimizer": "adam", "adam_epsilon": 1e-4, **train})
    settings = Settings(train=train, finetune=FinetuneConfig(**dict(finetune)))
    learner = Learner(stored(**dict(shape)), settings, team=ranks)
    return [step(learner, random_pairs(pairs, seed), dropout=dropout) for seed in range(3)], copied(learner.weights())


def train(corpus, folder, **options):
    files = [[corpus / f"{name}.en", corpus / f"{name}.de"] for name in ("train", "dev")]
    return tolka.train(*files, "en", "de", folder, settings=SETTINGS, **{"steps": 20, "threads": 1, **options})


def before_updates(patch, event):
    update, numbers = Learner.update, count(1)
    patch.setattr(Learner, "update", lambda *given: (event(next(numbers), *given), update(*given))[1])


def at_calls(numbers, fault):
    calls = count(1)
    return lambda value: fault(value) if next(calls) in numbers else value


def out_of_memory(_):
    raise MemoryError


def scenarios(corpus, folder):
    placement, found = launched_placement(), {}
    last = placement.rank == 1
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo")
    with team.join(placement, "cpu") as ranks:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(team, "_BUCKET_NUMBERS", 1000)
            found |= {name: learn(ranks, **options) for name, options in LEARNERS.items()}
        for name, fault, backward, options in [
            ("memory", out_of_memory, True, {}),
            ("gradient", lambda value: value * math.inf, True, {}),
            ("forward", lambda value: value * math.nan, False, {}),
            ("overflow", lambda value: value * math.inf, True, {"precision": "float16"}),
        ]:
            with pytest.MonkeyPatch.context() as patch:
                if last:
                    fail_in(patch, LAYER, at_calls({2, 3} if name == "forward" else {2}, fault), backward)
                found[name] = learn(ranks, **options)
        with pytest.MonkeyPatch.context() as patch:
            seeds, accumulate = found.setdefault("seeds", []), Autograd.accumulate
            patch.setattr(Autograd, "accumulate", lambda *given: seeds.append(given[4]) or accumulate(*given))
            learn(ranks, dropout=0.1, pass_tokens=20)

    def run(name, event=lambda *_: None, fault=None, **options):
        seen = []

        def watch(number, learner, batch, rate, *_):
            seen.append((learner, rate))
            event(number, learner)

        with pytest.MonkeyPatch.context() as patch:
            before_updates(patch, watch)
            if fault and last:
                fail_in(patch, LAYER, fault, backward=True)
            result = train(corpus, folder / name, **options)
        found[name] = result, [rate for _, rate in seen], copied(seen[-1][0].weights())

    def terminate(number, learner):
        if number == 7:
            if last:
                signal.raise_signal(signal.SIGTERM)
                signal.raise_signal(signal.SIGTERM)
            learner._team.stop.wait()

    run("whole")
    run("stopped", terminate)
    run("timed", terminate, steps=None, minutes=60)
    run("rolled back", fault=at_calls(range(15, 35), lambda value: value * math.inf))
    try:
        train(corpus, folder / f"apart {placement.rank}")
    except tolka.TolkaError as error:
        found["apart"] = str(error)
    (folder / f"{placement.rank}.pickle").write_bytes(pickle.dumps(found))

    torch.distributed.barrier()
    os.environ["TOLKA_RANK_TIMEOUT"], team._GRACE_SECONDS = "5", 0.1
    with team.join(placement, "cpu") as ranks:
        if last:  # It falls silent with its connections open, like a machine that loses its power.
            signal.raise_signal(signal.SIGSTOP)
        ranks.gather(None)


def node(mark, fate, *arguments):
    """The doomed node is killed, agent and all, at the eighth update of two ranks."""
    pacing._CHECKPOINT_SHARE = math.inf

    def event(number, *_):
        if os.environ["WORLD_SIZE"] == "1" and not Path(mark).exists():
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            threading.Event().wait()  # The other node is late, and torchrun restarts this one when it comes.
        if fate == "doomed" and number == 8:
            Path(mark).touch()
            os.kill(os.getppid(), signal.SIGKILL)
            signal.raise_signal(signal.SIGKILL)

    before_updates(pytest.MonkeyPatch(), event)
    sys.exit(main(arguments))


if __name__ == "__main__":
    if sys.argv[1] == "scenarios":
        scenarios(*map(Path, sys.argv[2:]))
    else:
        node(*sys.argv[2:])
