"""Sentences a second at beam 4, from text to text, beside transformers' `generate` and CTranslate2.

The model has OPUS-MT's shape and random weights, so every translation is made 30 tokens long. Each peer gets sorted
batches of its best size, in float16.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

LENGTH, BEAM, LINES, SINGLE_LINES = 30, 4, 8192, 20


def made_up_lines() -> list[str]:
    random = np.random.default_rng(0)
    syllables = [first + vowel for first in "bdfgklmnprstvz" for vowel in "aeiou"]
    words = ["".join(random.choice(syllables, random.integers(1, 4))) for _ in range(20_000)]
    chances = 1 / np.arange(1, len(words) + 1)
    drawn = iter(random.choice(words, 100 * LINES, p=chances / chances.sum()))
    return [" ".join(next(drawn) for _ in range(round(count))) for count in random.gamma(3.2, 7.5, LINES).clip(2, 90)]


def speed(translate: Callable[[list[str]], object], lines: list[str], rounds: int = 2) -> float:
    """The first round warms up, and counts only if it is the quickest."""
    seconds = []
    for _ in range(rounds):
        started = time.perf_counter()
        translate(lines)
        seconds.append(time.perf_counter() - started)
    return len(lines) / min(seconds)


def one_by_one(translate: Callable[[list[str]], object], lines: list[str]) -> float:
    return speed(lambda each: [translate([line]) for line in each], lines[:SINGLE_LINES])


def run_tolka(folder: Path, lines: list[str]) -> list[float]:
    import tolka

    translator = tolka.Translator(folder / "model", device="cuda")

    def translate(texts: list[str]) -> object:
        return translator.translate(texts, raw=True, beam=BEAM, min_length=LENGTH - 1, max_length=LENGTH)

    return [speed(translate, lines, rounds=4), one_by_one(translate, lines)]


def run_transformers(folder: Path, lines: list[str]) -> list[float]:
    import torch
    from transformers import MarianMTModel, MarianTokenizer

    tokenizer = MarianTokenizer.from_pretrained(folder / "model")
    model = MarianMTModel.from_pretrained(folder / "model", dtype=torch.float16).cuda()

    def translate(texts: list[str], size: int = 1) -> object:
        ordered, found = sorted(texts, key=len), []
        for start in range(0, len(texts), size):
            inputs = tokenizer(ordered[start : start + size], padding=True, return_tensors="pt").to("cuda")
            tokens = model.generate(**inputs, num_beams=BEAM, min_new_tokens=LENGTH - 1, max_new_tokens=LENGTH)
            found += tokenizer.batch_decode(tokens.tolist(), skip_special_tokens=True)
        return found

    best = max(speed(lambda texts, size=size: translate(texts, size), lines[:2048]) for size in (256, 512, 1024))
    return [best, one_by_one(translate, lines[:8])]


def run_ctranslate2(folder: Path, lines: list[str]) -> list[float]:
    from peer import Peer

    options = {"beam_size": BEAM, "min_decoding_length": LENGTH - 1, "max_decoding_length": LENGTH}
    peers = [Peer(folder / "peer", "", workers, device="cuda") for workers in (1, 2)]
    best = max(
        speed(lambda texts, peer=peer, size=size: peer.translate(texts, max_batch_size=size, **options), lines[:4096])
        for peer in peers
        for size in (128, 512)
    )
    return [best, one_by_one(lambda texts: peers[0].translate(texts, **options), lines)]


SYSTEMS = {"tolka": run_tolka, "transformers": run_transformers, "CTranslate2": run_ctranslate2}


def make_models(folder: Path) -> None:
    import tolka

    (folder / "text").write_text("\n".join(made_up_lines()))
    subprocess.run(
        [sys.executable, Path(__file__).with_name("opus_shape.py"), folder / "text", folder / "model"], check=True
    )
    tolka.export(folder / "model", "ctranslate2", folder / "peer")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--systems", nargs="*", choices=SYSTEMS, default=list(SYSTEMS))
    parser.add_argument("--folder", type=Path, help="where the models are kept between runs")
    parser.add_argument("--inner", choices=SYSTEMS, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.inner:
        print(
            json.dumps(SYSTEMS[arguments.inner](arguments.folder, (arguments.folder / "text").read_text().split("\n")))
        )
        return
    with tempfile.TemporaryDirectory() as temporary:
        folder, ours = arguments.folder or Path(temporary), None
        folder.mkdir(exist_ok=True)
        if not (folder / "peer").exists():
            make_models(folder)
        print("| Sentences a second | In batches | tolka's lead | One a call | tolka's lead |\n|---|---|---|---|---|")
        for name in arguments.systems:  # Each in a process of its own, as their CUDA libraries may differ.
            run = subprocess.run(
                [sys.executable, __file__, "--folder", folder, "--inner", name], capture_output=True, text=True
            )
            if run.returncode:
                print(f"{name} does not run here: {run.stderr.strip()[-1500:]}")
                continue
            speeds = json.loads(run.stdout.splitlines()[-1])
            ours = ours or speeds
            cells = (f"{theirs:,.1f} | {mine / theirs:.1f}" for mine, theirs in zip(ours, speeds, strict=True))
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
