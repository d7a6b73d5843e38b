"""PyTorch's `.bin` checkpoints. Each is converted once, so that later runs need no PyTorch."""

from pathlib import Path

from tolka.cache import cache_entry, file_identity, fill_entry
from tolka.errors import TolkaError, require_torch


def as_safetensors(path: Path) -> Path:
    entry = cache_entry(f"converted {file_identity([path])}")
    if not entry.exists():
        converted = _convert(path)
        fill_entry(entry, lambda stream: stream.write(converted))
    return entry


def _convert(path: Path) -> bytes:
    with path.open("rb") as file:
        zipped = file.read(2) == b"PK"
    if zipped:
        require_torch(f"reading {path.name}")
    try:
        return _convert_zipped(path) if zipped else _convert_unzipped(path)
    except MemoryError:
        raise
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise TolkaError(f"{path.name} is damaged, or holds more than weights ({type(error).__name__})") from error


def _convert_zipped(path: Path) -> bytes:
    import safetensors.torch
    import torch

    tensors = torch.load(path, map_location="cpu", weights_only=True)
    # Tied tensors share their memory. Keeping one name for each says that they are tied.
    distinct = {(each.data_ptr(), each.shape): name for name, each in reversed(tensors.items())}
    return safetensors.torch.save({name: tensors[name].contiguous().clone() for name in distinct.values()})


def _convert_unzipped(path: Path) -> bytes:
    import safetensors.numpy

    from tolka.store.unzipped import read_unzipped

    return safetensors.numpy.save(read_unzipped(path))
