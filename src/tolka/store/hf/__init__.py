"""Hugging Face checkpoints. A family is a mapping of its config and a table of its tensors' names."""

from collections.abc import Callable
from typing import Any

from tolka.errors import TolkaError
from tolka.store.hf import t5
from tolka.store.locate import Files
from tolka.store.stored import StoredModel

_FAMILIES: dict[str, Callable[[dict[str, Any], Files], StoredModel]] = {"t5": t5.read}


def read_checkpoint(config: dict[str, Any], files: Files) -> StoredModel:
    family = config.get("model_type")
    if family is None:
        raise TolkaError("config.json is neither a tolka nor a Hugging Face model config")
    if str(family) not in _FAMILIES:
        raise TolkaError(f"models of type {family!r} are not supported; tolka reads {', '.join(_FAMILIES)}")
    return _FAMILIES[family](config, files)
