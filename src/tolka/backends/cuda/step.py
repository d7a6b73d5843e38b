"""A decoding step whose shapes depend only on its number of rows, so that a CUDA graph can replay it."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tolka.backends.cuda.kernels.cached_attention import attend_to_cells
from tolka.backends.cuda.kernels.common import padded
from tolka.backends.cuda.kernels.linear import wide_product
from tolka.backends.cuda.operations import CudaOperations, FusedDropout
from tolka.backends.torch.attention.heads import bias_table, table_of, turn
from tolka.backends.torch.batch import PackedBatch
from tolka.backends.torch.operations import KeysValues
from tolka.config.model import ModelConfig
from tolka.model.attention import KINDS
from tolka.model.parts import Site, parts_of
from tolka.model.transformer import Transformer

# The planes of a step's input, each with a number for every row. The request's constraints and watched tokens follow.
TOKENS, POSITIONS, PARENTS, CELLS, ROWS, LENGTHS, SLOTS, SOURCE_LENGTHS, PLANES = range(9)


def unsupported(config: ModelConfig) -> str | None:
    """The setting for which there is no such step. The encoder may be of any kind."""
    kinds = {"decoder.attention": config.decoder.attention, "cross_attention": config.cross_attention}
    lacking = [f"model.{name}={kind}" for name, kind in kinds.items() if KINDS[kind].method != "dot"]
    return next(iter(lacking), "model.positions=xl" if config.positions == "xl" else None)


class CachingOperations(CudaOperations):
    """Keeps keys and values in cells, as `Ledger` describes, but has the tables of cells on the device too."""

    def __init__(self, model: Transformer, weights: Mapping[str, Tensor], narrow: Mapping[str, Tensor]) -> None:
        super().__init__(model, narrow, weights, FusedDropout(), 0.0, None, {}, {})
        self._model, self._like = model, next(iter(narrow.values()))
        self._causal = [site for site in parts_of(model, Site) if site.kind == "causal"]
        self._cross = [site for site in parts_of(model, Site) if site.kind == "cross"]
        self._caches = {
            site.name: self._like.new_empty(0, 2 * site.key_value_heads * site.head_width)
            for site in (*self._causal, *self._cross)
        }
        self._biases = {site.name: self._by_distance(site) for site in self._causal}
        self._ancestry = self._sources = self._like.new_empty(0, model.config.max_length, dtype=torch.int32)
        self._planes = self._cells = self._sources  # Of the pass in progress.

    def reserve(self, rows: int, cells: int, slots: int, source_cells: int) -> bool:
        """Returns whether anything has moved, which graphs must not outlive."""
        before = [self._ancestry, self._sources, *self._caches.values()]
        self._ancestry, self._sources = _grown(self._ancestry, padded(rows)), _grown(self._sources, slots)
        for site in (*self._causal, *self._cross):
            self._caches[site.name] = _grown(self._caches[site.name], cells if site.kind == "causal" else source_cells)
        after = [self._ancestry, self._sources, *self._caches.values()]
        return any(old is not new for old, new in zip(before, after, strict=True))

    def encode(self, source: PackedBatch, slots: Tensor, cells: Tensor) -> None:
        """`slots` and `cells` are those of each token."""
        self._sources[slots, source.positions], self._cells = cells.int(), cells
        self._model.encode(self, source)

    def logits(self, planes: Tensor, output: Tensor) -> Tensor:
        """In float32, without the bias."""
        self._planes, self._cells, rows = planes, planes[CELLS], planes.shape[1]
        lineage = self._ancestry.index_select(0, planes[PARENTS])
        self._ancestry[:rows] = lineage.scatter_(1, planes[POSITIONS, :, None], planes[CELLS, :, None].int())
        batch: Any = SimpleNamespace(tokens=planes[TOKENS], positions=planes[POSITIONS])
        in_the_caches: list[Any] = [None] * len(self._model.decoder_layers)
        hidden: Tensor = self._model.decode(self, batch, in_the_caches)
        return wide_product(hidden.to(output.dtype), output.T)

    def remember(self, site: Site, keys_values: Tensor, batch: PackedBatch, detached: Tensor | None = None) -> Any:
        if site.kind == "encoder":
            return super().remember(site, keys_values, batch)
        if site.rotation:
            keys, values = keys_values.chunk(2, dim=1)
            keys_values = torch.cat([self._turned(site, keys), values], dim=1)
        self._caches[site.name].index_copy_(0, self._cells, keys_values)
        return None

    def attend(self, site: Site, queries: Tensor, batch: PackedBatch, memory: KeysValues) -> Tensor:
        if site.kind == "encoder":
            return super().attend(site, queries, batch, memory)
        planes, cache = self._planes, self._caches[site.name]
        if site.kind == "cross":
            return attend_to_cells(site, queries, cache, self._sources, planes[SLOTS], planes[SOURCE_LENGTHS])
        first_keys = table_of(site.reach.first, self._weights, queries) if site.reach else None
        queries, bias = self._turned(site, queries), self._biases[site.name]
        return attend_to_cells(site, queries, cache, self._ancestry, planes[ROWS], planes[LENGTHS], bias, first_keys)

    def _turned(self, site: Site, x: Tensor) -> Tensor:
        if site.rotation is None:
            return x
        return turn(x.unflatten(1, (-1, site.head_width)), site.rotation, self._planes[POSITIONS, :, None]).flatten(1)

    def _by_distance(self, site: Site) -> Tensor | None:
        if site.bias is None:
            return None
        buckets = np.ascontiguousarray(site.bias.buckets[len(site.bias.buckets) // 2 :: -1])
        return bias_table(site.bias, self._weights, self._like)[torch.from_numpy(buckets)]


def _grown(table: Tensor, needed: int) -> Tensor:
    if needed <= len(table):
        return table
    grown = table.new_zeros(needed, table.shape[1])
    grown[: len(table)] = table
    return grown
