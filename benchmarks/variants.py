"""Train each variant on Multi30k for the same number of updates, and write a table and a plot. Needs matplotlib.

Runs that the folder already holds are not repeated. Speeds are taken at the end, one variant at a time on one thread.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import tolka

SHARED = {"model.encoder.layers": 3, "model.decoder.layers": 3, "vocabulary.size": 4000, "train.batch_tokens": 1200}
# Captions have about 15 pieces, so windows, chunks and segments are small enough to hide something.
VARIANTS = {
    "baseline": {},
    "post-norm": {"residual": "post"},
    "batch norm": {"norm": "batch"},
    "local branch": {"decoder.local_window": 3},
    "DeepNorm": {"residual": "deepnorm"},
    "RMSNorm": {"norm": "rms"},
    **{f"positions: {name}": {"positions": name} for name in ("learned", "t5", "xl", "rope", "alibi", "none")},
    "encoder: additive": {"encoder.attention": "additive"},
    "encoder: window": {"encoder.attention": "window", "encoder.window": 3},
    "encoder: lsh": {"encoder.attention": "lsh", "lsh_chunk": 4, "lsh_buckets": 4},
    "encoder: linear": {"encoder.attention": "linear"},
    "decoder: additive": {"decoder.attention": "additive"},
    "decoder: window": {"decoder.attention": "window", "decoder.window": 3},
    "decoder: linear": {"decoder.attention": "linear"},
    "reversible, chunked": {"reversible": True, "feed_forward_chunk": 1024},
    "shared layers": {"encoder.groups": 1, "decoder.groups": 1},
    "factorised embedding": {"embedding_width": 64},
    "segment memory": {"encoder.segment": 8, "decoder.segment": 8},
    "heads of width 16": {"head_width": 16},
    "no attention scaling": {"scale_attention": False},
    "GELU": {"activation": "gelu"},
    "SwiGLU": {"activation": "swiglu"},
    "one key-value head": {"key_value_heads": 1},
    "5+1 layers": {"encoder.layers": 5, "decoder.layers": 1},
    "initialisation x 0.5": {"init_scale": 0.5},
}
REPEATED = ("baseline", "batch norm", "local branch")  # With every seed: the spread, and the claims about these two.
TIMED_UPDATES, TIMED_SENTENCES = 10, 200


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of tokenised Multi30k")
    parser.add_argument("folder", type=Path, help="for the models, variants.md and variants.svg")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--precision", default="bfloat16", help="the same for all: INT8 training covers only a few")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="trainings side by side, a thread each")
    parser.add_argument("--only", nargs="+", choices=VARIANTS, default=VARIANTS, metavar="VARIANT")
    parser.add_argument("--no-report", action="store_true", help="only train")
    return parser.parse_args()


def pair(arguments: argparse.Namespace, part: str) -> tuple[Path, Path]:
    return arguments.data / f"{part}.en", arguments.data / f"{part}.de"


def run_folder(arguments: argparse.Namespace, name: str, seed: int) -> Path:
    return arguments.folder / "-".join([*"".join(c if c.isalnum() else " " for c in name).split(), str(seed)])


def train(arguments: argparse.Namespace, name: str, seed: int) -> None:
    settings = SHARED | {f"model.{key}": value for key, value in VARIANTS[name].items()}
    settings |= {"train.precision": arguments.precision, "train.validate_every": arguments.steps // 2}
    corpora, folder = (pair(arguments, "train"), pair(arguments, "dev")), run_folder(arguments, name, seed)
    options = {"preset": "tiny", "steps": arguments.steps, "seed": seed, "threads": 1, "resume": folder.exists()}
    result = tolka.train(*corpora, "en", "de", folder, settings=settings, **options)
    print(f"{name}, seed {seed}: dev BLEU {result.dev_bleu:.2f} after {result.seconds:.0f} s", flush=True)


def test_bleu(arguments: argparse.Namespace, folder: Path) -> float:
    if not (saved := folder.with_suffix(".bleu")).exists():
        test = pair(arguments, "test2016")
        saved.write_text(
            str(tolka.evaluate(tolka.Translator(folder, threads=1), test, split=False, tokenize="none").bleu)
        )
    return float(saved.read_text())


def speeds(arguments: argparse.Namespace, folder: Path) -> tuple[float, float]:
    """Target tokens a second in training, and sentences a second at beam 4."""
    import msgspec
    import torch

    from tolka.config.training import Settings
    from tolka.data.encoding import PairEncoder
    from tolka.store.load import load_model
    from tolka.training.learner import Learner

    torch.set_num_threads(1)
    sources, targets = (path.read_text("utf-8").splitlines() for path in pair(arguments, "test2016"))
    model, settings = load_model(folder), json.loads((folder / "training.json").read_text())["settings"]
    learner = Learner(model, msgspec.convert(settings, Settings))
    batch = PairEncoder(model, [("en", "de")], 1).encode(list(zip(sources[:75], targets, strict=False)))
    translator = tolka.Translator(folder, threads=1)

    def seconds(work, times):
        work()
        return min(timed(work) for _ in range(times))

    update = seconds(lambda: learner.update(batch, 1e-4, 0.1, lambda: False), TIMED_UPDATES)
    decode = seconds(lambda: translator.translate(sources[:TIMED_SENTENCES], split=False), 2)
    return len(batch.target.tokens) / update, TIMED_SENTENCES / decode


def timed(work) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def report(arguments: argparse.Namespace, runs: dict[str, list[Path]]) -> None:
    bleu = {name: [test_bleu(arguments, folder) for folder in folders] for name, folders in runs.items()}
    rows = ["| Variant | BLEU | Parameters | Training tokens/s | Sentences/s | Engine |", "|---" * 6 + "|"]
    for name, (first, *others) in runs.items():
        facts, (training, decoding) = tolka.info(first), speeds(arguments, first)
        seeds = f" ({', '.join(f'{each:.1f}' for each in bleu[name])})" if others else ""
        cells = f"{statistics.fmean(bleu[name]):.1f}{seeds}", f"{facts.parameters / 1e6:.2f}M"
        cells += f"{round(training, -2):,.0f}", f"{round(decoding, -1):,.0f}", facts.engine.split(",")[0]
        rows.append(f"| {name} | {' | '.join(cells)} |")
    (arguments.folder / "variants.md").write_text("\n".join(rows) + "\n")
    print(*rows, sep="\n")
    plot(bleu, arguments.folder / "variants.svg", arguments.steps)


def plot(bleu: dict[str, list[float]], path: Path, steps: int) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 1 + 0.22 * len(bleu)), layout="constrained")
    axes = figure.subplots()
    for name in sorted(bleu, key=lambda name: statistics.fmean(bleu[name])):
        axes.plot(bleu[name], [name] * len(bleu[name]), "o", color="black" if name == "baseline" else "tab:blue")
    if "baseline" in bleu:
        axes.axvspan(min(bleu["baseline"]), max(bleu["baseline"]), color="0.85", zorder=0)
    axes.set_xlabel(f"BLEU on test2016 after {steps:,} updates (grey: the baseline's seeds)")
    axes.grid(axis="y", color="0.92")
    axes.margins(y=0.02)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def main() -> None:
    arguments = parse_arguments()
    seeds = {name: range(1, 1 + (arguments.seeds if name in REPEATED else 1)) for name in arguments.only}
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        jobs = sorted(((name, seed) for name in seeds for seed in seeds[name]), key=lambda job: job[1])
        for future in [pool.submit(train, arguments, *job) for job in jobs]:
            future.result()
    if not arguments.no_report:
        report(arguments, {name: [run_folder(arguments, name, seed) for seed in seeds[name]] for name in seeds})


if __name__ == "__main__":
    main()
