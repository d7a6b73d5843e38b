"""Attention in PyTorch: a function for each `Site.method`, from `Heads` to [sentences, heads, queries, features]."""

from collections.abc import Callable
from dataclasses import replace

import torch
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


def attention_weights(heads: Heads) -> Tensor:
    """[sentences, heads, queries, keys], by any method: it is what mixing one-hot values gives."""
    one_hot = torch.eye(heads.keys.shape[2]).to(heads.values).expand(*heads.keys.shape[:3], -1)
    return METHODS[heads.site.method](replace(heads, values=one_hot, dropout=0.0, earlier=None))
