"""Transformer-XL's positions (Dai et al. 2019): score = (q + u).k + (q + v).W r(i - j), with r a sinusoid."""

from tolka.config.model import ModelConfig
from tolka.model.parts import Linear, Parameter, RelativeKeys
from tolka.model.positions.hooks import PositionHooks, distances
from tolka.model.positions.sinusoidal import sinusoids


def xl(config: ModelConfig, stack: str) -> PositionHooks:
    r = sinusoids(-distances(config), config.width)
    heads, head_width = shape = config.stack_heads(stack), config.stack_head_width(stack)

    def relative_keys(name: str) -> RelativeKeys:
        w = Linear.named(f"{name}.relative_keys", config.width, heads * head_width, False, (config.init_scale,))
        u, v = (Parameter(f"{name}.{term}_bias", shape, "bias") for term in ("content", "distance"))
        return RelativeKeys(r, w, u, v)

    return PositionHooks(relative_keys=relative_keys)
