"""Attention in PyTorch: a function for each `Site.method`, from `Heads` to [sentences, heads, queries, features]."""

from collections.abc import Callable

from torch import Tensor

from tolka.backends.torch.attention.heads import Heads
from tolka.backends.torch.attention.linear import linear_attention
from tolka.backends.torch.attention.lsh import lsh_attention
from tolka.backends.torch.attention.softmax import softmax_attention

METHODS: dict[str, Callable[[Heads], Tensor]] = {
    "dot": softmax_attention,
    "additive": softmax_attention,
    "lsh": lsh_attention,
    "linear": linear_attention,
}
