"""The tensors of an INT8 folder. A rounded matrix has its bytes under its own name, and its scales beside them."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tolka.backends.cpu.quantisation import Quantised, RoundedWeights
from tolka.errors import TolkaError
from tolka.model.parts import Floats, Parameter
from tolka.store.tensors import FileWeights, TensorFiles

_SCALES, _CENTRE = "{}.scales", "{}.centre"


def int8_tensors(rounded: Mapping[str, Quantised], parameters: Sequence[Parameter]) -> dict[str, np.ndarray]:
    """Steps and then factors, as the bits of bfloat16: NumPy would take half a second to learn that type."""
    tensors: dict[str, np.ndarray] = {}
    tables = {each.name for each in parameters if each.role == "table"}
    for name, (values, steps, factors, centre) in rounded.items():
        tensors[name] = values
        tensors[_SCALES.format(name)] = (np.concatenate([steps, factors]).view(np.uint32) >> 16).astype(np.uint16)
        if name in tables:
            tensors[_CENTRE.format(name)] = centre
    return tensors


class Int8Weights(RoundedWeights):
    def __init__(self, files: TensorFiles, parameters: Sequence[Parameter]) -> None:
        self._files, self.stored_bytes = files, files.stored_bytes
        self._names = [each.name for each in parameters]
        rounded = [each for each in parameters if len(each.shape) == 2 and _SCALES.format(each.name) in files.names]
        self.rounded = {each.name for each in rounded}
        expected: dict[str, tuple[str, tuple[int, ...]]] = {}
        for each in rounded:
            expected |= {each.name: ("I8", each.shape), _SCALES.format(each.name): ("U16", (sum(each.shape),))}
            if each.role == "table":
                expected[_CENTRE.format(each.name)] = "F32", each.shape[1:]
        for name, (kind, shape) in expected.items():
            if name not in files.names or (files.kind(name), files.shape(name)) != (kind, shape):
                raise TolkaError(f"its weights lack tensor {name} as {kind} of shape {shape}")
        wide = {each: [each.name] for each in parameters if each.name not in self.rounded}
        self._wide = FileWeights(files, wide, ignored=expected)
        self.formats = ["int8", *(self._wide.formats if any(each.name.endswith(".weight") for each in wide) else ())]

    def quantised(self, name: str) -> Quantised:
        values, centre = self._files.raw(name), _CENTRE.format(name)
        scales = (self._files.raw(_SCALES.format(name)).astype(np.uint32) << 16).view(np.float32)
        if not np.isfinite(scales).all() or values.min() == -128:  # Some kernels negate their bytes.
            raise TolkaError(f"tensor {name} is damaged: it or its scales are out of range")
        steps, factors = np.split(scales, [len(values)])
        shared = self._files.read(centre) if centre in self._files.names else np.zeros_like(factors)
        return Quantised(values, steps, factors, shared)

    def __getitem__(self, name: str) -> Floats:
        return self.quantised(name).floats() if name in self.rounded else self._wide[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
