"""The model's operations, recorded as instructions."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace

import numpy as np

from tolka.backends.cpu import layout
from tolka.backends.cpu.interpreter import WORTH_SHARING
from tolka.backends.cpu.layout import round_up
from tolka.backends.cpu.packing import Packer
from tolka.backends.cpu.scratch import Buffer, tabulate
from tolka.backends.cpu.simd.processor import PANEL, SPARSE_PANEL
from tolka.config.model import Activation, ModelConfig
from tolka.model.attention import KINDS
from tolka.model.parts import Embedding, Linear, Norm, Site

_ELEMENTWISE_COST = 8  # One value of a norm or the like, in multiplications of a matrix product.
_ATTENTION_COST = 200  # One feature of a query, at the length of a typical sentence.
_SPARSE_FROM = 1024  # Inputs. Narrower ReLU layers have too few zeros to repay listing the rest.
_SPARSE_GAIN = 4


def unsupported(config: ModelConfig) -> str | None:
    """The setting that the kernels lack for this model, which then runs on the torch back end."""
    kinds = {name: str(kind) for name, kind in config.variants().items() if name.endswith("attention")}
    return next((f"model.{name}={kind}" for name, kind in kinds.items() if KINDS[kind].method != "dot"), None)


@dataclass(frozen=True)
class View:
    """A tensor: some columns of a buffer."""

    buffer: Buffer
    width: int
    column: int = 0
    rectified: bool = False  # Straight from a ReLU.


class Recorder:
    """Batches are only known when the program runs, so they are None here. A memory is an offset into a cache."""

    def __init__(self, packer: Packer) -> None:
        self._packer = packer
        self._instructions: list[dict[str, float | Buffer]] = []
        self.cache_widths = {"source": 0, "target": 0}  # Values for each token.
        self._caches: dict[Hashable, int] = {}

    def __len__(self) -> int:
        return len(self._instructions)

    def embed(self, embedding: Embedding, batch: None) -> View:
        return self._record(
            layout.EMBED,
            None,
            embedding.table.shape[1],
            weight=self._packer.embedding(embedding.table),
            bias=0 if embedding.added is None else self._packer.positions(embedding.added),
            factor=embedding.scale,
        )

    def linear(
        self,
        layer: Linear,
        x: View,
        activation: Activation | None = None,
        gate: View | None = None,
        residual: View | None = None,
    ) -> View:
        outputs, inputs = layer.weight.shape
        sparse = x.rectified and self._packer.in_8_bits(layer) and inputs >= _SPARSE_FROM
        if sparse and residual and not (activation or gate):
            return self._sparse_linear(layer, x, residual)
        x, product = self._product(layer, x)
        y = self._record(
            layout.LINEAR,
            x,
            outputs,
            cost=outputs * inputs,
            activation=layout.ACTIVATIONS[activation],
            gate=gate.buffer if gate else layout.ABSENT,
            residual=residual.buffer if residual else layout.ABSENT,
            **product,
        )
        return replace(y, rectified=activation == "relu" and not (gate or residual))

    def norm(self, layer: Norm, x: View) -> View:
        (gain, bias), centred = self._packer.norm(layer), layout.AFFINE if layer.statistics else layer.centred
        return self._record(layout.NORM, x, x.width, weight=gain, bias=bias, centred=centred, factor=layer.epsilon)

    def combine(self, x: View, scale: float, y: View | None = None) -> View:
        return self._record(layout.COMBINE, x, x.width, factor=scale, residual=y.buffer if y else layout.ABSENT)

    def detach(self, x: View) -> None:
        return None

    def in_chunks(self, rows: int, function: Callable[[View, View], View], x: View, y: View) -> View:
        return function(x, y)

    def split(self, x: View, features: int) -> tuple[View, View]:
        """Only `remember` and `attend` accept the parts."""
        return replace(x, width=features), replace(x, width=x.width - features, column=x.column + features)

    def remember(self, site: Site, keys_values: View, batch: None, detached: View | None = None) -> int:
        side = "target" if site.kind == "causal" else "source"
        # An encoder layer's keys are of no use after it, so those layers share a cache.
        owner = (site.key_value_heads, site.head_width) if site.kind == "encoder" else site.name
        fields = self._head_fields(site)
        if owner not in self._caches:
            self._caches[owner] = self.cache_widths[side]
            self.cache_widths[side] += 2 * site.key_value_heads * fields["head_stride"]
        if site.rotation:
            self._position(site, keys_values, site.key_value_heads, weight=self._packer.rotation(site.rotation))
        self._record(layout.REMEMBER, keys_values, 0, cache=self._caches[owner], **fields)
        return self._caches[owner]

    def attend(self, site: Site, queries: View, batch: None, memory: int) -> View:
        relative, reach = site.relative_keys, site.reach
        if site.rotation:
            self._position(site, queries, site.heads, weight=self._packer.rotation(site.rotation))
        if relative:
            self._position(site, queries, site.heads, bias=self._packer.vector(relative.content_bias, site.width))
        return self._record(
            layout.ATTEND,
            queries,
            site.width,
            cost=_ATTENTION_COST * site.width,
            cache=memory,
            factor=site.scale,
            bias=self._packer.score_bias(site),
            scales=self._packer.relative_keys(relative) if relative else 0,
            reach=self._packer.reach(reach) if reach else 0,
            global_tokens=reach.global_tokens if reach else 0,
            **self._head_fields(site),
        )

    def choose_tokens(self, output: Linear, x: View) -> None:
        """The output layer, as far as the frame's best tokens and their log-probabilities."""
        x, product = self._product(output, x)
        summary_width = 2 * layout.VOCABULARY_PARTS + layout.MAX_TEAM * layout.TALLY
        summary = self._record(layout.SURVEY, x, summary_width, cost=WORTH_SHARING, **product)  # A list from each.
        self._record(layout.CHOOSE, summary, 0)

    def finish(self, base: int) -> np.ndarray:
        """The instructions, for weights packed at `base`."""
        program, _ = tabulate(self._instructions, layout.INSTRUCTION)
        for name in ("weight", "bias", "scales", "starts", "reach"):
            program[name][program[name] != 0] += base
        return program

    def _sparse_linear(self, layer: Linear, x: View, residual: View) -> View:
        outputs, inputs = layer.weight.shape
        packed, depth = self._packer.linear(layer, sparse=True), x.buffer.stride // 4
        return self._record(
            layout.SPARSE,
            self._record(layout.THIN, x, 2 + 5 * depth, weight=packed.factors),
            outputs,
            cost=outputs * inputs // _SPARSE_GAIN,
            residual=residual.buffer,
            weight=packed.weight,
            scales=packed.scales,
            bias=packed.bias,
            depth=depth,
            panels=round_up(outputs, SPARSE_PANEL) // SPARSE_PANEL,
        )

    def _position(self, site: Site, x: View, heads: int, **tables: int) -> None:
        self._record(layout.POSITION, x, 0, heads=heads, width=site.head_width, **tables)

    def _head_fields(self, site: Site) -> dict[str, int]:
        stride = round_up(site.head_width, layout.HEAD_MULTIPLE)
        sizes = {
            "heads": site.heads,
            "key_heads": site.key_value_heads,
            "width": site.head_width,
            "head_stride": stride,
        }
        depth = stride * self._packer.precision.query.itemsize // 4
        return {**sizes, "depth": depth, "quantised": self._packer.quantised, "causal": site.kind == "causal"}

    def _product(self, layer: Linear, x: View) -> tuple[View, dict[str, int]]:
        """The input as the product needs it, and the instruction's fields that describe the product."""
        depth, quantised = x.buffer.stride, self._packer.in_8_bits(layer)
        packed = self._packer.linear(layer)._asdict()
        factors = packed.pop("factors")
        if quantised:
            depth //= 4
            x = self._record(layout.QUANTISE, x, depth + 1, weight=factors)
        return x, {**packed, "depth": depth, "quantised": quantised, "panels": round_up(layer.weight.shape[0]) // PANEL}

    def _record(self, operation: int, x: View | None, outputs: int, **fields: float | Buffer) -> View:
        y = View(Buffer(round_up(outputs)), outputs)
        common = {"operation": operation, "cost": _ELEMENTWISE_COST * (x or y).width}
        inputs: dict[str, float | Buffer] = (
            {"x": x.buffer, "x_stride": x.buffer.stride, "x_column": x.column, "width": x.width} if x else {}
        )
        self._instructions.append({**common, **inputs, "y": y.buffer, "y_stride": y.buffer.stride, **fields})
        return y
