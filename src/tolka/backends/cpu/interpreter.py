"""Running a program, alone or with a team of helper threads.

The leader posts an instruction's tasks on a board, and whoever is free claims one. It waits only for tasks that were
claimed, so a helper that is late or has lost its processor holds nobody up.
"""

import numpy as np

from tolka.backends.cpu import layout
from tolka.backends.cpu.kernels.causal_attention import attend_to_target, remember_target
from tolka.backends.cpu.kernels.linear import linear
from tolka.backends.cpu.kernels.output import choose, survey
from tolka.backends.cpu.kernels.positions import position_heads
from tolka.backends.cpu.kernels.rows import combine, embed, norm, quantise
from tolka.backends.cpu.kernels.source_attention import attend_to_source, remember_source
from tolka.backends.cpu.kernels.sparse import sparse_linear, thin
from tolka.backends.cpu.layout import Precision, Record
from tolka.backends.cpu.simd.atomics import fetch_add, give_way, observe, pause, publish
from tolka.backends.cpu.simd.pointers import Pointer, pointer
from tolka.jit import entry_point, kernel
from tolka.model.parts import Integers

# Places on the board, a cache line apart.
UNCLAIMED, POSTED, FINISHED, DISMISSED = 0, 1, 8, 16
BOARD_SIZE = 24

WORTH_SHARING = 100_000  # Multiplications: about 2 microseconds, several times the cost of handing over a task.
_SPINS_BEFORE_GIVING_WAY = 2000


@kernel
def _execute(op: Record, frame: Record, precision: Precision, task: int, tasks: int) -> None:
    if op.operation == layout.LINEAR:
        linear(op, frame, precision, task, tasks)
    elif op.operation == layout.QUANTISE:
        quantise(op, frame, precision, task, tasks)
    elif op.operation == layout.NORM:
        norm(op, frame, precision, task, tasks)
    elif op.operation == layout.ATTEND and op.causal:
        attend_to_target(op, frame, precision, task, tasks)
    elif op.operation == layout.ATTEND:
        attend_to_source(op, frame, precision, task, tasks)
    elif op.operation == layout.REMEMBER and op.causal:
        remember_target(op, frame, precision, task, tasks)
    elif op.operation == layout.REMEMBER:
        remember_source(op, frame, precision, task, tasks)
    elif op.operation == layout.THIN:
        thin(op, frame, precision, task, tasks)
    elif op.operation == layout.SPARSE:
        sparse_linear(op, frame, precision, task, tasks)
    elif op.operation == layout.EMBED:
        embed(op, frame, precision, task, tasks)
    elif op.operation == layout.COMBINE:
        combine(op, frame, precision, task, tasks)
    elif op.operation == layout.POSITION:
        position_heads(op, frame, precision, task, tasks)
    elif op.operation == layout.SURVEY:
        survey(op, frame, precision, task, tasks)
    else:
        choose(op, frame, precision, task, tasks)


@kernel
def _help_or_wait(program: np.ndarray, frame: Record, board: Pointer, precision: Precision, spins: int) -> int:
    """Do one posted task if there is one. Returns how many times in a row there was none."""
    task = fetch_add(board + UNCLAIMED, -1) if observe(board + UNCLAIMED) > 0 else 0  # The leader keeps task 0.
    if task > 0:
        _execute(program[board[POSTED]], frame, precision, task, frame.team)
        fetch_add(board + FINISHED, 1)
        return 0
    pause()
    if spins >= _SPINS_BEFORE_GIVING_WAY:
        give_way()
    return spins + 1


@entry_point
def interpret(
    program: np.ndarray,
    first: int,
    last: int,
    frames: np.ndarray,
    weight: np.generic,
    stored: np.generic,
    query: np.generic,
) -> None:
    """Run instructions `first` to `last` as the leader; or, if there are none, help until dismissed."""
    frame, precision, spins = frames[0], Precision(weight, stored, query), 0
    board = pointer(frame.board, np.int64)
    while first == last and not observe(board + DISMISSED):
        spins = _help_or_wait(program, frame, board, precision, spins)
    for index in range(first, last):
        tasks = frame.team if program[index].cost * frame.rows >= WORTH_SHARING else 1
        if tasks > 1:
            board[POSTED], board[FINISHED] = index, 0
            publish(board + UNCLAIMED, tasks - 1)
        _execute(program[index], frame, precision, 0, tasks)
        while tasks > 1 and observe(board + FINISHED) < tasks - 1:
            spins = _help_or_wait(program, frame, board, precision, spins)


@entry_point
def describe(
    frames: np.ndarray,
    tokens: Integers,
    positions: Integers,
    offsets: Integers,
    slots: Integers,
    sources: Integers,
    cells: Integers,
    ancestry: np.ndarray,
    banned: Integers,
    constraints: Integers,
    watched: Integers,
    flags: np.ndarray,
) -> None:
    """Enter a pass's arrays in the frame. Taking this many addresses in Python would outlast a small model's step."""
    frame = frames[0]
    frame.rows, frame.groups = len(tokens), len(slots)
    frame.tokens, frame.positions, frame.cells = tokens.ctypes.data, positions.ctypes.data, cells.ctypes.data
    frame.offsets, frame.slots, frame.banned = offsets.ctypes.data, slots.ctypes.data, banned.ctypes.data
    frame.sources, frame.ancestry = sources.ctypes.data, ancestry.ctypes.data
    frame.constraints, frame.constraint_stride = constraints.ctypes.data, constraints.shape[1]
    frame.watched, frame.watched_stride, frame.flags = watched.ctypes.data, watched.shape[1], flags.ctypes.data
