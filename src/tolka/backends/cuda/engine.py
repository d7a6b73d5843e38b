"""A model made ready to decode on a GPU."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch.nn import functional

from tolka.backends.cuda.decoder import CudaDecoder, Weights
from tolka.backends.cuda.kernels.output import ROUND
from tolka.backends.cuda.operations import NarrowWeights
from tolka.backends.engine import BatchSizes
from tolka.backends.torch.decoder import TorchEngine
from tolka.model import parts
from tolka.model.transformer import Transformer
from tolka.search.decoder import ModelDecoder

_WORKERS = 2  # One's search runs on the host while the other's step runs on the device.


class CudaEngine(TorchEngine):
    sizes = BatchSizes(rows=2048, tokens=32_768, encoded=16_384)

    def __init__(self, model: Transformer, weights: parts.Weights, precision: str, device: str) -> None:
        super().__init__(model, weights, 1, device)
        dtype, output = getattr(torch, precision), self._weights[model.output.weight.name]
        output = functional.pad(output * model.output.scale, (0, 0, 0, -len(output) % ROUND)).to(dtype)
        self._ready = Weights(self._weights, NarrowWeights(model, self._weights, dtype), output)
        if output.is_cuda:  # Decoders have streams of their own.
            torch.cuda.current_stream(device).synchronize()

    def workers(self, rows: int) -> int:
        return _WORKERS if rows > self.sizes.rows // 2 else 1

    def team(self, decoder: ModelDecoder, size: int) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()

    def decoder(self) -> ModelDecoder:
        return CudaDecoder(self._model, self._ready)
