"""Does DeepNorm train at a depth where post-norm fails? Deep, narrow models on Multi30k, with the default settings."""

import argparse
import json
import tempfile
from pathlib import Path

import tolka

SETTINGS = {
    **{"model.width": 64, "model.feed_forward": 128, "model.heads": 2, "vocabulary.size": 1000},
    "train.batch_tokens": 600,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of tokenised Multi30k")
    parser.add_argument("--depths", type=int, nargs="+", default=[3, 32], help="layers in each stack")
    parser.add_argument("--residuals", nargs="+", default=["post", "deepnorm", "pre"])
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    corpora = [(arguments.data / f"{part}.en", arguments.data / f"{part}.de") for part in ("train", "dev")]
    print("| Layers | Residual | Dev cross-entropy | Dev BLEU |\n|---|---|---|---|")
    for layers in arguments.depths:
        for residual in arguments.residuals:
            settings = {"model.encoder.layers": layers, "model.decoder.layers": layers, "model.residual": residual}
            settings |= SETTINGS | {"train.validate_every": arguments.steps}
            settings |= dict(each.split("=") for each in arguments.set)
            with tempfile.TemporaryDirectory() as folder:
                tolka.train(*corpora, "en", "de", folder, steps=arguments.steps, settings=settings, threads=1)
                last = json.loads(Path(folder, "log.jsonl").read_text().splitlines()[-1])
            scores = f"{last['dev_cross_entropy']:.2f} | {last['dev_bleu']:.1f}"
            print(f"| {layers}+{layers} | {residual} | {scores} |", flush=True)


if __name__ == "__main__":
    main()
