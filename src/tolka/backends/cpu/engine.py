"""Dividing the threads: a batch for each when there is plenty of work, teams on one batch when there is little."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property

import numpy as np

from tolka.backends.cpu.cross_attention import CrossAttentionReader
from tolka.backends.cpu.decoder import CpuDecoder
from tolka.backends.cpu.layout import MAX_TEAM, Precision
from tolka.backends.cpu.program import Program
from tolka.backends.engine import BatchSizes, Sentences
from tolka.model.parts import Floats, Weights
from tolka.model.transformer import Transformer
from tolka.search.decoder import ModelDecoder

PRECISIONS = {
    "int8": Precision(np.int8(0), np.uint16(0), np.int16(0)),
    "float32": Precision(np.float32(0), np.float32(0), np.float32(0)),
}

_ROWS_FOR_A_WORKER = 32  # With fewer, a worker mostly waits for weights, which a team reads only once.
_WORTH_A_TEAM = 12_000_000  # Multiplications a step. Reading the weights makes one row cost as much as four.


class CpuEngine:
    sizes = BatchSizes()

    def __init__(
        self, model: Transformer, weights: Weights, precision: str, threads: int, identity: str | None = None
    ) -> None:
        self._program, self._threads = Program(model, weights, PRECISIONS[precision], identity), threads
        self._model = model
        self._helpers = ThreadPoolExecutor(threads, thread_name_prefix="tolka-helper")

    def workers(self, rows: int) -> int:
        return max(1, min(self._threads, rows // _ROWS_FOR_A_WORKER))

    def team_size(self, rows: int, workers: int) -> int:
        worthwhile = self._program.step_products * max(rows, 4) >= _WORTH_A_TEAM
        return min(self._threads // workers, MAX_TEAM) if worthwhile else 1

    @contextmanager
    def team(self, decoder: ModelDecoder, size: int) -> Iterator[None]:
        assert isinstance(decoder, CpuDecoder)
        decoder.form_team(size)
        helping = []
        try:
            with suppress(RuntimeError):  # Once the main thread has ended, no helper starts. The leader manages alone.
                helping = [self._helpers.submit(decoder.assist) for _ in range(size - 1)]
            yield
        finally:
            decoder.dismiss_team()
        for helper in helping:
            if not helper.cancel():
                helper.result()

    def decoder(self) -> CpuDecoder:
        return CpuDecoder(self._program)

    def cross_attention(self, sources: Sentences, decoder_inputs: Sentences) -> Iterator[Floats]:
        return self._reader.read(sources, decoder_inputs)

    @cached_property
    def _reader(self) -> CrossAttentionReader:
        return CrossAttentionReader(self._model, self._program)
