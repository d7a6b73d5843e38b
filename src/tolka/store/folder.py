"""tolka's own model folder: a versioned JSON config, safetensors weights and the tokenizers' files."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import safetensors.numpy

from tolka.backends.cpu.quantisation import Quantised
from tolka.config.manifest import Manifest
from tolka.errors import TolkaError
from tolka.files import write_atomically
from tolka.model.assembly import assemble
from tolka.store.int8 import Int8Weights, int8_tensors
from tolka.store.locate import required
from tolka.store.stored import StoredModel
from tolka.store.tensors import FileWeights, TensorFiles, in_row_order
from tolka.text.sentencepiece_tokenizer import RenumberedTokenizer, SentencePieceTokenizer
from tolka.text.tokenizer import Tokenizer

FORMAT_VERSION = 3  # A model is written in the lowest format that can hold it.
_INT8_FORMAT = 3
VERSION_KEY = "tolka_format"
CONFIG, WEIGHTS, VOCABULARY = "config.json", "model.safetensors", "sentencepiece.model"

# The files of the target's tokenizer. The source's, if it is another, have `.source` for the `{}`.
_PIECES, _IDS, _DESCRIPTION = _TOKENIZER_FILES = "sentencepiece{}.model", "token_ids{}.json", "tokenizer{}.json"
_SOURCE = ".source"
MODEL_FILES = (CONFIG, WEIGHTS, *(name.format(side) for name in _TOKENIZER_FILES for side in ("", _SOURCE)))

_CHECKSUM_KEY = "vocabulary_sha256"  # Another model's vocabulary would load, and give nonsense. From format 2, by file.


class _Numbering(msgspec.Struct):
    ids: dict[str, int]
    language_marks: tuple[str, ...]


def write_folder(folder: Path, model: StoredModel, rounded: Mapping[str, Quantised] | None = None) -> None:
    """Each file is replaced atomically, and the config comes last: a folder that has one is whole.

    The `rounded` matrices take the places of the model's own.
    """
    folder.mkdir(parents=True, exist_ok=True)
    source, target = _tokenizer_files(model.source_tokenizer), _tokenizer_files(model.target_tokenizer)
    sides = {"": target} if source == target else {"": target, _SOURCE: source}
    files = {name.format(side): content for side in sides for name, content in sides[side].items()}
    checksums = {name: _checksum(content) for name, content in files.items()}
    version = _INT8_FORMAT if rounded else 1 if list(files) == [VOCABULARY] else 2
    header = {VERSION_KEY: version, _CHECKSUM_KEY: checksums[VOCABULARY] if version == 1 else checksums}
    tensors = int8_tensors(rounded, model.transformer.parameters()) if rounded else {}
    tensors |= {name: model.weights[name] for name in model.weights if name not in tensors}
    for name, content in files.items():
        write_atomically(folder / name, content)
    write_atomically(folder / WEIGHTS, safetensors.numpy.save(in_row_order(tensors)))
    write_json(folder / CONFIG, {**header, **msgspec.to_builtins(model.manifest)})


def write_json(path: Path, content: object) -> None:
    write_atomically(path, msgspec.json.format(msgspec.json.encode(content)) + b"\n")


def read_folder(config: dict[str, Any], folder: Path) -> StoredModel:
    if config[VERSION_KEY] not in range(1, FORMAT_VERSION + 1):
        raise TolkaError(
            f"it is in format {config[VERSION_KEY]!r}, but this tolka reads up to {FORMAT_VERSION}; upgrade tolka"
        )
    fields = {key: value for key, value in config.items() if key not in (VERSION_KEY, _CHECKSUM_KEY)}
    manifest, stated = msgspec.convert(fields, Manifest), config.get(_CHECKSUM_KEY)
    checksums = {VOCABULARY: stated} if config[VERSION_KEY] == 1 else msgspec.convert(stated, dict[str, Any])
    contents = {name: required(folder, name).read_bytes() for name in MODEL_FILES if name in checksums}
    for name, content in contents.items():
        if _checksum(content) != checksums[name]:
            raise TolkaError(f"{name} is damaged, or belongs to another model: its checksum differs")
    if (target := _read_tokenizer(contents, "")) is None:
        raise TolkaError(f"{CONFIG} names no vocabulary")
    source = _read_tokenizer(contents, _SOURCE) or target
    parameters, files = assemble(manifest.model).parameters(), TensorFiles([required(folder, WEIGHTS)])
    weights = (
        Int8Weights(files, parameters)
        if config[VERSION_KEY] == _INT8_FORMAT
        else FileWeights(files, {parameter: [parameter.name] for parameter in parameters})
    )
    return StoredModel(manifest, source, target, weights, folder=folder, identity=files.identity)


def _tokenizer_files(tokenizer: Tokenizer) -> dict[str, bytes]:
    if isinstance(tokenizer, SentencePieceTokenizer):
        return {_PIECES: tokenizer.serialized}
    if isinstance(tokenizer, RenumberedTokenizer):
        numbering = _Numbering(dict(tokenizer.ids), tokenizer.language_marks)
        return {_PIECES: tokenizer.serialized, _IDS: msgspec.json.encode(numbering)}
    from tolka.text.json_tokenizer import JsonTokenizer

    assert isinstance(tokenizer, JsonTokenizer)
    return {_DESCRIPTION: tokenizer.description}


def _read_tokenizer(contents: dict[str, bytes], side: str) -> Tokenizer | None:
    pieces, ids, description = (contents.get(name.format(side)) for name in _TOKENIZER_FILES)
    if description:
        from tolka.text.json_tokenizer import JsonTokenizer

        return JsonTokenizer(description)
    if pieces and ids:
        numbering = msgspec.json.decode(ids, type=_Numbering)
        return RenumberedTokenizer(pieces, numbering.ids, numbering.language_marks)
    return SentencePieceTokenizer(pieces) if pieces else None


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
