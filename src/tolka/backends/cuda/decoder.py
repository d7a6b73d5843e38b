"""One worker's decoding on a GPU. The search stays on the host: each step is one upload, one graph and one download."""

import gc
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tolka.backends.cuda import step
from tolka.backends.cuda.kernels.output import best_tokens
from tolka.backends.ledger import CellPool, grown, pack
from tolka.backends.torch.batch import PackedBatch, upload
from tolka.errors import TolkaError
from tolka.model.parts import Floats, Integers
from tolka.model.transformer import Transformer
from tolka.search.decoder import Candidates, Request, Rows

_FEWEST_ROWS = 8
_FIRST_CELLS = 4096  # Growing costs every graph, so it starts with room for a few dozen sentences.
_CAPTURING = threading.Lock()  # A process can capture only one graph at a time.
_TURNS = defaultdict[object, threading.Lock](threading.Lock)  # PyTorch has few streams, so decoders may share one.


class Weights(NamedTuple):
    wide: Mapping[str, Tensor]
    narrow: Mapping[str, Tensor]
    output: Tensor  # With its scale, and with rows of zeros up to a round number.


class _Shape(NamedTuple):
    rows: int
    tokens: int
    constraints: int
    watched: int


class _Replay(NamedTuple):
    planes: Tensor  # On the host, as is the result.
    result: Tensor
    graph: torch.cuda.CUDAGraph | None


class CudaDecoder:
    """On a CPU it runs every step anew, through Triton's interpreter, which is how it is tested without a GPU."""

    def __init__(self, model: Transformer, weights: Weights) -> None:
        self._output, self._device = weights.output, weights.output.device
        self._vocabulary = model.config.vocabulary_size
        self._bias = weights.wide[model.output.bias.name] if model.output.bias else None
        self._stream = torch.cuda.Stream(self._device) if self._output.is_cuda else None
        self._targets, self._sources, self._source_lengths = CellPool(), CellPool(), np.zeros(0, np.int64)
        self._replays: dict[_Shape, _Replay] = {}
        self._pool: Any = None
        self._copied_bans: np.ndarray | None = None
        with self._running():
            self._ops = step.CachingOperations(model, weights.wide, weights.narrow)
            self._banned, self._flags = self._output.new_zeros(2, self._vocabulary, dtype=torch.uint8)

    def start(self, slots: Sequence[int], sources: Sequence[Sequence[int]]) -> None:
        rows = pack(sources, slots)
        if max(slots) >= len(self._source_lengths):
            self._source_lengths = grown(self._source_lengths, max(slots) + 1)
        lengths = self._source_lengths[rows.slots] = np.diff(rows.offsets)
        owners = rows.slots.repeat(lengths)
        cells = self._sources.give(owners)
        with self._running():
            self._reserve(0)
            batch = PackedBatch.build(rows.tokens, rows.offsets, device=self._device)
            self._ops.encode(batch, *upload(np.stack([owners, cells]), self._device))

    def release(self, slots: Sequence[int]) -> None:
        self._targets.release(slots)
        self._sources.release(slots)

    def logits(self, rows: Rows, parents: Integers) -> Floats:
        planes = np.stack(self._planes(rows, parents))
        with self._running():
            self._reserve(len(parents))
            logits = self._ops.logits(upload(planes, self._device), self._output)[:, : self._vocabulary]
            return (logits if self._bias is None else logits + self._bias).cpu().numpy()

    def step(self, rows: Rows, parents: Integers, request: Request) -> Candidates:
        count, tokens = len(parents), request.tokens
        planes = [*self._planes(rows, parents), *request.constraints[:count].T, *request.watched[:count].T]
        shape = _Shape(_rounded(count), tokens, request.constraints.shape[1], request.watched.shape[1])
        with self._running():
            self._reserve(shape.rows)
            self._copy_rules(request)
            replay = self._replays.get(shape) or self._new_replay(shape)
            inputs = replay.planes.numpy()
            inputs[:, :count] = planes
            inputs[:, count:] = inputs[:, :1]  # Filler rows repeat the first, and so write the same to the same cell.
            if replay.graph:
                replay.graph.replay()
            else:  # The first run compiles the kernels, which a capture must not.
                self._step(shape, replay)
                self._replays[shape] = replay._replace(graph=self._captured(shape, replay))
            if self._stream:
                self._stream.synchronize()
        result = replay.result.numpy()[:count]
        return Candidates(
            result[:, :tokens].copy(), result[:, tokens : 2 * tokens].astype(np.int64), result[:, 2 * tokens :].copy()
        )

    def _planes(self, rows: Rows, parents: Integers) -> list[Integers]:
        """In the order that `step` names."""
        slots = rows.slots.repeat(np.diff(rows.offsets))
        lineage = parents * (rows.positions > 0), self._targets.give(slots), np.arange(len(parents))
        return [rows.tokens, rows.positions, *lineage, rows.positions + 1, slots, self._source_lengths[slots]]

    def _step(self, shape: _Shape, replay: _Replay) -> None:
        planes = replay.planes.to(self._device, non_blocking=True)
        constraints, watched = planes[step.PLANES :].split([shape.constraints, shape.watched])
        logits = self._ops.logits(planes, self._output)
        best = best_tokens(logits, self._bias, shape.tokens, self._banned, self._flags, constraints, watched)
        replay.result.copy_(best, non_blocking=True)

    def _new_replay(self, shape: _Shape) -> _Replay:
        pinned, planes = self._output.is_cuda, step.PLANES + shape.constraints + shape.watched
        return _Replay(
            torch.empty(planes, shape.rows, dtype=torch.int64, pin_memory=pinned),
            torch.empty(shape.rows, 2 * shape.tokens + shape.watched, pin_memory=pinned),
            None,
        )

    def _captured(self, shape: _Shape, replay: _Replay) -> torch.cuda.CUDAGraph | None:
        """All graphs share their scratch memory, since only one runs at a time."""
        if not self._stream:
            return None
        graph, self._pool = torch.cuda.CUDAGraph(), self._pool or torch.cuda.graph_pool_handle()
        with _CAPTURING:
            collecting = gc.isenabled()
            gc.disable()  # Freeing another graph would break the capture.
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                self._step(shape, replay)
                return graph
            except torch.OutOfMemoryError:
                pass
            finally:
                graph.capture_end()
                if collecting:
                    gc.enable()
            torch.cuda.empty_cache()  # Which a capture cannot do. The next step tries again.
        return None

    def _reserve(self, rows: int) -> None:
        cells, source_cells = (max(pool.capacity, _FIRST_CELLS) for pool in (self._targets, self._sources))
        if self._ops.reserve(rows, cells, len(self._source_lengths), source_cells):
            with _CAPTURING:
                self._replays, self._pool = {}, None

    def _copy_rules(self, request: Request) -> None:
        if len(request.banned) and request.banned is not self._copied_bans:
            self._banned.copy_(upload(request.banned != 0, self._device))
            self._copied_bans = request.banned
        if len(request.flags):  # They are filled in as phrases arrive.
            self._flags.copy_(upload(request.flags, self._device))

    @contextmanager
    def _running(self) -> Iterator[None]:
        with _TURNS[self._stream], torch.no_grad(), torch.cuda.stream(self._stream) if self._stream else nullcontext():
            try:
                yield
            except torch.OutOfMemoryError as error:
                raise TolkaError(f"out of memory on {self._device}: send fewer texts, or pass --device cpu") from error


def _rounded(rows: int) -> int:
    """Up to a power of two, or to one and a half times one."""
    unit = max(_FEWEST_ROWS, 1 << max(0, rows.bit_length() - 2))
    return -(-rows // unit) * unit
