"""What compression costs in quality and gains in size and speed: INT8, distillation and pruning.

All that is finished stays in the output folder, so the same command goes on where it was stopped. Models are made side
by side, on `--device`. They are then measured one at a time, on the CPU engine.
"""

import argparse
import json
import logging
import multiprocessing
import os
import shutil
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

import tolka
from tolka.cli.options import add_settings
from tolka.compression.pruning import choose, member_counts, pruned
from tolka.compression.texts import write_pairs
from tolka.data.corpus import Corpus
from tolka.data.encoding import PairEncoder
from tolka.hardware import resolve_device, resolve_threads
from tolka.store.load import load_model

# Each model: its kinds of distillation. `none` is the same shape, trained on the references with its own vocabulary.
STUDENTS = ["none", "sequence", "word", "word+layers", "sequence+word", "sequence+word+layers"]
RETRAININGS = ["word", "none"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    for command in (int8, distil, prune):
        own = commands.add_parser(command.__name__, description=command.__doc__)
        own.set_defaults(run=command)
        own.add_argument("-o", "--output", type=Path, required=True)
        own.add_argument("--test", nargs=2, required=True)
        own.add_argument("--lines", type=int, help="of the test set")
        own.add_argument("--from", dest="source", default="en")
        own.add_argument("--to", dest="target", default="de")
        own.add_argument("--threads", type=int, default=2, help="for each job, and for measuring")
        own.add_argument("--repeats", type=int, default=1, help="of each measurement; the quickest counts")
        if command is int8:
            own.add_argument("models", nargs="+")
            continue
        own.add_argument("--train", nargs=2, required=True)
        own.add_argument("--dev", nargs=2, required=True)
        own.add_argument("--device", default="auto")
        own.add_argument("--jobs", type=int, default=1, help="processes that run at once")
        own.add_argument("--preset", default="tiny")
        own.add_argument("--first", type=budget, default="1m", help="for the teacher, or for the model to prune")
        own.add_argument("--each", type=budget, default="2m", help="for each other model: minutes as 2m, or steps")
        own.add_argument("--first-set", nargs="+", default=[], metavar="KEY=VALUE", help="settings of the first")
        add_settings(own, "settings of the others")
        own.add_argument("--kinds", nargs="+", default=STUDENTS if command is distil else RETRAININGS)
        own.add_argument("--no-measuring", action="store_true", help="only make the models")
        if command is distil:
            own.add_argument("model", help="to fine-tune into the teacher")
        else:
            own.add_argument("model", nargs="?", help="to prune (default: a new one of --preset)")
            own.add_argument("--shares", type=float, nargs="*", default=[0.5], help="of heads, before retraining")
            own.add_argument("--curve", type=float, nargs="*", default=[0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8])
            own.add_argument("--draws", type=int, default=3, help="of random heads, for each point of the curve")
            own.add_argument("--ranked", type=int, default=1000, help="pairs on which the curve's heads are ranked")
    return parser.parse_args()


def budget(text: str) -> dict[str, float]:
    return {"minutes": float(text[:-1])} if text.endswith("m") else {"steps": int(text)}


def int8(arguments: argparse.Namespace) -> None:
    """Each model in float32, and as the INT8 folder that `tolka compress` makes without seeing any data."""
    for model in arguments.models:
        name, languages = Path(model).name, {"source": arguments.source, "target": arguments.target}
        folder = arguments.output / f"{name}-int8"
        result = tolka.compress(model, folder, **languages, threads=arguments.threads, floor=0, resume=True)
        report(arguments, {name: model, folder.name: folder}, first_precision="float32")
        worst, wide = max(result.layer_errors.values()), len(result.wide_layers)
        print(f"worst layer {worst:.1%}, {wide} wide, tokens agree on {result.token_agreement:.1%}", flush=True)


def distil(arguments: argparse.Namespace) -> None:
    """A fine-tuned teacher, and students that each get the same budget."""
    tuned, students = arguments.output / "teacher-float32", {f"student-{kinds}": kinds for kinds in arguments.kinds}
    jobs = {"teacher": partial(compressed, arguments, tuned)}
    for name, kinds in students.items():
        options = {"student": arguments.preset, "distil": kinds.split("+"), "settings": dict(arguments.settings)}
        jobs[name] = partial(compressed, arguments, tuned, **options, **arguments.each)
    make(arguments, partial(trained, arguments, tuned, init=arguments.model), jobs)


def prune(arguments: argparse.Namespace) -> None:
    """A model with some of its heads removed and retrained; and without retraining, beside random choice."""
    model = arguments.model or arguments.output / "whole-float32"
    jobs = {"whole": partial(compressed, arguments, model)}
    options = {"settings": dict(arguments.settings), **arguments.each}
    for share in arguments.shares:
        for kinds in arguments.kinds:
            distilling = {"distil": kinds.split("+"), "prune_heads": share}
            jobs[f"pruned-{share:g}-{kinds}"] = partial(compressed, arguments, model, **distilling, **options)
    if arguments.shares:  # Further training may help a model whether or not it is pruned.
        jobs["whole-retrained"] = partial(retrained, arguments, model, options)
    make(arguments, None if arguments.model else partial(trained, arguments, model, preset=arguments.preset), jobs)
    if not arguments.no_measuring:
        curve(arguments, model)


def make(arguments: argparse.Namespace, first: Callable[[], None] | None, jobs: dict[str, Callable[..., None]]) -> None:
    """While the first model trains, the other processes load their libraries and kernels."""
    folders = {name: arguments.output / name for name in jobs}
    if due := [name for name in jobs if not (folders[name] / "compression.json").exists()]:
        with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as pool:
            if first:
                training = pool.submit(logged, arguments.output / "first.log", first)
                for number in range(min(arguments.jobs - 1, len(due))):
                    pool.submit(warm_up, arguments, number)
                print(f"the first model took {training.result():.0f} s", flush=True)
            running = {
                pool.submit(logged, arguments.output / f"{name}.log", partial(jobs[name], folders[name])): name
                for name in sorted(due, key=lambda name: "-" not in name)  # Rounding alone can wait.
            }
            for job in as_completed(running):
                if error := job.exception():  # The others go on.
                    print(f"{running[job]} failed: {error!r}", flush=True)
                    continue
                figures = json.loads((folders[running[job]] / "compression.json").read_text())
                scores = " to ".join(f"{figures[when]['bleu']:.2f}" for when in ("before", "after"))
                on_dev = f", dev BLEU {scores} on {figures['sentences']} lines" * figures["has_references"]
                print(f"{running[job]}: {job.result():.0f} s{on_dev}", flush=True)
    if not arguments.no_measuring:
        report(arguments, {name: each for name, each in folders.items() if (each / "compression.json").exists()})


def logged(path: Path, job: Callable[[], None]) -> float:
    logger, handler, started = logging.getLogger("tolka"), logging.FileHandler(path), time.monotonic()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    logger.handlers, logger.level = [handler], logging.INFO
    try:
        job()
    except Exception:
        logger.exception("failed")
        raise
    return time.monotonic() - started


def load_torch(arguments: argparse.Namespace) -> None:
    import torch

    torch.optim.AdamW([torch.zeros(1, device=resolve_device(arguments.device))])  # It imports PyTorch's compiler.


def warm_up(arguments: argparse.Namespace, number: int) -> None:
    """So that no model's time goes on importing and compiling."""
    load_torch(arguments)
    fixture = Path(__file__).parent.parent / "tests/fixtures/format-1"
    for precision in ("float32", "int8")[:: 1 if number % 2 else -1]:
        tolka.Translator(fixture, precision=precision, device="cpu").translate("The dog.")


def common(arguments: argparse.Namespace) -> dict[str, object]:
    return {name: getattr(arguments, name) for name in ("source", "target", "threads", "device")} | {"resume": True}


def trained(arguments: argparse.Namespace, folder: Path, **options: object) -> None:
    options = {"settings": dict(each.split("=") for each in arguments.first_set), **arguments.first, **options}
    load_torch(arguments)
    tolka.train(arguments.train, arguments.dev, output=folder, **common(arguments), **options)


def compressed(arguments: argparse.Namespace, model: Path, folder: Path, **options: object) -> None:
    data = {"train": arguments.train, "dev": arguments.dev} if options else {}
    tolka.compress(model, folder, floor=0, **data, **common(arguments), **options)


def retrained(arguments: argparse.Namespace, model: Path, options: dict[str, object], folder: Path) -> None:
    wide = folder.with_name(f"{folder.name}-float32")
    tolka.train(arguments.train, arguments.dev, output=wide, init=model, **common(arguments), **options)
    compressed(arguments, wide, folder)
    shutil.rmtree(wide)


def remembered(arguments: argparse.Namespace, name: str, measure: Callable[[], object]) -> object:
    path = arguments.output / "figures" / f"{Path(arguments.test[0]).stem}-{arguments.lines or 'all'}-{name}.json"
    if not path.exists():
        figures = json.dumps(measure())
        path.write_text(figures)
    return json.loads(path.read_text())


def measured(arguments: argparse.Namespace, model: object, precision: str = "int8") -> dict[str, float]:
    test = write_pairs(arguments.output / "figures/test", islice(Corpus(arguments.test), arguments.lines))
    translator = tolka.Translator(model, precision=precision, device="cpu", threads=arguments.threads)
    runs = [tolka.evaluate(translator, test, arguments.source, arguments.target) for _ in range(arguments.repeats)]
    return {"bleu": runs[0].bleu, "chrf": runs[0].chrf, "speed": max(each.sentences_per_second for each in runs)}


def report(arguments: argparse.Namespace, models: dict[str, object], first_precision: str = "int8") -> None:
    """Each row beside the first."""
    print(f"{'':32}{'BLEU':>7}{'change':>8}{'kept':>8}{'chrF':>7}{'MB':>8}{'smaller':>9}{'sent./s':>9}{'faster':>8}")
    first = None
    for name, model in models.items():

        def measure(model: object = model, precision: str = "int8" if first else first_precision) -> object:
            return measured(arguments, model, precision) | {"bytes": tolka.info(model).stored_bytes}

        row = remembered(arguments, name, measure)
        first = first or row
        bleu, size, speed = row["bleu"], row["bytes"], row["speed"]
        quality = f"{bleu:7.2f}{bleu - first['bleu']:+8.2f}{bleu / (first['bleu'] or np.nan):8.1%}{row['chrf']:7.2f}"
        gains = f"{size / 1e6:8.2f}{first['bytes'] / size:8.2f}x{speed:9.1f}{speed / first['speed']:7.2f}x"
        print(f"{name:32}{quality}{gains}", flush=True)


def curve(arguments: argparse.Namespace, folder: Path) -> None:
    from tolka.compression.importance import prune_by_importance

    whole, direction = replace(load_model(folder), identity=None), (arguments.source, arguments.target)
    corpus, config, device = Corpus(arguments.train), whole.manifest.model, resolve_device(arguments.device)
    texts = list(islice(corpus, 0, None, max(1, len(corpus) // arguments.ranked)))
    pairs, counts = PairEncoder(whole, [direction], 1).encode(texts), member_counts(config, heads=True)
    total, model = sum(counts.values()), whole

    def ranked(count: int) -> float:
        nonlocal model
        left = sum(member_counts(model.manifest.model, heads=True).values())
        model = prune_by_importance(model, pairs, direction, (count - total + left) / left, 0, device)
        return measured(arguments, model)["bleu"]

    def drawn(count: int, seed: int) -> float:
        random = np.random.default_rng(seed)
        scores = {place: random.random(heads) for place, heads in counts.items()}
        return measured(arguments, pruned(whole, choose(config, scores, count)))["bleu"]

    print(f"\nBLEU without retraining\n{'heads removed':>16}{'ranked':>8}  random")
    for count in sorted({round(share * total) for share in arguments.curve}):
        best = remembered(arguments, f"ranked-{count}", partial(ranked, count))
        draws = [
            remembered(arguments, f"random-{count}-{seed}", partial(drawn, count, seed))
            for seed in range(arguments.draws)
        ]
        print(f"{f'{count} of {total}':>16}{best:8.2f} ", *(f"{each:6.2f}" for each in draws), flush=True)


if __name__ == "__main__":
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    parsed = parse_arguments()
    parsed.threads = resolve_threads(parsed.threads)
    os.environ.setdefault("OMP_NUM_THREADS", str(parsed.threads))
    (parsed.output / "figures").mkdir(parents=True, exist_ok=True)
    parsed.run(parsed)
