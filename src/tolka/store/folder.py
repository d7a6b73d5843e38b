"""tolka's own model folder: a versioned JSON config, safetensors weights and a SentencePiece vocabulary."""

import hashlib
from pathlib import Path
from typing import Any

import msgspec
import safetensors.numpy

from tolka.config.manifest import Manifest
from tolka.errors import TolkaError
from tolka.files import write_atomically
from tolka.model.assembly import assemble
from tolka.store.locate import required
from tolka.store.stored import StoredModel
from tolka.store.tensors import FileWeights, TensorFiles
from tolka.text.sentencepiece_tokenizer import SentencePieceTokenizer

FORMAT_VERSION = 1
VERSION_KEY = "tolka_format"
CONFIG, WEIGHTS, VOCABULARY = "config.json", "model.safetensors", "sentencepiece.model"

_CHECKSUM_KEY = "vocabulary_sha256"  # Another model's vocabulary would load, and give nonsense.


def write_folder(folder: Path, model: StoredModel) -> None:
    """Each file is replaced atomically, and the config comes last: a folder that has one is whole."""
    folder.mkdir(parents=True, exist_ok=True)
    assert isinstance(model.target_tokenizer, SentencePieceTokenizer)
    vocabulary = model.target_tokenizer.serialized
    config = {VERSION_KEY: FORMAT_VERSION, _CHECKSUM_KEY: _checksum(vocabulary), **msgspec.to_builtins(model.manifest)}
    write_atomically(folder / VOCABULARY, vocabulary)
    write_atomically(folder / WEIGHTS, safetensors.numpy.save(dict(model.weights)))
    write_json(folder / CONFIG, config)


def write_json(path: Path, content: object) -> None:
    write_atomically(path, msgspec.json.format(msgspec.json.encode(content)) + b"\n")


def read_folder(config: dict[str, Any], folder: Path) -> StoredModel:
    if config[VERSION_KEY] != FORMAT_VERSION:
        raise TolkaError(
            f"it is in format {config[VERSION_KEY]!r}, but this tolka reads format {FORMAT_VERSION}; upgrade tolka"
        )
    fields = {key: value for key, value in config.items() if key not in (VERSION_KEY, _CHECKSUM_KEY)}
    manifest = msgspec.convert(fields, Manifest)
    vocabulary = required(folder, VOCABULARY).read_bytes()
    if _checksum(vocabulary) != config.get(_CHECKSUM_KEY):
        raise TolkaError(f"{VOCABULARY} is damaged, or belongs to another model: its checksum differs")
    sources = {parameter: [parameter.name] for parameter in assemble(manifest.model).parameters()}
    tokenizer, files = SentencePieceTokenizer(vocabulary), TensorFiles([required(folder, WEIGHTS)])
    return StoredModel(
        manifest, tokenizer, tokenizer, FileWeights(files, sources), folder=folder, identity=files.identity
    )


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
