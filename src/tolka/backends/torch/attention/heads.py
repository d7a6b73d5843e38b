"""The inputs of one attention site, padded and split into heads."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from tolka.backends.torch.batch import resident
from tolka.model.parts import Linear, Parameter, Rotation, ScoreBias, Site


@dataclass(frozen=True)
class Heads:
    """Every tensor starts with [sentences, heads, tokens]. Positions and `real` may have 1 for the first two."""

    site: Site
    parameters: Mapping[str, Tensor]
    project: Callable[[Linear, Tensor], Tensor]
    dropout: float
    queries: Tensor
    keys: Tensor
    values: Tensor
    query_positions: Tensor
    key_positions: Tensor
    real: Tensor  # False for keys that are padding.
    whole: bool  # Queries and keys are whole sentences, each in order from position 0.
    earlier: tuple[Tensor, Tensor] | None = None  # The keys and values as later segments see them.

    def table(self, table: Parameter | np.ndarray) -> Tensor:
        return table_of(table, self.parameters, self.queries)

    def turned(self) -> "Heads":
        """With RoPE applied, if the site has it."""
        rotation, earlier = self.site.rotation, self.earlier
        if rotation is None:
            return self
        return replace(
            self,
            queries=turn(self.queries, rotation, self.query_positions),
            keys=turn(self.keys, rotation, self.key_positions),
            earlier=earlier and (turn(earlier[0], rotation, self.key_positions), earlier[1]),
        )


def table_of(table: Parameter | np.ndarray, parameters: Mapping[str, Tensor], like: Tensor) -> Tensor:
    return parameters[table.name] if isinstance(table, Parameter) else resident(table, like.device)


def bias_table(bias: ScoreBias, parameters: Mapping[str, Tensor], like: Tensor) -> Tensor:
    """[buckets, the site's heads]."""
    table = table_of(bias.table, parameters, like)
    return table if bias.columns is None else table.index_select(1, table_of(bias.columns, parameters, like))


def turn(x: Tensor, rotation: Rotation, positions: Tensor) -> Tensor:
    """An odd last feature has no partner, and stays as it is."""
    cos, sin = (resident(table, x.device)[positions] for table in (rotation.cosines, rotation.sines))
    a, b, rest = x.split([cos.shape[-1], cos.shape[-1], x.shape[-1] % 2], dim=-1)
    return torch.cat([a * cos - b * sin, b * cos + a * sin, rest], dim=-1).to(x.dtype)


def keys_and_values(site: Site, x: Tensor) -> Tensor:
    """From [..., features] to [..., 2 or 1, heads, head_width], with each grouped head repeated for its queries."""
    x = x.unflatten(-1, (-1, site.key_value_heads, site.head_width))
    return x if site.key_value_heads == site.heads else x.repeat_interleave(site.heads // site.key_value_heads, -2)
