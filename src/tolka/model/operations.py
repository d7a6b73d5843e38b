"""What a back end must supply to run the model."""

from collections.abc import Callable
from typing import Protocol, TypeVar

from tolka.config.model import Activation
from tolka.model.parts import Embedding, Linear, Norm, Site

Tensor = TypeVar("Tensor")  # [tokens, features]: the real tokens of all sentences, end to end, without padding.
Batch = TypeVar("Batch", contravariant=True)  # Those tokens' ids and positions, and where each sentence starts.
Memory = TypeVar("Memory")  # Keys and values, in whatever form the back end attends to.


class Operations(Protocol[Tensor, Batch, Memory]):
    """A back end that trains applies dropout to embeddings, attention weights and whatever joins a residual."""

    def embed(self, embedding: Embedding, batch: Batch) -> Tensor: ...

    def linear(
        self,
        layer: Linear,
        x: Tensor,
        activation: Activation | None = None,
        gate: Tensor | None = None,
        residual: Tensor | None = None,
    ) -> Tensor:
        """residual + activation(layer(x)) * gate."""

    def norm(self, layer: Norm, x: Tensor) -> Tensor: ...

    def split(self, x: Tensor, features: int) -> tuple[Tensor, Tensor]:
        """The first `features` columns, and the rest."""

    def remember(self, site: Site, keys_values: Tensor, batch: Batch, detached: Tensor | None = None) -> Memory:
        """Keep these tokens' keys and values. In stepwise decoding they join those of the earlier steps.

        Later segments see `detached` in their place: the same numbers, from inputs that take no gradient.
        """

    def attend(self, site: Site, queries: Tensor, batch: Batch, memory: Memory) -> Tensor:
        """Each query attends to the memory of its own sentence; at a causal site, up to its own position."""

    def combine(self, x: Tensor, scale: float, y: Tensor | None = None) -> Tensor:
        """scale * x + y."""

    def detach(self, x: Tensor) -> Tensor | None:
        """`x` without its gradient, or None if it has none."""

    def in_chunks(self, rows: int, function: Callable[[Tensor, Tensor], Tensor], x: Tensor, y: Tensor) -> Tensor:
        """function(x, y), which treats each row alone. A back end may save memory by giving it `rows` at a time."""
