"""Reading weights strictly, and one at a time so that a model is never in memory twice."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np
from safetensors import SafetensorError, safe_open

from tolka.errors import TolkaError
from tolka.model.parts import Floats, Parameter


class TensorFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._file = safe_open(path, framework="numpy", backend="pread")
        except SafetensorError as error:
            raise TolkaError(f"{path.name} is damaged or cut short ({error})") from error
        self.names: list[str] = self._file.keys()

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(self._file.get_slice(name).get_shape())

    def read(self, name: str) -> Floats:
        if self._file.get_slice(name).get_dtype() not in ("F64", "F32", "F16", "BF16"):
            raise TolkaError(f"tensor {name} in {self.path} is not in a floating-point format that tolka reads")
        tensor: Floats = self._file.get_tensor(name).astype(np.float32, copy=False)
        if not np.isfinite(tensor).all():
            raise TolkaError(f"tensor {name} in {self.path} is damaged: it holds NaN or infinity")
        return tensor


class FileWeights(Mapping[str, Floats]):
    """A model's parameters, each the stack of its `sources` in a file. Every tensor must be used or `ignored`."""

    def __init__(
        self, file: TensorFile, sources: Mapping[Parameter, Sequence[str]], ignored: Collection[str] = ()
    ) -> None:
        self._file = file
        self._sources = {parameter.name: names for parameter, names in sources.items()}
        expected = {
            name: (parameter.shape[0] // len(names), *parameter.shape[1:])
            for parameter, names in sources.items()
            for name in names
        }
        if missing := sorted(expected.keys() - file.names):
            raise TolkaError(f"{file.path.name} lacks tensor {missing[0]} ({len(missing)} missing in all)")
        if unused := sorted(set(file.names).difference(expected, ignored)):
            raise TolkaError(f"{file.path.name} has tensor {unused[0]}, which the config has no place for")
        for name, shape in expected.items():
            if file.shape(name) != shape:
                raise TolkaError(f"tensor {name} has shape {file.shape(name)}, but the config implies {shape}")

    def __getitem__(self, name: str) -> Floats:
        blocks = [self._file.read(source) for source in self._sources[name]]
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)

    def __iter__(self) -> Iterator[str]:
        return iter(self._sources)

    def __len__(self) -> int:
        return len(self._sources)
