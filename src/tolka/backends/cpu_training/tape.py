"""The model's operations, recorded as instructions, each with the instructions that undo it for the gradient."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np

from tolka.backends.cpu.layout import ABSENT, round_up
from tolka.backends.cpu.scratch import Buffer, tabulate
from tolka.backends.cpu.simd.processor import LANES, PANEL
from tolka.backends.cpu_training import layout
from tolka.config.model import ATTENTIONS, Activation, ModelConfig
from tolka.model.parts import Embedding, Linear, Norm, Parameter, Site
from tolka.model.transformer import Transformer


def unsupported(config: ModelConfig) -> str | None:
    """What the training kernels lack for this model."""
    head_widths = [config.stack_head_width(stack) for stack in ("encoder", "decoder")]
    widths = [config.width, config.table_width, *config.layer_units("encoder"), *config.layer_units("decoder")]
    for stack, sublayer in ATTENTIONS:
        widths += [len(heads) * config.stack_head_width(stack) for heads in config.layer_heads(stack, sublayer)]
    needs = {
        "model.positions=sinusoidal": config.positions == "sinusoidal",
        "model.activation=relu": config.activation == "relu",
        "model.gated=false": not config.gated,
        "model.output_bias=false": not config.output_bias,
        "no model.feed_forward_chunk": not config.feed_forward_chunk,
        **{
            f"a model without model.{name}={value}": name.endswith((".groups", "embedding_width")) or "kept_" in name
            for name, value in config.variants().items()
        },
        f"widths that are multiples of {PANEL}": all(width % PANEL == 0 for width in widths),
        f"heads whose width is a multiple of {LANES}": all(width % LANES == 0 for width in head_widths),
    }
    return next((need for need, met in needs.items() if not met), None)


@dataclass(frozen=True)
class View:
    """A tensor: the columns of a buffer from `column` on, with a row for each token of one side."""

    buffer: Buffer
    side: int
    column: int = 0


class Tape:
    """A batch is its side. `places` are the parameters' offsets; offset 0 holds zeros, for a bias that is absent."""

    def __init__(self, model: Transformer, places: Mapping[str, int]) -> None:
        self._places = places
        self._instructions: list[dict[str, float | Buffer]] = []
        self._packing: list[dict[str, float | Buffer]] = []
        self._undo: list[Callable[[], None]] = []
        self._gradients: dict[Buffer, Buffer] = {}
        self._dropouts = count(1)
        self.packed_size = 0
        ops: Any = self  # It lacks the operations that only `unsupported` models call.
        self._loss(model.output, model.decode(ops, layout.TARGET, model.encode(ops, layout.SOURCE)))
        for undo in reversed(self._undo):
            undo()
        self.program, self.row_size = tabulate(self._instructions, layout.INSTRUCTION)
        self.packing, _ = tabulate(self._packing, layout.INSTRUCTION)

    def embed(self, embedding: Embedding, batch: int) -> View:
        assert isinstance(embedding.added, np.ndarray)
        y, dropout = View(Buffer(embedding.table.shape[1]), batch), next(self._dropouts)
        fields = {"weight": self._place(embedding.table), "factor": embedding.scale}
        self._record(layout.EMBED, y, y=y.buffer, positions=embedding.added.ctypes.data, dropout=dropout, **fields)
        self._undo.append(lambda: self._record(layout.EMBED_BACK, y, dy=self._undropped(y, dropout), **fields))
        return y

    def linear(
        self,
        layer: Linear,
        x: View,
        activation: Activation | None = None,
        gate: View | None = None,
        residual: View | None = None,
    ) -> View:
        outputs, inputs = layer.weight.shape
        y, dropout = View(Buffer(outputs), x.side), next(self._dropouts) if residual else 0
        saved = Buffer(inputs // 4 + inputs // 16)  # Bytes, and room for the scales at the least capacity.
        self._record(layout.SAVE, x, inputs=inputs, x=x.buffer, y=saved)
        self._record(
            layout.PRODUCT,
            y,
            x=x.buffer,
            y=y.buffer,
            added=residual.buffer if residual else ABSENT,
            bias=self._place(layer.bias),
            rectified=bool(activation),
            dropout=dropout,
            **self._pack(layer.weight, inputs, outputs, transposed=True),
        )

        def undo() -> None:
            dy = self._gradients[y.buffer]
            if residual:  # The residual connection is its input's last use, so that gradient starts as this one.
                self._gradients[residual.buffer], dy = dy, self._undropped(y, dropout)
            if activation:
                self._record(layout.MASK, y, y=y.buffer, dy=dy, dx=dy, rectified=True)
            places = {"weight": self._place(layer.weight), "bias": self._place(layer.bias)}
            self._record(layout.WEIGHT_GRADIENT, y, inputs=inputs, x=saved, dy=dy, **places)
            added = self._gradients.get(x.buffer, ABSENT)
            packed = self._pack(layer.weight, outputs, inputs, transposed=False)
            self._record(layout.PRODUCT, x, x=dy, y=self._gradient(x), added=added, **packed)

        self._undo.append(undo)
        return y

    def norm(self, layer: Norm, x: View) -> View:
        y = View(Buffer(x.buffer.stride), x.side)
        fields: dict[str, float | Buffer] = {
            **{"x": x.buffer, "added": Buffer(2), "centred": layer.centred, "factor": layer.epsilon},
            **{"weight": self._place(layer.gain), "bias": self._place(layer.bias)},
        }
        self._record(layout.NORM, y, y=y.buffer, **fields)

        def undo() -> None:
            accumulated = x.buffer in self._gradients
            self._record(
                layout.NORM_BACK, y, dy=self._gradient(y), dx=self._gradient(x), accumulated=accumulated, **fields
            )

        self._undo.append(undo)
        return y

    def split(self, x: View, features: int) -> tuple[View, View]:
        return x, replace(x, column=features)

    def remember(self, site: Site, keys_values: View, batch: int, detached: None = None) -> View:
        return keys_values

    def attend(self, site: Site, queries: View, batch: int, memory: View) -> View:
        y = View(Buffer(site.width), batch)
        fields: dict[str, float | Buffer] = {
            **{"x": queries.buffer, "inputs": queries.buffer.stride, "dropout": next(self._dropouts)},
            **{"memory": memory.buffer, "memory_stride": memory.buffer.stride, "memory_column": memory.column},
            **{"memory_side": memory.side, "heads": site.heads, "causal": site.kind == "causal", "factor": site.scale},
        }
        self._record(layout.ATTEND, y, y=y.buffer, **fields)

        def undo() -> None:
            dy, dx, memory_gradient = map(self._gradient, (y, queries, memory))
            self._record(layout.ATTEND_BACK, y, dy=dy, dx=dx, memory_gradient=memory_gradient, **fields)

        self._undo.append(undo)
        return y

    def _loss(self, output: Linear, x: View) -> None:
        words, width = output.weight.shape
        packed = self._pack(output.weight, width, round_up(words), transposed=True)
        fields = {"outputs": words, "weight": self._place(output.weight), "factor": output.scale, **packed}
        self._record(layout.LOSS, x, x=x.buffer, dx=self._gradient(x), **fields)

    def _undropped(self, y: View, dropout: int) -> Buffer:
        masked = Buffer(y.buffer.stride)
        self._record(layout.MASK, y, dy=self._gradient(y), dx=masked, dropout=dropout)
        return masked

    def _pack(self, weight: Parameter, inputs: int, outputs: int, transposed: bool) -> dict[str, int]:
        fields = {"inputs": inputs, "packed": self.packed_size}
        source = {"weight": self._place(weight), "outputs": outputs, "transposed": transposed}
        self._packing.append({"operation": layout.PACK, **source, **fields})
        self.packed_size += layout.packed_size(inputs, outputs)
        return fields

    def _gradient(self, x: View) -> Buffer:
        return self._gradients.setdefault(x.buffer, Buffer(x.buffer.stride))

    def _place(self, parameter: Parameter | None) -> int:
        return self._places[parameter.name] if parameter else 0

    def _record(self, operation: int, result: View, **fields: float | Buffer) -> None:
        self._instructions.append(
            {"operation": operation, "side": result.side, "outputs": result.buffer.stride, **fields}
        )
