"""Peak memory, time a step and loss for each precision and each way to save memory. Linux only.

Each variant runs in a process of its own, from the same weights and on the same batches. One that runs out of time is
cut short, and its loss is compared with the baseline's at the same step.
"""

import argparse
import multiprocessing
import os
import re
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple, get_args, get_type_hints

import numpy as np

from tolka.config.data import VocabularyConfig
from tolka.config.manifest import Manifest
from tolka.config.resolve import overridden, resolve_settings
from tolka.config.training import TrainConfig
from tolka.data.pairs import Sequences, TokenPairs
from tolka.data.vocabulary import SPECIAL_TOKENS, learn_vocabulary
from tolka.hardware import resolve_threads
from tolka.store.stored import StoredModel
from tolka.text.lines import read_lines

WARMUP_STEPS, DROPOUT, LAST_STEPS = 10, 0.1, 5


class Result(NamedTuple):
    losses: list[float]  # For each token, at each step.
    seconds: float
    megabytes: float


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, nargs=2, help="source and target")
    parser.add_argument("--preset", default="tiny")
    parser.add_argument("--vocabulary", type=int, default=8000)
    parser.add_argument("--batch-tokens", type=int, default=4000)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--seconds", type=float, default=22, help="after which a variant starts no further step")
    parser.add_argument("--baseline", default="bfloat16", help="the precision under the ways to save memory")
    parser.add_argument("--only", nargs="+", metavar="VARIANT", help="run just these beside the baseline")
    parser.add_argument("--threads", type=int)
    return parser.parse_args()


def variants(arguments: argparse.Namespace) -> dict[str, dict[str, object]]:
    """The first is the baseline."""
    precisions = [arguments.baseline, *get_args(get_type_hints(TrainConfig)["precision"])]
    checkpointing, compression = {"train.gradient_checkpointing": True}, {"train.compress_activations": True}
    return {
        **{name: {"train.precision": name} for name in precisions if name != "auto"},
        "accumulation, 4 passes": {"train.pass_tokens": arguments.batch_tokens // 4 + 100},
        "no clipping": {"train.clip_norm": None},
        "checkpointing": checkpointing,
        "compression": compression,
        "checkpointing, compression": checkpointing | compression,
    }


def make_batches(arguments: argparse.Namespace) -> tuple[int, list[TokenPairs]]:
    """The vocabulary's size, and a batch of random pairs for each step."""
    sides = [list(read_lines(path)) for path in arguments.corpus]
    tokenizer = learn_vocabulary(sides[0] + sides[1], VocabularyConfig(size=arguments.vocabulary), arguments.threads)
    encoded = [[[*ids, SPECIAL_TOKENS.end] for ids in tokenizer.encode_many(side, arguments.threads)] for side in sides]
    pairs = TokenPairs(*(Sequences(np.concatenate(side), np.cumsum([0, *map(len, side)])) for side in encoded))
    random, count = np.random.default_rng(0), round(arguments.batch_tokens / pairs.target.lengths().mean())
    return tokenizer.size, [pairs.select(random.integers(len(pairs), size=count)) for _ in range(arguments.steps)]


def measure(arguments: argparse.Namespace, overrides: dict[str, object], batches: list[TokenPairs]) -> Result:
    os.environ.setdefault("GOMP_SPINCOUNT", "5000")  # As `tolka train` does.
    from tolka.training.learner import Learner
    from tolka.training.process import torch_setup

    settings = overridden(resolve_settings(arguments.preset, {}), overrides)
    model = StoredModel(Manifest(settings.model, SPECIAL_TOKENS, ()), None, None, {})
    peak_rate, losses, seconds = settings.train.learning_rate or 5e-4, [], []
    with torch_setup(1, arguments.threads, settings.frugal):
        learner = Learner(model, settings)
        for step, batch in enumerate(batches, 1):
            started = time.perf_counter()
            update = learner.update(batch, peak_rate * min(1, step / WARMUP_STEPS), DROPOUT, hurry=lambda: False)
            seconds.append(time.perf_counter() - started)
            losses.append(float("nan") if update.broken else update.loss / update.tokens)
            if sum(seconds) > arguments.seconds:
                break
    (peak,) = re.findall(r"VmHWM:\s+(\d+) kB", Path("/proc/self/status").read_text())
    return Result(losses, statistics.median(seconds), int(peak) * 1024 / 1e6)


def main() -> None:
    arguments = parse_arguments()
    arguments.threads = resolve_threads(arguments.threads)
    size, batches = make_batches(arguments)
    common = {"model.vocabulary_size": size, "train.precision": arguments.baseline}
    common |= {"train.pass_tokens": 2 * arguments.batch_tokens, "train.clip_norm": 1.0}
    print(f"{'':28}{'peak MB':>8}{'ms a step':>11}{'steps':>7}{'loss':>8}{'change':>9}")
    baseline = None
    for name, overrides in variants(arguments).items():
        if baseline and arguments.only and name not in arguments.only:
            continue
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            result = process.submit(measure, arguments, common | overrides, batches).result()
        baseline = baseline or result
        steps = min(len(result.losses), len(baseline.losses))
        loss, usual = (statistics.mean(each.losses[:steps][-LAST_STEPS:]) for each in (result, baseline))
        figures = f"{result.megabytes:8.0f}{1000 * result.seconds:11.0f}{steps:7}{loss:8.3f}{loss - usual:+9.4f}"
        print(f"{name:28}{figures}" + ("  cut short" if steps < arguments.steps else ""), flush=True)


if __name__ == "__main__":
    main()
