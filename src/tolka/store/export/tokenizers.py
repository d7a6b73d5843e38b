"""A model's tokenizers, as transformers loads them."""

import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from msgspec.structs import replace

from tolka.config.manifest import Language, Route
from tolka.errors import TolkaError
from tolka.store.export.hf import nearest_family, original_config, translation_tasks
from tolka.store.folder import write_json
from tolka.store.hf.vocabularies import read_vocabulary
from tolka.store.locate import TOKENIZER_FILES, read_optional_json
from tolka.store.stored import StoredModel
from tolka.text.json_tokenizer import JsonTokenizer
from tolka.text.sentencepiece_tokenizer import RenumberedTokenizer, SentencePieceTokenizer
from tolka.text.tokenizer import Tokenizer, pieces_of

_SETTINGS = "tokenizer_config.json"
_CLASSES = {"marian": "Marian", "t5": "T5", "bart": "Bart", "mbart": "MBart", "m2m_100": "M2M100"}


def write_tokenizer(model: StoredModel, folder: Path) -> None:
    if model.family != "tolka":
        _copy_files(model, folder)
    elif _is_marked_as_marian(model):
        _write_marian(model, folder)
    else:
        _write_inherited(model, folder)


def _copy_files(model: StoredModel, folder: Path) -> None:
    assert model.folder
    for path in {path for pattern in TOKENIZER_FILES for path in model.folder.glob(pattern)}:
        shutil.copyfile(path, folder / path.name)
    name = original_config(model).get("tokenizer_class") or f"{_CLASSES[model.family]}Tokenizer"
    write_json(folder / _SETTINGS, {"tokenizer_class": name, **read_optional_json(folder / _SETTINGS)})


def _is_marked_as_marian(model: StoredModel) -> bool:
    """Marian's tokenizer wraps SentencePiece, adds the end mark, and reads a target's `>>xx<<` from the text."""
    tokenizer = model.source_tokenizer
    return not isinstance(tokenizer, JsonTokenizer) and all(
        len(each.before) == 1 and tokenizer.piece(each.before[0]).startswith(">>")
        for each in _marks(model.manifest.routes)
    )


def _write_marian(model: StoredModel, folder: Path) -> None:
    for side, tokenizer in {"source": model.source_tokenizer, "target": model.target_tokenizer}.items():
        assert isinstance(tokenizer, SentencePieceTokenizer | RenumberedTokenizer)
        (folder / f"{side}.spm").write_bytes(tokenizer.serialized)
    source_ids, target_ids = _ids(model.source_tokenizer), _ids(model.target_tokenizer)
    write_json(folder / "vocab.json", source_ids)
    settings = {"tokenizer_class": "MarianTokenizer", **_limits(model)}
    settings["bos_token"] = "</s>"  # CTranslate2's converter needs a start mark.
    if target_ids != source_ids:
        write_json(folder / "target_vocab.json", target_ids)
        settings["separate_vocabs"] = True
    for side in ("source", "target"):
        if codes := [each.code for route in model.manifest.routes for each in getattr(route, f"{side}s")]:
            settings[f"{side}_lang"] = "+".join(dict.fromkeys(codes))
    write_json(folder / _SETTINGS, settings)


def _write_inherited(model: StoredModel, folder: Path) -> None:
    """A fine-tuned model's tokenizer, in the files of the family that it came from."""
    tokenizer, routes = model.source_tokenizer, model.manifest.routes
    family, _ = nearest_family(model)
    name, settings = _CLASSES[family], _limits(model)
    if family == "mbart" and any(each.forced for each in _marks(routes)):
        name = "MBart50"
    if isinstance(tokenizer, JsonTokenizer):
        (folder / "tokenizer.json").write_bytes(tokenizer.description)
        name = "Nllb" if family == "m2m_100" else name
    elif isinstance(tokenizer, SentencePieceTokenizer):
        (folder / "spiece.model").write_bytes(tokenizer.serialized)
        settings["extra_ids"] = 0  # Their ids may be those of new pieces.
    elif isinstance(tokenizer, RenumberedTokenizer):
        (folder / "sentencepiece.bpe.model").write_bytes(tokenizer.serialized)
        if family == "m2m_100":
            ids = {piece: token for piece, token in tokenizer.ids.items() if piece not in tokenizer.language_marks}
            write_json(folder / "vocab.json", ids)
    write_json(folder / _SETTINGS, {"tokenizer_class": f"{name}Tokenizer", **settings})
    # Some families fix their languages, and number the marks from the last piece, so nothing can follow those.
    read = read_vocabulary({"model_type": family, "task_specific_params": translation_tasks(model)}, folder)
    if _ids(read.source) != _ids(tokenizer) or not _marks(routes) <= _marks(read.routes):
        raise TolkaError(f"transformers' {name}Tokenizer has no place for the pieces or languages that training added")


def _limits(model: StoredModel) -> dict[str, object]:
    return {"model_max_length": model.manifest.model.max_length, "clean_up_tokenization_spaces": False}


def _ids(tokenizer: Tokenizer) -> Mapping[str, int]:
    if isinstance(tokenizer, RenumberedTokenizer):
        return tokenizer.ids
    return {piece: token for token, piece in enumerate(pieces_of(tokenizer))}


def _marks(routes: Iterable[Route]) -> set[Language]:
    """The ways in which the model is told of a language, without the codes."""
    return {replace(each, code="") for route in routes for each in (*route.sources, *route.targets)} - {Language("")}
