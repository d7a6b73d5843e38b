"""The decoder's attention to the source: one pass over all target positions, and NumPy on its queries and keys."""

import copy
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tolka.backends.cpu.decoder import CpuDecoder
from tolka.backends.cpu.packing import Packer
from tolka.backends.cpu.program import Pass, Program
from tolka.backends.cpu.recorder import Recorder, View
from tolka.backends.engine import Sentences
from tolka.backends.ledger import pack
from tolka.model.parts import Floats, Site
from tolka.model.transformer import Transformer

_ROWS_AT_ONCE = 256


class CrossAttentionReader:
    """Has a program of its own over the same packed weights. It never changes, so all threads share it."""

    def __init__(self, model: Transformer, program: Program) -> None:
        self._recorder = recorder = _KeepingRecorder(program.packer)
        memories = model.encode(recorder, None)
        recorder.keep([view for _, view in recorder.keys])
        encoded = len(recorder)
        model.decode(recorder, None, memories)
        recorder.keep([view for _, view in recorder.queries])
        self._program = copy.copy(program)
        self._program.instructions = recorder.finish(program.packed.ctypes.data)
        self._program.encode = self._program.part(0, encoded)
        self._decode = self._program.part(encoded, len(recorder))

    def read(self, sources: Sentences, decoder_inputs: Sentences) -> Iterator[Floats]:
        decoder, first, rows = _WholeTargetDecoder(self._program), 0, 0
        for last, pair in enumerate(zip(sources, decoder_inputs, strict=True), 1):
            rows += max(map(len, pair))
            if rows >= _ROWS_AT_ONCE or last == len(sources):
                yield from self._read_batch(decoder, sources[first:last], decoder_inputs[first:last])
                first, rows = last, 0

    def _read_batch(self, decoder: "_WholeTargetDecoder", sources: Sentences, inputs: Sentences) -> Iterator[Floats]:
        slots = range(len(sources))
        decoder.start(slots, sources)
        keys = decoder.heads(self._recorder.keys, sources)
        decoder.decode(self._decode, inputs)
        queries = decoder.heads(self._recorder.queries, inputs)
        decoder.release(slots)
        scales = np.array([site.scale for site, _ in self._recorder.queries], np.float32)[:, None, None, None]
        for query, key in zip(queries, keys, strict=True):
            scores = scales * (query @ key.swapaxes(2, 3))
            weights: Floats = np.exp(scores - scores.max(axis=3, keepdims=True))
            yield weights / weights.sum(axis=3, keepdims=True)


class _KeepingRecorder(Recorder):
    def __init__(self, packer: Packer) -> None:
        super().__init__(packer)
        self.keys: list[tuple[Site, View]] = []
        self.queries: list[tuple[Site, View]] = []

    def remember(self, site: Site, keys_values: View, batch: None, detached: View | None = None) -> int:
        if site.kind == "cross":
            self.keys.append((site, replace(keys_values, width=keys_values.width // 2)))
        return super().remember(site, keys_values, batch)

    def attend(self, site: Site, queries: View, batch: None, memory: int) -> View:
        if site.kind == "cross":
            self.queries.append((site, queries))
        return super().attend(site, queries, batch, memory)

    def keep(self, views: list[View]) -> None:
        """A buffer's place is not reused until after the last instruction that mentions it."""
        self._instructions[-1].update({f"kept {number}": view.buffer for number, view in enumerate(views)})


class _WholeTargetDecoder(CpuDecoder):
    def decode(self, part: Pass, inputs: Sentences) -> None:
        """Each position is a row, whose ancestors are the rows before it."""
        rows = pack(inputs, range(len(inputs)))
        self._caches.step(rows, np.zeros_like(rows.tokens))
        ancestry = self._caches.ledger.ancestry
        for first, tokens in zip(rows.offsets, inputs, strict=False):
            own = ancestry[first : first + len(tokens), : len(tokens)]
            own[:] = own.diagonal().copy()
        self._run(part, rows)

    def heads(self, views: list[tuple[Site, View]], sentences: Sentences) -> list[Floats]:
        """What the last pass left in these views, for each of its sentences: [layers, heads, tokens, head width]."""
        ends = np.cumsum([len(tokens) for tokens in sentences])
        rows, layers = ends[-1], []
        for site, view in views:
            matrix = self._arrays["scratch"][view.buffer.offset * rows :][: view.buffer.stride * rows].reshape(rows, -1)
            heads = matrix[:, view.column :][:, : view.width].reshape(rows, -1, site.head_width).swapaxes(0, 1)
            layers.append(heads.repeat(site.heads // len(heads), axis=0))
        return np.split(np.stack(layers), ends[:-1], axis=2)
