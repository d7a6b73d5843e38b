"""One pass over all target positions, which keeps some of its tensors for NumPy to read."""

import copy
from collections.abc import Hashable

import numpy as np

from tolka.backends.cpu.decoder import CpuDecoder
from tolka.backends.cpu.packing import Packer
from tolka.backends.cpu.program import Pass, Program
from tolka.backends.cpu.recorder import Recorder, View
from tolka.backends.engine import Sentences
from tolka.backends.ledger import pack
from tolka.model.parts import Floats
from tolka.model.transformer import Transformer


class KeepingRecorder[Key: Hashable](Recorder):
    """A subclass notes in `kept` the tensors that it wants."""

    def __init__(self, packer: Packer) -> None:
        super().__init__(packer)
        self.kept: dict[Key, View] = {}

    def end_pass(self) -> dict[Key, View]:
        """A buffer's place is not reused until after the last instruction that mentions it."""
        kept, self.kept = self.kept, {}
        self._instructions[-1].update({f"kept {number}": view.buffer for number, view in enumerate(kept.values())})
        return kept


class WholePass[Key: Hashable]:
    """Has a program of its own over the same packed weights. It never changes, so all threads share it."""

    def __init__(self, model: Transformer, program: Program, recorder: KeepingRecorder[Key]) -> None:
        memories = model.encode(recorder, None)
        self._of_source, encoded = recorder.end_pass(), len(recorder)
        self._output = model.decode(recorder, None, memories)
        self._of_target = recorder.end_pass()
        self._program = copy.copy(program)
        self._program.instructions = recorder.finish(program.packed.ctypes.data)
        self._program.encode = self._program.part(0, encoded)
        self._decode = self._program.part(encoded, len(recorder))

    def decoder(self) -> "WholeTargetDecoder":
        return WholeTargetDecoder(self._program)

    def run(
        self, decoder: "WholeTargetDecoder", sources: Sentences, inputs: Sentences
    ) -> tuple[dict[Key, Floats], dict[Key, Floats], Floats]:
        """What was kept of the encoder's pass and of the decoder's, and the output layer's input. Rows are tokens."""
        slots, source_rows, target_rows = range(len(sources)), sum(map(len, sources)), sum(map(len, inputs))
        decoder.start(slots, sources)
        of_source = {key: decoder.read(view, source_rows) for key, view in self._of_source.items()}
        decoder.decode(self._decode, inputs)
        of_target = {key: decoder.read(view, target_rows) for key, view in self._of_target.items()}
        decoder.release(slots)
        return of_source, of_target, decoder.read(self._output, target_rows)


class WholeTargetDecoder(CpuDecoder):
    def decode(self, part: Pass, inputs: Sentences) -> None:
        """Each position is a row, whose ancestors are the rows before it."""
        rows = pack(inputs, range(len(inputs)))
        self._caches.step(rows, np.zeros_like(rows.tokens))
        ancestry = self._caches.ledger.ancestry
        for first, tokens in zip(rows.offsets, inputs, strict=False):
            own = ancestry[first : first + len(tokens), : len(tokens)]
            own[:] = own.diagonal().copy()
        self._run(part, rows)

    def read(self, view: View, rows: int) -> Floats:
        """A copy of what the last pass left there."""
        matrix = self._arrays["scratch"][view.buffer.offset * rows :][: view.buffer.stride * rows].reshape(rows, -1)
        return matrix[:, view.column :][:, : view.width].copy()
