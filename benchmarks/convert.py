"""The model that CTranslate2 runs: the same weights, through its own converter, stored in INT8."""

import argparse
import shutil
import tempfile
from pathlib import Path

import tolka


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-m", "--model", default="google-t5/t5-small")
    parser.add_argument("--to", dest="target", help="target language, if the model has several")
    parser.add_argument("--peer-prefix", default="", help="the task prefix, which CTranslate2 leaves to its caller")
    parser.add_argument("--peer-folder", type=Path, required=True, help="for the converted model; reused if it exists")


def convert_for_peer(model: str, folder: Path) -> None:
    if folder.exists():
        return
    from ctranslate2.converters import TransformersConverter

    facts = tolka.info(model)
    with tempfile.TemporaryDirectory() as scratch:
        checkpoint = Path(facts.folder)
        if facts.family == "tolka":
            checkpoint = Path(scratch, "hf")
            tolka.export(model, "hf", checkpoint)
        TransformersConverter(str(checkpoint)).convert(str(folder), quantization="int8")
        for name in ("spiece.model", "source.spm", "tokenizer.json"):
            if (checkpoint / name).exists():
                shutil.copy(checkpoint / name, folder)
