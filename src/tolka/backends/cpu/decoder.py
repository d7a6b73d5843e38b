"""One worker's state: its caches and scratch memory, and the frame that tells the interpreter where they are."""

from collections.abc import Sequence

import numpy as np

from tolka.backends.cpu.caches import Caches
from tolka.backends.cpu.interpreter import BOARD_SIZE, DISMISSED, describe, interpret
from tolka.backends.cpu.layout import FRAME, MAX_TEAM, SHORTLIST, aligned_zeros
from tolka.backends.cpu.program import Pass, Program
from tolka.backends.ledger import pack
from tolka.model.parts import Floats, Integers
from tolka.search.decoder import Candidates, Request, Rows

_NOTHING = np.zeros(0, np.int64)
_NO_REQUEST = Request(0, _NOTHING, _NOTHING[None], _NOTHING)


class CpuDecoder:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._caches = Caches(program)
        self._frames = aligned_zeros(1, FRAME)
        self._frame = self._frames[0]
        self._arrays: dict[str, np.ndarray] = {}  # What the frame's addresses point to.
        self._attach("board", BOARD_SIZE, np.int64)
        self._attach("local", MAX_TEAM * program.local_stride, np.float32)
        self._frame["max_length"], self._frame["local_stride"] = program.config.max_length, program.local_stride
        self._scratch_size = 0
        self._best = Candidates(np.zeros((0, 0), np.float32), np.zeros((0, 0), np.int64), np.zeros((0, 0), np.float32))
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
        for slot, source in zip(slots, sources, strict=True):
            self._caches.start(slot, len(source))
        self._run(self._program.encode, pack(sources, slots))

    def step(self, rows: Rows, parents: Integers, request: Request) -> Candidates:
        used, count, watched, best = len(parents), request.tokens, request.watched.shape[1], self._best
        if used > len(best.tokens) or count != best.tokens.shape[1] or watched != best.watched.shape[1]:
            assert count <= SHORTLIST
            room, self._frame["count"] = 2 * used, count
            best = self._best = Candidates(
                self._attach("best_scores", room * count, np.float32).reshape(room, count),
                self._attach("best_tokens", room * count, np.int64).reshape(room, count),
                self._attach("watched_scores", room * watched, np.float32).reshape(room, watched),
            )
        self._caches.step(rows, parents)
        self._run(self._program.step, rows, request)
        return Candidates(best.log_probabilities[:used], best.tokens[:used], best.watched[:used])

    def logits(self, rows: Rows, parents: Integers) -> Floats:
        self._caches.step(rows, parents)
        self._run(self._program.logits, rows)
        buffer, count = self._program.logits_buffer, len(parents)
        matrix = self._arrays["scratch"][buffer.offset * count :][: buffer.stride * count].reshape(count, -1)
        return matrix[:, : self._program.config.vocabulary_size].copy()

    def release(self, slots: Sequence[int]) -> None:
        self._caches.release(slots)

    def _run(self, part: Pass, rows: Rows, request: Request = _NO_REQUEST) -> None:
        if (needed := part.scratch_width * len(rows.tokens)) > self._scratch_size:
            self._scratch_size = len(self._attach("scratch", 2 * needed, np.float32))
        caches, program = self._caches, self._program
        tables = caches.sources, caches.cells, caches.ledger.ancestry
        describe(self._frames, *rows, *tables, request.banned, request.constraints, request.watched, request.flags)
        interpret(program.instructions, part.first, part.last, self._frames, *program.precision)

    def _attach(self, field: str, count: int, dtype: object) -> np.ndarray:
        array = self._arrays[field] = aligned_zeros(count, dtype)
        self._frame[field] = array.ctypes.data
        return array
