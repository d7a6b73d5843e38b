"""The loss and its gradient for a batch, shared among threads a chunk of sentences at a time."""

import math
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from tolka.backends.cpu.layout import aligned_zeros, round_up
from tolka.backends.cpu.simd.processor import LANES
from tolka.backends.cpu_training import layout
from tolka.backends.cpu_training.interpreter import run_program
from tolka.backends.cpu_training.kernels import attention, loss, products
from tolka.backends.cpu_training.tape import Tape
from tolka.backends.cpu_training.threads import share
from tolka.hardware import physical_memory
from tolka.model.parts import Floats, Integers, Parameter
from tolka.model.transformer import Transformer

_CHUNK_TOKENS = 512
_FEWEST_TOKENS = 128  # With fewer, a thread would cost more in summing its gradients than it saves.


class Sentences(NamedTuple):
    """Sentence i is source[source_offsets[i] : source_offsets[i + 1]], and likewise the decoder's inputs and labels."""

    source: np.ndarray
    source_offsets: Integers
    inputs: np.ndarray
    labels: np.ndarray
    target_offsets: Integers

    def part(self, first: int, last: int, copies: int) -> "Sentences":
        def tokens(values: np.ndarray, offsets: Integers) -> Integers:
            return np.concatenate([values[offsets[first] : offsets[last]]] * copies, dtype=np.int64)

        def starts(offsets: Integers) -> Integers:
            return np.concatenate([[0], *[np.diff(offsets[first : last + 1])] * copies]).cumsum()

        source, target = self.source_offsets, self.target_offsets
        inputs, labels = tokens(self.inputs, target), tokens(self.labels, target)
        return Sentences(tokens(self.source, source), starts(source), inputs, labels, starts(target))


@dataclass(frozen=True)
class Objective:
    dropout: float = 0.0
    attention_dropout: float = 0.0
    smoothing: float = 0.0
    consistency: float = 0.0  # Above 0, each sentence runs twice, and each prediction is a label for the other.


class TrainingEngine:
    """`weights` and `gradients` are views of its memory, for an optimiser to read and change in place."""

    def __init__(self, model: Transformer, threads: int) -> None:
        self._model = model  # The program holds addresses of its position tables.
        self._parameters = model.parameters()
        self._widest = max(max(each.shape) for each in self._parameters if each.role == "matrix")
        sizes = [round_up(each.shape[0]) * math.prod(each.shape[1:]) for each in self._parameters]
        *starts, size = accumulate(sizes, initial=self._widest)
        self._places = {parameter.name: start for parameter, start in zip(self._parameters, starts, strict=True)}
        self._tape = Tape(model, self._places)
        self._weights, self._packed = aligned_zeros(size, np.float32), aligned_zeros(self._tape.packed_size, np.float32)
        threads = max(1, int(min(threads, physical_memory() / 4 / self._weights.nbytes)))  # Each has its gradients.
        self._workers = [_Worker(size, model.config.table_width) for _ in range(threads)]
        self.weights = {each.name: self._view(self._weights, each) for each in self._parameters}
        self.gradients = {each.name: self._view(self._workers[0].gradients, each) for each in self._parameters}

    def clear_gradients(self) -> None:
        self._workers[0].gradients.fill(0)

    def accumulate(self, batch: Sentences, objective: Objective, weight: float, random: np.random.Generator) -> float:
        """Add `weight` times the gradient of the summed loss, and return that loss."""
        copies, output = 2 if objective.consistency else 1, self._model.output.weight
        totals = (batch.source_offsets + batch.target_offsets) * copies / 2
        workers = self._workers[: max(1, int(totals[-1] // _FEWEST_TOKENS))]
        count = len(workers) * max(1, round(totals[-1] / _CHUNK_TOKENS / len(workers)))
        edges = np.searchsorted((totals[1:] + totals[:-1]) / 2, np.linspace(0, totals[-1], count + 1)).tolist()
        longest = int(max(np.diff(batch.source_offsets).max(), np.diff(batch.target_offsets).max()))
        table = self.weights[output.name]
        arrays = {
            "weights": self._weights,
            "packed": self._packed,
            "mean_output": np.einsum("ij->j", table) / np.float32(len(table)),
            "thresholds": random.random(layout.DRAWS + round_up(len(table)), np.float32),
            "masks": layout.dropout_masks(objective.dropout, self._widest, random),
            "attention_masks": layout.dropout_masks(objective.attention_dropout, longest + LANES, random),
        }
        frame = np.zeros(1, layout.FRAME)
        layout.enter(frame, **arrays)
        frame["weight"], frame["smoothing"] = weight / copies, objective.smoothing
        frame["consistency"] = objective.consistency

        def pack(task: int) -> None:
            workers[task].prepare(frame, self._local_size(0, 0))
            run_program(self._tape.packing[task :: len(workers)].copy(), workers[task].frame)

        def learn(task: int) -> None:
            for index in range(task, count, len(workers)):
                if edges[index] < edges[index + 1]:
                    chunk = batch.part(edges[index], edges[index + 1], copies)
                    rows = max(len(chunk.source), len(chunk.inputs))
                    workers[task].learn(self._tape, chunk, rows, self._local_size(rows, longest), index << 48)

        def merge(task: int) -> None:
            first, *others = (np.array_split(worker.gradients, len(workers))[task] for worker in workers)
            for other in others:
                first += other
                other.fill(0)

        try:
            share(pack, len(workers))
            share(learn, len(workers))
        finally:  # After a failure too, so that clearing the gradients clears them all.
            share(merge, len(workers))
        self.gradients[output.name] += sum(worker.summed_hidden for worker in workers) / np.float32(len(table))
        return float(sum(worker.frame["loss"][0] for worker in workers)) / copies

    def _local_size(self, rows: int, longest: int) -> int:
        words, width = self._model.output.weight.shape
        sizes = products.local_size(self._widest, rows), attention.local_size(self._widest, longest)
        return max(*sizes, loss.local_size(width, words))

    def _view(self, memory: Floats, parameter: Parameter) -> Floats:
        return memory[self._places[parameter.name] :][: math.prod(parameter.shape)].reshape(parameter.shape)


class _Worker:
    """One thread's memory."""

    def __init__(self, parameters: int, width: int) -> None:
        self.gradients, self.summed_hidden = aligned_zeros(parameters, np.float32), aligned_zeros(width, np.float32)
        self.frame = np.zeros(1, layout.FRAME)
        self._arrays = {name: aligned_zeros(0, np.float32) for name in ("scratch", "local")}

    def prepare(self, frame: np.ndarray, local_size: int) -> None:
        self.frame[:], self.summed_hidden[:] = frame, 0
        layout.enter(self.frame, gradients=self.gradients, summed_hidden=self.summed_hidden)
        self._reserve("local", local_size)

    def learn(self, tape: Tape, chunk: Sentences, rows: int, local_size: int, seed: int) -> None:
        frame, capacity = self.frame[0], round_up(rows + LANES, 64)
        self._reserve("scratch", capacity * tape.row_size)
        self._reserve("local", local_size)
        frame["capacity"], frame["seed"], frame["sentences"] = capacity, seed, len(chunk.source_offsets) - 1
        frame["rows"], frame["labels"] = (len(chunk.source), len(chunk.inputs)), chunk.labels.ctypes.data
        frame["tokens"] = chunk.source.ctypes.data, chunk.inputs.ctypes.data
        frame["offsets"] = chunk.source_offsets.ctypes.data, chunk.target_offsets.ctypes.data
        run_program(tape.program, self.frame)

    def _reserve(self, name: str, size: int) -> None:
        if len(self._arrays[name]) < size:
            self._arrays[name] = aligned_zeros(size + size // 4, np.float32)
        self.frame[name] = self._arrays[name].ctypes.data
