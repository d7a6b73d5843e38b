"""Does DeepNorm train at a depth where post-norm fails? Deep, narrow models on Multi30k."""

import argparse
import json
import tempfile
from pathlib import Path

import tolka

SETTINGS = {
    **{"model.width": 64, "model.feed_forward": 128, "model.heads": 2, "vocabulary.size": 1000},
    "train.batch_tokens": 600,
    "train.precision": "bfloat16",
}
RULES = {
    "post-norm, started like the others": {"model.residual": "post", "model.init_scale": 1, "train.warmup_share": 0.1},
    "post-norm": {"model.residual": "post"},
    "DeepNorm": {"model.residual": "deepnorm"},
    "pre-norm": {"model.residual": "pre"},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of tokenised Multi30k")
    parser.add_argument("--depths", type=int, nargs="+", default=[12, 24], help="layers in each stack")
    parser.add_argument("--steps", type=int, default=300)
    arguments = parser.parse_args()
    corpora = [(arguments.data / f"{part}.en", arguments.data / f"{part}.de") for part in ("train", "dev")]
    print(f"| Dev loss / BLEU | {' | '.join(f'{each}+{each}' for each in arguments.depths)} |")
    print("|---" * (len(arguments.depths) + 1) + "|")
    for name, rule in RULES.items():
        cells = []
        for layers in arguments.depths:
            settings = SETTINGS | rule | {"model.encoder.layers": layers, "model.decoder.layers": layers}
            settings["train.validate_every"] = arguments.steps
            with tempfile.TemporaryDirectory() as folder:
                tolka.train(*corpora, "en", "de", folder, steps=arguments.steps, settings=settings, threads=1)
                last = json.loads(Path(folder, "log.jsonl").read_text().splitlines()[-1])
            cells.append(f"{last['dev_cross_entropy']:.2f} / {last['dev_bleu']:.1f}")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
