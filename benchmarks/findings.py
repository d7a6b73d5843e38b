"""Does each broken run get the right finding, does its advice repair it, and do healthy runs get none?"""

import argparse
import dataclasses
import logging
import random
import tempfile
import time
from itertools import count
from pathlib import Path
from typing import NamedTuple

import tolka
from tolka.store.folder import write_folder
from tolka.store.load import load_model
from tolka.training import diagnostics

SMALL = {
    **{"model.width": 64, "model.feed_forward": 128, "model.heads": 2, "vocabulary.size": 1000},
    **{"model.encoder.layers": 2, "model.decoder.layers": 2, "train.batch_tokens": 600},
}
POST_NORM_ADAM = {"model.residual": "post", "model.init_scale": 1, "train.optimizer": "adam"}
PAIRS, TINY_PAIRS, DEV_PAIRS = 12_000, 400, 150


class Case(NamedTuple):
    expected: str | None
    settings: dict = {}  # noqa: RUF012
    corpus: str = "full"
    start: str | None = None  # The model to fine-tune.


CASES = {
    "scaling off": Case("saturated-attention", {"model.scale_attention": False, "model.head_width": 64}),
    "no warm-up at a high rate": Case(
        "collapse", POST_NORM_ADAM | {"train.learning_rate": 0.03, "train.warmup_steps": 1}
    ),
    "a huge initialisation": Case("exploding-gradients", {"model.init_scale": 20}),
    "float16 overflow": Case(
        "not-finite", {"train.precision": "float16", "finetune.freeze": "encoder"}, start="outlying"
    ),
    "a tiny corpus without dropout": Case(
        "overfitting", {"train.dropout": 0, "train.reversed_share": 0, "train.steps": 800}, "tiny"
    ),
    "shuffled targets": Case("unrelated-pairs", corpus="shuffled"),
    "far too low a rate": Case("underfitting", {"train.learning_rate": 1e-4}),
    "Muon at 30 times its rate": Case("saturated-attention", {"train.learning_rate": 0.2}),
    "the defaults": Case(None),
    "post-norm": Case(None, {"model.residual": "post"}),
    "Adam, RoPE and RMSNorm": Case(None, {"train.optimizer": "adam", "model.positions": "rope", "model.norm": "rms"}),
    "DeepNorm and ALiBi": Case(None, {"model.residual": "deepnorm", "model.positions": "alibi"}),
    "linear attention and shared layers": Case(None, {"model.encoder.attention": "linear", "model.decoder.groups": 1}),
    "batch norm and learned positions": Case(None, {"model.norm": "batch", "model.positions": "learned"}),
    "fine-tuning with LoRA": Case(None, {"finetune.lora_rank": 4}, start="trained"),
}


class Outcome(NamedTuple):
    findings: list
    score: str


class Bench(logging.Handler):
    def __init__(self, arguments: argparse.Namespace, folder: Path) -> None:
        super().__init__()
        self.arguments, self.folder, self.numbers, self.printed = arguments, folder, count(), []
        sources, targets = self.read("train", PAIRS)
        self.corpora = {
            "full": self.write("full", sources, targets),
            "tiny": self.write("tiny", sources[:TINY_PAIRS], targets[:TINY_PAIRS]),
            "shuffled": self.write("shuffled", sources, random.Random(arguments.seed).sample(targets, len(targets))),
            "dev": self.write("dev", *self.read("dev", DEV_PAIRS)),
        }

    def emit(self, record: logging.LogRecord) -> None:
        self.printed.append(record.args[-1])

    def read(self, part: str, pairs: int) -> list:
        sides = (
            Path(self.arguments.data, f"{part}.{each}").read_text().split("\n") for each in self.arguments.languages
        )
        rows = [row for row in zip(*sides, strict=True) if all(row)]
        return list(zip(*random.Random(self.arguments.seed).sample(rows, min(pairs, len(rows))), strict=True))

    def write(self, name: str, *sides: list) -> list[Path]:
        paths = [self.folder / f"{name}.{each}" for each in self.arguments.languages]
        for path, side in zip(paths, sides, strict=True):
            path.write_text("\n".join(side) + "\n")
        return paths

    def train(self, case: Case, output: Path) -> tolka.TrainingResult:
        settings = {"train.batch_tokens": 600} if case.start else SMALL | {"vocabulary.size": self.arguments.pieces}
        return tolka.train(
            *(self.corpora[case.corpus], self.corpora["dev"], *self.arguments.languages, output),
            init=case.start and self.model(case.start),
            settings={"train.steps": self.arguments.steps // (3 if case.start else 1), **settings, **case.settings},
            seed=self.arguments.seed,
            threads=1,
        )

    def model(self, name: str) -> Path:
        """`outlying` computes the same as `trained`, through hidden units that are too large for float16."""
        if not (self.folder / "trained").exists():
            self.train(Case(None), self.folder / "trained")
            model, layer = load_model(self.folder / "trained"), "encoder.1.feed_forward"
            factors = {f"{layer}.hidden.weight": 2**16, f"{layer}.hidden.bias": 2**16, f"{layer}.out.weight": 2**-16}
            weights = {name: value * factors.get(name, 1) for name, value in model.weights.items()}
            write_folder(self.folder / "outlying", dataclasses.replace(model, weights=weights))
        return self.folder / name

    def run(self, case: Case) -> Outcome:
        output, self.printed = self.folder / f"run{next(self.numbers)}", []
        try:
            self.train(case, output)
        except tolka.TolkaError as error:
            if "diverged" not in str(error):
                raise
            return Outcome(self.printed, "diverged")  # It leaves no folder, so these are the trainer's own words.
        report = tolka.inspect(output)
        last = report.run.validations[-1]
        findings = {each.name: each for each in (*self.printed, *report.findings)}
        return Outcome(list(findings.values()), f"{last.dev_cross_entropy:.2f} / {last.dev_bleu:.1f}")


def names(outcome: Outcome) -> str:
    return ", ".join(f"`{each.name}`" for each in outcome.findings) or "none"


def check(bench: Bench, chosen: list[str]) -> None:
    print("| Run | Findings | As expected | Dev loss / BLEU | Advice | After it | Findings then |\n" + "|---" * 7 + "|")
    for name in chosen:
        outcome, after = bench.run(case := CASES[name]), ["", "", ""]
        found = [each.name for each in outcome.findings]
        if outcome.findings:
            advice = {key: value for each in outcome.findings for key, value in each.settings.items()}
            corpus = "full" if "unrelated-pairs" in found else case.corpus
            repaired = bench.run(case._replace(settings=case.settings | advice, corpus=corpus))
            after = [
                " ".join(f"{key}={value}" for key, value in advice.items()) or "realign",
                repaired.score,
                names(repaired),
            ]
        right = case.expected in found if case.expected else not found
        print("|", " | ".join([name, names(outcome), "yes" if right else "NO", outcome.score, *after]), "|", flush=True)


def cost(bench: Bench) -> None:
    """Processor time inside the recorder, as a share of that inside the updates."""
    from tolka.training.learner import Learner

    seconds = {}

    def clock(owner: type, method: str) -> None:
        def timed(*arguments, inner=getattr(owner, method)):  # noqa: B008
            nested, started = seconds.get("depth", 0), time.process_time()
            seconds["depth"] = nested + 1
            result = inner(*arguments)
            seconds["depth"] = nested
            seconds[owner] = seconds.get(owner, 0) + (0 if nested else time.process_time() - started)
            return result

        setattr(owner, method, timed)

    for method in ("__init__", "updated", "examine"):
        clock(diagnostics.Diagnostics, method)
    clock(Learner, "update")
    tiny = {"model.width": 128, "model.feed_forward": 256, "model.heads": 4, "train.batch_tokens": 2000}
    tiny |= {"model.encoder.layers": 4, "model.decoder.layers": 4, "vocabulary.size": 8000}
    shapes = {"width 64, INT8": {}, "width 64, autograd": {"train.precision": "float32"}, "tiny, INT8": tiny}
    for name, settings in shapes.items():
        seconds.clear()
        bench.train(Case(None, settings), bench.folder / name)
        recording, updating = seconds[diagnostics.Diagnostics], seconds[Learner]
        print(f"{name}: {recording:.3f} s beside {updating:.1f} s, {recording / updating:.2%}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with train.L and dev.L for both languages")
    parser.add_argument("--languages", nargs=2, default=["en", "de"], metavar="L")
    parser.add_argument("--pieces", type=int, default=1000)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--cases", nargs="+", default=list(CASES), choices=CASES, metavar="NAME")
    parser.add_argument("--cost", action="store_true", help="measure what recording costs instead")
    arguments = parser.parse_args()
    logging.getLogger("tolka").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(arguments, Path(folder))
        diagnostics.logger.setLevel(logging.WARNING)
        diagnostics.logger.addHandler(bench)
        cost(bench) if arguments.cost else check(bench, arguments.cases)


if __name__ == "__main__":
    main()
