"""Writing a model in other tools' formats."""

from pathlib import Path

from tolka.errors import require_choice
from tolka.files import PathLike, new_folder
from tolka.store.export.ctranslate2 import write_ctranslate2
from tolka.store.export.hf import write_hf
from tolka.store.export.tokenizers import write_tokenizer
from tolka.store.load import load_model

_WRITERS = {"hf": write_hf, "ctranslate2": write_ctranslate2}


def export(model: PathLike, format: str, output: PathLike) -> None:
    """Write `model` in float32 to a new folder, with its tokenizer as transformers loads it.

    `format` is `hf` or `ctranslate2`. A model that the format cannot express is refused, naming the setting.
    """
    require_choice("format", format, _WRITERS)
    with new_folder(Path(output)) as folder:
        stored = load_model(model)
        _WRITERS[format](stored, folder)
        write_tokenizer(stored, folder)
