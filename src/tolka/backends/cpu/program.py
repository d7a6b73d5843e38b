"""A model compiled for the interpreter. It never changes, so all threads share it."""

from typing import NamedTuple

from tolka.backends.cpu.layout import Precision, round_up
from tolka.backends.cpu.packing import Packer
from tolka.backends.cpu.recorder import Recorder
from tolka.backends.cpu.simd.processor import LANES, PANEL, TILE_ROWS
from tolka.model.parts import Weights
from tolka.model.transformer import Transformer


class Pass(NamedTuple):
    first: int
    last: int
    scratch_width: int  # Values of scratch for each row.


class Program:
    def __init__(self, model: Transformer, weights: Weights, precision: Precision, identity: str | None) -> None:
        self.precision, self.config = precision, model.config
        self.packer = packer = Packer(weights, precision)
        recorder = Recorder(packer)
        memories = model.encode(recorder, None)
        encoded = len(recorder)
        recorder.choose_tokens(model.output, model.decode(recorder, None, memories))
        stepped = len(recorder)
        self.logits_buffer = recorder.linear(model.output, model.decode(recorder, None, memories)).buffer
        self.packed = packer.finish(identity)  # The instructions point into this.
        self.instructions = recorder.finish(self.packed.ctypes.data)
        self.encode, self.step = self.part(0, encoded), self.part(encoded, stepped)
        self.logits = self.part(stepped, len(recorder))
        self.source_width, self.target_width = recorder.cache_widths["source"], recorder.cache_widths["target"]
        step = self.instructions[encoded:stepped]
        self.step_products = int((step["depth"] * step["panels"]).sum()) * 4 * PANEL  # For one row, roughly.
        self.local_stride = self._local_size()

    def _local_size(self) -> int:
        """Scratch for one thread: enough for a product's tile, and for either kind of attention."""
        heads = round_up(int(self.instructions["heads"].max()), LANES)
        stride, keys = int(self.instructions["head_stride"].max()), round_up(self.config.max_length)
        return round_up(TILE_ROWS * PANEL + max(heads, 2 * TILE_ROWS) * (1 + stride + keys), 64)

    def part(self, first: int, last: int) -> Pass:
        instructions = self.instructions[first:last]
        return Pass(first, last, int((instructions["y"] + instructions["y_stride"]).max()))
