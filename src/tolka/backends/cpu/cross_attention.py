"""The decoder's attention to the source: one pass over all target positions, and NumPy on its queries and keys."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tolka.backends.cpu.program import Program
from tolka.backends.cpu.recorder import View
from tolka.backends.cpu.whole_pass import KeepingRecorder, WholePass, WholeTargetDecoder
from tolka.backends.engine import Sentences
from tolka.model.parts import Floats, Site
from tolka.model.transformer import Transformer

_ROWS_AT_ONCE = 256


class CrossAttentionReader:
    def __init__(self, model: Transformer, program: Program) -> None:
        self._model, self._pass = model, WholePass(model, program, _QueriesAndKeys(program.packer))

    def read(self, sources: Sentences, decoder_inputs: Sentences) -> Iterator[Floats]:
        decoder, first, rows = self._pass.decoder(), 0, 0
        for last, pair in enumerate(zip(sources, decoder_inputs, strict=True), 1):
            rows += max(map(len, pair))
            if rows >= _ROWS_AT_ONCE or last == len(sources):
                yield from self._read_batch(decoder, sources[first:last], decoder_inputs[first:last])
                first, rows = last, 0

    def _read_batch(self, decoder: WholeTargetDecoder, sources: Sentences, inputs: Sentences) -> Iterator[Floats]:
        keys, queries, _ = self._pass.run(decoder, sources, inputs)
        for query, key in zip(_heads(queries, inputs), _heads(keys, sources), strict=True):
            scores = np.float32(next(iter(keys)).scale) * (query @ key.swapaxes(1, 2))
            weights: Floats = np.exp(scores - scores.max(axis=2, keepdims=True))
            yield self._model.by_layer_and_head(weights / weights.sum(axis=2, keepdims=True))


class _QueriesAndKeys(KeepingRecorder[Site]):
    def remember(self, site: Site, keys_values: View, batch: None, detached: View | None = None) -> int:
        if site.kind == "cross":
            self.kept[site] = replace(keys_values, width=keys_values.width // 2)
        return super().remember(site, keys_values, batch)

    def attend(self, site: Site, queries: View, batch: None, memory: int) -> View:
        if site.kind == "cross":
            self.kept[site] = queries
        return super().attend(site, queries, batch, memory)


def _heads(matrices: dict[Site, Floats], sentences: Sentences) -> list[Floats]:
    """For each sentence: [the heads of all layers, tokens, head width]."""
    layers = []
    for site, matrix in matrices.items():
        heads = matrix.reshape(len(matrix), -1, site.head_width).swapaxes(0, 1)
        layers.append(heads.repeat(site.heads // len(heads), axis=0))
    return np.split(np.concatenate(layers), np.cumsum([len(tokens) for tokens in sentences])[:-1], axis=1)
