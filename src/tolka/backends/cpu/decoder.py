"""One worker's state: its caches and scratch memory, and the frame that tells the interpreter where they are."""

from collections.abc import Sequence

import numpy as np

from tolka.backends.cpu.interpreter import BOARD_SIZE, DISMISSED, describe, interpret
from tolka.backends.cpu.layout import FRAME, MAX_TEAM, SHORTLIST, aligned_zeros
from tolka.backends.cpu.program import Pass, Program
from tolka.backends.ledger import Ledger, pack
from tolka.model.parts import Floats, Integers
from tolka.search.decoder import Candidates, Request, Rows

_NOTHING = np.zeros(0, np.int64)
_NO_REQUEST = Request(0, _NOTHING, _NOTHING[None], _NOTHING, shortcuts=False)


class CpuDecoder:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._ledger = Ledger(program.config.max_length)
        self._frames = aligned_zeros(1, FRAME)
        self._frame = self._frames[0]
        self._arrays: dict[str, np.ndarray] = {}  # What the frame's addresses point to.
        self._attach("board", BOARD_SIZE, np.int64)
        self._attach("local", MAX_TEAM * program.local_stride, np.float32)
        self._frame["max_length"], self._frame["local_stride"] = program.config.max_length, program.local_stride
        self._source_capacity = self._target_capacity = self._scratch_size = 0
        self._best = Candidates(np.zeros((0, 0), np.float32), np.zeros((0, 0), np.int64))
        self.form_team(1)

    def form_team(self, size: int) -> None:
        """Expect `size - 1` threads to call `assist`. The work gets done whether or not they do."""
        self._frame["team"], self._arrays["board"][DISMISSED] = size, 0

    def assist(self) -> None:
        """Lend this thread to the decoder until `dismiss_team`."""
        interpret(self._program.instructions, 0, 0, self._frames, *self._program.precision)

    def dismiss_team(self) -> None:
        self._arrays["board"][DISMISSED] = 1

    def start(self, slots: Sequence[int], sources: Sequence[Sequence[int]]) -> None:
        rows = pack(sources, slots)
        cells = self._ledger.start(rows)
        if (capacity := self._ledger.source_pool.capacity) > self._source_capacity:
            self._grow_cache("source", self._program.source_planes, capacity)
            self._source_capacity = capacity
        self._run(self._program.encode, rows, cells)

    def step(self, rows: Rows, parents: Integers, request: Request) -> Candidates:
        count = request.tokens
        if len(parents) > len(self._best.tokens) or count != self._best.tokens.shape[1]:
            assert count <= SHORTLIST
            size, self._frame["count"] = 2 * len(parents) * count, count
            self._best = Candidates(
                self._attach("best_scores", size, np.float32).reshape(-1, count),
                self._attach("best_tokens", size, np.int64).reshape(-1, count),
            )
        self._run(self._program.step, rows, self._extend(rows, parents), request)
        return Candidates(self._best.log_probabilities[: len(parents)], self._best.tokens[: len(parents)])

    def logits(self, rows: Rows, parents: Integers) -> Floats:
        self._run(self._program.logits, rows, self._extend(rows, parents))
        buffer, count = self._program.logits_buffer, len(parents)
        matrix = self._arrays["scratch"][buffer.offset * count :][: buffer.stride * count].reshape(count, -1)
        return matrix[:, : self._program.config.vocabulary_size].copy()

    def release(self, slots: Sequence[int]) -> None:
        self._ledger.release(slots)

    def _extend(self, rows: Rows, parents: Integers) -> Integers:
        cells = self._ledger.step(rows, parents)
        if (capacity := self._ledger.target_pool.capacity) > self._target_capacity:
            self._grow_cache("target", self._program.target_planes, capacity)
            self._target_capacity = capacity
        return cells

    def _run(self, part: Pass, rows: Rows, cells: Integers, request: Request = _NO_REQUEST) -> None:
        if part.scratch_width * len(cells) > self._scratch_size:
            self._scratch_size = len(self._attach("scratch", 2 * part.scratch_width * len(cells), np.float32))
        ledger, program = self._ledger, self._program
        describe(
            self._frames,
            *rows,
            cells,
            ledger.source_cells,
            ledger.source_lengths,
            ledger.ancestry,
            request.banned,
            request.constraints,
        )
        interpret(program.instructions, part.first, part.last, self._frames, *program.precision)

    def _grow_cache(self, side: str, planes: list[int], capacity: int) -> None:
        old, old_capacity = self._arrays.get(f"{side}_cache", _NOTHING), int(self._frame[f"{side}_capacity"])
        new = self._attach(f"{side}_cache", sum(planes) * capacity, self._program.precision.stored.dtype)
        self._frame[f"{side}_capacity"] = capacity
        start = 0
        for width in planes:
            new[start * capacity :][: width * old_capacity] = old[start * old_capacity :][: width * old_capacity]
            start += width

    def _attach(self, field: str, count: int, dtype: object) -> np.ndarray:
        array = self._arrays[field] = aligned_zeros(count, dtype)
        self._frame[field] = array.ctypes.data
        return array
