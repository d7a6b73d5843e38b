"""Stepwise decoding with cached keys and values, in PyTorch."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tolka.backends.engine import BatchSizes, Sentences
from tolka.backends.ledger import CellPool, Ledger, grown, pack
from tolka.backends.torch.attention import attention_weights
from tolka.backends.torch.attention.heads import Heads
from tolka.backends.torch.attention.linear import RunningSum, linear_attention
from tolka.backends.torch.batch import Grid, PackedBatch, upload
from tolka.backends.torch.operations import KeysValues, TorchOperations
from tolka.model.layers import CrossAttention
from tolka.model.parts import Floats, Integers, Site, Weights
from tolka.model.transformer import Transformer
from tolka.search.decoder import Candidates, ModelDecoder, Request, Rows
from tolka.search.dense import best_candidates, log_softmax


class TorchEngine:
    sizes = BatchSizes()

    def __init__(self, model: Transformer, weights: Weights, threads: int, device: str = "cpu") -> None:
        self._model, self._threads, self._device = model, threads, torch.device(device)
        self._weights = {each.name: torch.tensor(weights[each.name], device=device) for each in model.parameters()}

    def workers(self, rows: int) -> int:
        return 1

    def team_size(self, rows: int, workers: int) -> int:
        return self._threads

    @contextmanager
    def team(self, decoder: ModelDecoder, size: int) -> Iterator[None]:
        """PyTorch spreads each operation over all the threads, for an ensemble's members too."""
        previous = torch.get_num_threads()
        torch.set_num_threads(self._threads)
        try:
            yield
        finally:
            torch.set_num_threads(previous)

    def decoder(self) -> ModelDecoder:
        return TorchDecoder(self._model, self._weights, self._device)

    def cross_attention(self, sources: Sentences, decoder_inputs: Sentences) -> Iterator[Floats]:
        for pair in zip(sources, decoder_inputs, strict=True):
            source, target = (
                PackedBatch.build(np.array(each), np.array([0, len(each)]), device=self._device) for each in pair
            )
            ops = _WatchingOperations(self._weights)
            self._model.decode(ops, target, self._model.encode(ops, source))
            yield self._model.by_layer_and_head(torch.cat(ops.cross_attention).cpu().numpy())


class _WatchingOperations(TorchOperations):
    """Notes the cross-attention weights of a batch of one sentence."""

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        super().__init__(weights)
        self.cross_attention: list[Tensor] = []

    def _mix(self, heads: Heads) -> Tensor:
        if heads.site.kind == "cross":
            self.cross_attention.append(attention_weights(heads)[0])
        return super()._mix(heads)


class TorchDecoder:
    def __init__(self, model: Transformer, weights: Mapping[str, Tensor], device: torch.device) -> None:
        self._model, self._device = model, device
        self._ledger, self._sources = Ledger(model.config.max_length), _SourceCells(model.config.max_length)
        self._ops = _CachingOperations(weights, self._ledger, self._sources, device)

    def start(self, slots: Sequence[int], sources: Sequence[Sequence[int]]) -> None:
        rows = pack(sources, slots)
        self._ops.rows, self._ops.cells = rows, self._sources.start(rows)
        self._model.encode(self._ops, PackedBatch.build(rows.tokens, rows.offsets, device=self._device))

    def logits(self, rows: Rows, parents: Integers) -> Floats:
        self._ops.rows, self._ops.parents, self._ops.cells = rows, parents, self._ledger.step(rows, parents)
        memories: list[Any] = [
            self._ops.recall(each.site) if isinstance(each, CrossAttention) else None
            for _, each, _ in self._model.decoder_layers
        ]
        batch = PackedBatch.build(rows.tokens, rows.offsets, rows.positions, device=self._device)
        return self._ops.linear(self._model.output, self._model.decode(self._ops, batch, memories)).cpu().numpy()

    def step(self, rows: Rows, parents: Integers, request: Request) -> Candidates:
        return best_candidates(log_softmax(self.logits(rows, parents)), request)

    def release(self, slots: Sequence[int]) -> None:
        self._ledger.release(slots)
        self._sources.pool.release(slots)


class _SourceCells:
    def __init__(self, max_length: int) -> None:
        self.pool = CellPool()
        self.cells = np.zeros((0, max_length), np.int32)  # [slots, position]
        self.lengths = np.zeros(0, np.int64)  # [slots]

    def start(self, rows: Rows) -> Integers:
        """Give cells to the tokens of new sources."""
        slots = int(rows.slots.max()) + 1
        if slots > len(self.lengths):
            self.cells, self.lengths = grown(self.cells, slots), grown(self.lengths, slots)
        lengths = self.lengths[rows.slots] = np.diff(rows.offsets)
        owners = rows.slots.repeat(lengths)
        cells = self.cells[owners, rows.positions] = self.pool.give(owners)
        return cells


class _CachingOperations(TorchOperations):
    """Keeps the decoder's keys and values in the ledger's cells."""

    rows: Rows  # Of the pass in progress,
    parents: Integers  # the row that each continues,
    cells: Integers  # and the cell of each.

    def __init__(
        self, weights: Mapping[str, Tensor], ledger: Ledger, sources: _SourceCells, device: torch.device
    ) -> None:
        super().__init__(weights)
        self._ledger, self._sources, self._device = ledger, sources, device
        self._caches: dict[str, Tensor] = {}  # By site: [cells, 2 * key_value_heads * head_width].
        self._sums: defaultdict[str, list[RunningSum]] = defaultdict(lambda: [RunningSum(), RunningSum()])

    def remember(
        self, site: Site, keys_values: Tensor, batch: PackedBatch, detached: Tensor | None = None
    ) -> KeysValues:
        if site.kind == "encoder":
            return super().remember(site, keys_values, batch)
        if _has_running_sum(site):
            return super().remember(site, keys_values, self._one_by_one())
        capacity = (self._ledger if site.kind == "causal" else self._sources).pool.capacity
        cache = self._caches.get(site.name, keys_values[:0])
        if len(cache) < capacity:
            cache = self._caches[site.name] = torch.nn.functional.pad(cache, (0, 0, 0, capacity - len(cache)))
        cache[upload(self.cells, self._device)] = keys_values
        return self.recall(site)

    def recall(self, site: Site) -> KeysValues:
        """Each hypothesis's prefix at a causal site; each sentence's source at a cross site."""
        if site.kind == "causal":
            lengths = self.rows.positions + 1
            cells = self._ledger.ancestry[: len(lengths), : lengths.max()]
        else:
            lengths = self._sources.lengths[self.rows.slots]
            cells = self._sources.cells[self.rows.slots, : lengths.max()]
        return KeysValues(self._caches[site.name], Grid.of(cells, lengths, self._device))

    def attend(self, site: Site, queries: Tensor, batch: PackedBatch, memory: KeysValues) -> Tensor:
        return super().attend(site, queries, self._one_by_one() if site.kind == "causal" else batch, memory)

    def _one_by_one(self) -> PackedBatch:
        """Beams share a source, but each has a prefix of its own."""
        tokens, positions = self.rows.tokens, self.rows.positions
        return PackedBatch.build(tokens, np.arange(len(tokens) + 1), positions, device=self._device)

    def _mix(self, heads: Heads) -> Tensor:
        if not _has_running_sum(heads.site):
            return super()._mix(heads)
        lineage = upload(self.parents, self._device), upload(self.rows.positions > 0, self._device)
        numerator, denominator = (partial(each.step, *lineage) for each in self._sums[heads.site.name])
        return linear_attention(replace(heads, key_positions=heads.query_positions), (numerator, denominator))


def _has_running_sum(site: Site) -> bool:
    return site.kind == "causal" and site.method == "linear"
