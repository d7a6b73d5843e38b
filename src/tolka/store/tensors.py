"""Reading weights strictly, and one at a time so that a model is never in memory twice."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open

from tolka.cache import file_identity
from tolka.errors import TolkaError
from tolka.model.parts import Floats, Parameter

_FORMATS = {"F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16"}


def in_row_order(tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """safetensors writes an array's memory as it lies, whatever its strides."""
    return {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}


class _Place(NamedTuple):
    path: Path
    file: Any
    key: str


class TensorFiles:
    """One safetensors file, or the shards of one."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.identity = file_identity(paths)
        self.stored_bytes = sum(path.stat().st_size for path in paths)
        self._places: dict[str, _Place] = {}
        for path in paths:
            try:
                file = safe_open(path, framework="numpy", backend="pread")
            except SafetensorError as error:
                raise TolkaError(f"{path.name} is damaged or cut short ({error})") from error
            self._places |= {key: _Place(path, file, key) for key in file.keys()}  # noqa: SIM118  (it is no dict)
        self.names = self._places.keys()

    def add_prefix(self, prefix: str) -> None:
        self._places = {prefix + name: place for name, place in self._places.items()}
        self.names = self._places.keys()

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(self._slice(name).get_shape())

    def kind(self, name: str) -> str:
        """As safetensors names it."""
        return str(self._slice(name).get_dtype())

    def format(self, name: str) -> str:
        if (stored := self.kind(name)) not in _FORMATS:
            path = self._places[name].path
            raise TolkaError(f"tensor {name} in {path} is {stored}, but tolka reads only floats of 16 bits or more")
        return _FORMATS[stored]

    def raw(self, name: str) -> np.ndarray:
        _, file, key = self._places[name]
        return np.asarray(file.get_tensor(key))

    def read(self, name: str) -> Floats:
        self._prepare(name)
        tensor: Floats = self.raw(name).astype(np.float32, copy=False)
        if not np.isfinite(tensor).all():
            raise TolkaError(f"tensor {name} in {self._places[name].path} is damaged: it holds NaN or infinity")
        return tensor

    def same(self, one: str, other: str) -> bool:
        if one == other or self.shape(one) != self.shape(other):
            return one == other
        self._prepare(one)
        self._prepare(other)
        first_rows = (self._slice(name)[:2] for name in (one, other))
        return np.array_equal(*first_rows) and np.array_equal(self.read(one), self.read(other))

    def _prepare(self, name: str) -> None:
        if self.format(name) == "bfloat16":
            import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16, which takes half a second)

    def _slice(self, name: str) -> Any:
        _, file, key = self._places[name]
        return file.get_slice(key)


class FileWeights(Mapping[str, Floats]):
    """A model's parameters, each the stack of its `sources` in the files. Every tensor must be used or `ignored`."""

    def __init__(
        self, files: TensorFiles, sources: Mapping[Parameter, Sequence[str]], ignored: Collection[str] = ()
    ) -> None:
        self._files, self.stored_bytes = files, files.stored_bytes
        self._sources = {parameter.name: (parameter.shape, names) for parameter, names in sources.items()}
        expected = {
            name: (parameter.shape[0] // len(names), *parameter.shape[1:])
            for parameter, names in sources.items()
            for name in names
        }
        if missing := sorted(expected.keys() - files.names):
            raise TolkaError(f"its weights lack tensor {missing[0]} ({len(missing)} missing in all)")
        if unused := sorted(set(files.names).difference(expected, ignored)):
            raise TolkaError(f"its weights have tensor {unused[0]}, which the config has no place for")
        for name, shape in expected.items():
            if files.shape(name) not in (shape, (1, *shape)):  # Hugging Face keeps an output bias as one row.
                raise TolkaError(f"tensor {name} has shape {files.shape(name)}, but the config implies {shape}")
        self.formats = sorted({files.format(name) for name in expected})

    def __getitem__(self, name: str) -> Floats:
        shape, sources = self._sources[name]
        blocks = [self._files.read(source) for source in sources]
        return (blocks[0] if len(blocks) == 1 else np.concatenate(blocks)).reshape(shape)

    def __iter__(self) -> Iterator[str]:
        return iter(self._sources)

    def __len__(self) -> int:
        return len(self._sources)
