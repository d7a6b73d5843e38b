"""The format of PyTorch before 1.6, which its weights-only loader no longer reads.

Five pickles come first, and then each block of numbers after its count. No code in the file is run: the few names that
a table of weights needs stand for plain descriptions, and any other name is refused.
"""

import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
_STORAGES = {
    "DoubleStorage": np.float64,
    "FloatStorage": np.float32,
    "HalfStorage": np.float16,
    "BFloat16Storage": ml_dtypes.bfloat16,
    "LongStorage": np.int64,
}


class _View(NamedTuple):
    """Counted in numbers, not bytes."""

    block: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def within(self, block: np.ndarray) -> np.ndarray:
        """NumPy refuses a view that reaches outside the block."""
        strides = [stride * block.itemsize for stride in self.strides]
        view = np.ndarray(self.shape, block.dtype, block.view(np.uint8), self.offset * block.itemsize, strides)
        return np.asarray(view, order="C")


def read_unzipped(path: Path) -> dict[str, np.ndarray]:
    """Of tied tensors, only the first is kept."""
    storages: dict[str, str] = {}

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            return {
                "collections.OrderedDict": lambda *items: OrderedDict(*items),
                "torch._utils._rebuild_tensor_v2": lambda *arguments: _View(*arguments[:4]),
                "torch._utils._rebuild_parameter": lambda view, *_: view,
                **{f"torch.{storage}": storage for storage in _STORAGES},
            }[f"{module}.{name}"]

        def persistent_load(self, reference: Any) -> Any:
            _, storage, block, *_ = reference
            storages[block] = storage
            return block

    with path.open("rb") as file:
        magic_number, _version, _machine, views, order = (Unpickler(file).load() for _ in range(5))
        if magic_number != _MAGIC_NUMBER:
            raise pickle.UnpicklingError
        blocks = {}
        for block in order:
            count = int.from_bytes(file.read(8), "little")
            blocks[block] = np.fromfile(file, _STORAGES[storages[block]], count).reshape(count)
    distinct = {view: name for name, view in reversed(views.items())}
    return {name: view.within(blocks[view.block]) for view, name in distinct.items()}
