"""Token pairs on disk: for each side, a flat file of ids and one of offsets."""

import hashlib
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from tolka.config.model import ModelConfig
from tolka.data.pairs import Sequences, TokenPairs
from tolka.files import atomic_write

_SIDES = ("source", "target")


def write_pairs(folder: Path, blocks: Iterable[TokenPairs], model: ModelConfig) -> str:
    """Holds only one block at a time. Returns a checksum of all that was written."""
    checksum, written = hashlib.sha256(), dict.fromkeys(_SIDES, 0)
    with ExitStack() as stack:
        names = [f"{side}.{kind}" for side in _SIDES for kind in ("tokens", "offsets")]
        streams = {name: stack.enter_context(atomic_write(folder / name)) for name in names}

        def write(name: str, values: np.ndarray) -> None:
            streams[name].write(values.data)
            checksum.update(values.data)

        for side in _SIDES:
            write(f"{side}.offsets", np.zeros(1, np.int64))
        for block in blocks:
            for side, sequences in zip(_SIDES, (block.source, block.target), strict=True):
                write(f"{side}.tokens", sequences.tokens.astype(_token_type(model)))
                write(f"{side}.offsets", sequences.offsets[1:] + written[side])
                written[side] += len(sequences.tokens)
    return checksum.hexdigest()


def map_pairs(folder: Path, model: ModelConfig) -> TokenPairs:
    """The system reads what a batch needs, and may drop it from memory again."""

    def mapped(name: str, dtype: np.dtype) -> np.ndarray:
        return np.asarray(np.memmap(folder / name, dtype, "r"))  # A plain array is quicker to index.

    types = {"tokens": _token_type(model), "offsets": np.dtype(np.int64)}
    source, target = (Sequences(*(mapped(f"{side}.{kind}", types[kind]) for kind in types)) for side in _SIDES)
    if len(source.offsets) != len(target.offsets) or any(len(s.tokens) != s.offsets[-1] for s in (source, target)):
        raise ValueError("a file is cut short")
    return TokenPairs(source, target)


def _token_type(model: ModelConfig) -> np.dtype:
    return np.min_scalar_type(max(model.vocabulary_size, model.source_vocabulary_size or 0) - 1)
