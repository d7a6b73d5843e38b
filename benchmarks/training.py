"""Target tokens a second and peak memory of tolka and Eole in training, on one shape and corpus. Linux only.

Eole first tries its precisions and batch sizes briefly, and runs with the fastest. It is handed text that is already
cut into pieces. Neither system's start-up, first steps or validation count towards its speed.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import sentencepiece

from tolka.hardware import resolve_threads
from tolka.text.lines import read_lines

# tolka's steps, and its settings beyond the preset. A batch of the paper's size would make too few steps to time.
RUNS = {"tiny": (200, []), "base": (12, ["train.batch_tokens=4000"])}
EOLE_PRECISIONS = {
    "float32": {"compute_dtype": "fp32"},
    "mixed bfloat16": {"compute_dtype": "bf16", "use_amp": True},
    "pure bfloat16": {"compute_dtype": "bf16", "use_amp": False},
}
EOLE_BATCHES = (1024, 2048, 4096)
EOLE_STEP = re.compile(r"Step .* bsz: *\d+/ *(?P<tokens>\d+)/")  # Its log line, with the real target tokens.


class Result(NamedTuple):
    speed: float
    megabytes: float


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, nargs=2, help="source and target")
    parser.add_argument(
        "--eole-python", type=Path, required=True, help="of an environment with eole==0.6.4 and aiohttp"
    )
    parser.add_argument("--presets", nargs="+", choices=RUNS, default=list(RUNS))
    parser.add_argument("--vocabulary", type=int, default=8000)
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="more settings for tolka")
    parser.add_argument("--steps", type=int, help="tolka's, of which the first quarter is not timed")
    parser.add_argument("--trial-seconds", type=float, default=3, help="for each setting that Eole tries")
    parser.add_argument("--seconds", type=float, default=20, help="for Eole's timed run")
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    arguments.threads = resolve_threads(arguments.threads)
    return arguments


def finish(process: subprocess.Popen[str]) -> float:
    """Waits, and returns the peak memory in megabytes."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    return usage.ru_maxrss * 1024 / 1e6


def run_tolka(arguments: argparse.Namespace, preset: str, folder: Path) -> Result:
    dev = [folder / "dev.source", folder / "dev.target"]
    for path, side in zip(dev, arguments.corpus, strict=True):
        path.write_text("".join(f"{line}\n" for line in islice(read_lines(side), 8)), "utf-8")
    steps, settings = arguments.steps or RUNS[preset][0], RUNS[preset][1]
    settings = [*settings, f"vocabulary.size={arguments.vocabulary}", f"train.validate_every={max(1, steps // 4)}"]
    settings += ["train.dropout_ramp_epochs=0", "train.average_last=1", *arguments.set]
    command = [sys.executable, "-m", "tolka", "train", "--train", *arguments.corpus, "--dev", *dev]
    command += ["--from", "en", "--to", "de", "-o", folder / "tolka", "--preset", preset, "--steps", steps]
    command += ["--threads", arguments.threads, "--set", *settings]
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, text=True)
    megabytes = finish(process)
    if process.returncode:
        sys.exit("tolka failed")
    log = [json.loads(line) for line in read_lines(folder / "tolka/log.jsonl")]
    stretches = [(now["step"] - before["step"], now["tokens_per_second"]) for before, now in pairwise(log)]
    return Result(sum(steps for steps, _ in stretches) / sum(steps / speed for steps, speed in stretches), megabytes)


def eole_config(corpus: list[Path], folder: Path) -> dict[str, Any]:
    """Mirrors the run that tolka has just made. Eole's decoder is always pre-norm, which costs the same."""
    pieces = sentencepiece.SentencePieceProcessor(model_file=str(folder / "tolka/sentencepiece.model"))
    (folder / "pieces").write_text("".join(f"{pieces.id_to_piece(each)}\n" for each in range(len(pieces))), "utf-8")
    paths = {"path_src": folder / "train.source", "path_tgt": folder / "train.target"}
    for path, side in zip(paths.values(), corpus, strict=True):
        lines = pieces.encode(list(read_lines(side)), out_type=str)
        path.write_text("".join(" ".join(line) + "\n" for line in lines), "utf-8")
    settings = json.loads((folder / "tolka/training.json").read_text())["settings"]
    model, train = settings["model"], settings["train"]
    return {
        **{"src_vocab": folder / "pieces", "share_vocab": True, "src_vocab_size": len(pieces)},
        **{"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>", "unk_token": "<unk>"},
        **{"data": {"corpus": paths}, "skip_empty_level": "silent", "report_every": 1, "seed": 1},
        "model": {
            **{"architecture": "transformer", "hidden_size": model["width"], "heads": model["heads"]},
            **{stack: {"layers": model[stack]["layers"]} for stack in ("encoder", "decoder")},
            **dict.fromkeys(["add_qkvbias", "add_ffnbias", "add_final_linear_bias"], model["bias"]),
            **{"share_embeddings": True, "share_decoder_embeddings": True, "generator_bias": False},
            "transformer_ff": model["feed_forward"],
            "embeddings": {"word_vec_size": model["width"], "position_encoding_type": "SinusoidalInterleaved"},
        },
        "training": {
            **{"model_path": folder / "eole", "num_workers": 0, "bucket_size": 16384, "log_attention_entropy": False},
            **{"batch_type": "tokens", "normalization": "tokens", "param_init_method": "xavier_uniform"},
            **{"optim": "adam", "decay_method": "noam", "max_grad_norm": train["clip_norm"] or 0},
            **{"dropout": [train["dropout"]], "attention_dropout": [train["attention_dropout"]]},
            "label_smoothing": train["label_smoothing"],
        },
    }


def run_eole(arguments: argparse.Namespace, config: dict[str, Any], seconds: float, folder: Path) -> Result:
    """Trains for `seconds` after its first step. Of the further steps, the first quarter is not timed either."""
    (folder / "eole.yaml").write_text(json.dumps(config, default=str))
    command = [arguments.eole_python.with_name("eole"), "train", "-config", folder / "eole.yaml"]
    environment = os.environ | {"OMP_NUM_THREADS": str(arguments.threads), "CUDA_VISIBLE_DEVICES": ""}
    process = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    output, steps = [], []
    try:
        for line in process.stdout:
            output.append(line)
            if found := EOLE_STEP.search(line):
                steps.append((time.monotonic(), int(found["tokens"])))
                if steps[-1][0] - steps[0][0] >= seconds:
                    break
        else:
            sys.exit("Eole failed:\n" + "".join(output[-20:]))
    finally:
        process.kill()
    (started, _), *timed = steps[(len(steps) - 1) // 4 :]
    return Result(sum(tokens for _, tokens in timed) / (timed[-1][0] - started), finish(process))


def best_eole(arguments: argparse.Namespace, folder: Path) -> tuple[str, Result]:
    base, speeds = eole_config(arguments.corpus, folder), {}

    def run(precision: str, batch: int, seconds: float) -> Result:
        training = base["training"] | EOLE_PRECISIONS[precision] | {"batch_size": batch}
        return run_eole(arguments, base | {"training": training}, seconds, folder)

    def fastest(trials: list[tuple[str, int]]) -> tuple[str, int]:
        for trial in trials:
            speeds[trial] = run(*trial, arguments.trial_seconds).speed
            print(f"Eole tries {trial[0]}, batches of {trial[1]}: {speeds[trial]:.0f} tokens/s", file=sys.stderr)
        return max(speeds, key=speeds.get)

    precision, _ = fastest([(precision, EOLE_BATCHES[0]) for precision in EOLE_PRECISIONS])
    precision, batch = fastest([(precision, batch) for batch in EOLE_BATCHES[1:]])
    return f"Eole, {precision}, {batch}", run(precision, batch, arguments.seconds)


def main() -> None:
    arguments, rows = parse_arguments(), []
    for preset in arguments.presets:
        with tempfile.TemporaryDirectory() as scratch:
            ours = run_tolka(arguments, preset, Path(scratch))
            peer, theirs = best_eole(arguments, Path(scratch))
        for name, (speed, megabytes) in {peer: theirs, "tolka": ours}.items():
            rows.append(f"{preset:6}{name:28}{speed:10.0f}{speed / theirs.speed:7.2f}x{megabytes:9.0f}")
    print(f"{'':34}{'tokens/s':>10}{'ratio':>8}{'peak MB':>9}", *rows, sep="\n")


if __name__ == "__main__":
    main()
