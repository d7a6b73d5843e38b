"""TinyBERT's terms (Jiao et al. 2020): a student's embeddings, hidden states and attention follow its teacher's."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from tolka.backends.torch.attention import attention_weights
from tolka.backends.torch.attention.scores import scores
from tolka.backends.torch.batch import PackedBatch
from tolka.backends.torch.operations import KeysValues, TorchOperations
from tolka.config.model import ATTENTIONS, STACKS, ModelConfig
from tolka.model.parts import Embedding, Linear, Site

_RIDGE, _TINY = 1e-2, 1e-8


class Watched:
    """Wraps a back end's operations, and notes the stacks' states and the attention of the `wanted` sites."""

    def __init__(self, operations: TorchOperations, wanted: set[str]) -> None:
        self._operations, self._wanted = operations, wanted
        self.states: dict[str, list[Tensor]] = {}  # For each stack: its embeddings, then each layer's output.
        self.attention: dict[str, Tensor] = {}  # By site: [sentences, queries, keys], the mean of its heads.

    def __getattr__(self, operation: str) -> Any:
        return getattr(self._operations, operation)

    def embed(self, embedding: Embedding, batch: PackedBatch) -> Tensor:
        x = self._operations.embed(embedding, batch)
        self.states[STACKS[len(self.states)]] = [x]
        return x

    def linear(self, layer: Linear, x: Tensor, *arguments: Any, **options: Any) -> Tensor:
        y = self._operations.linear(layer, x, *arguments, **options)
        if layer.weight.name.endswith("feed_forward.out.weight"):
            self.states[layer.weight.name.split(".")[0]].append(y)
        return y

    def attend(self, site: Site, queries: Tensor, batch: PackedBatch, memory: KeysValues) -> Tensor:
        if site.name in self._wanted:
            with torch.autocast(queries.device.type, enabled=False):
                heads = self._operations.heads(site, queries, batch, memory)
                weights = scores(heads.turned()).softmax(dim=3) if site.method == "dot" else attention_weights(heads)
                self.attention[site.name] = weights.mean(dim=1)
        return self._operations.attend(site, queries, batch, memory)

    def in_chunks(self, rows: int, function: Callable[[Tensor, Tensor], Tensor], x: Tensor, y: Tensor) -> Tensor:
        return function(x, y)


class Side(NamedTuple):
    """The student's source or target, within the teacher's."""

    real: Tensor  # [sentences, longest]: false for padding.
    rows: Tensor  # The teacher's row for each of the student's.
    lead: int  # The teacher's tokens before the student's first.


class Matching:
    """Each of the student's layers follows the teacher's layer at the same share of the stack's depth."""

    def __init__(self, student: ModelConfig, teacher: ModelConfig) -> None:
        self._depths = {}  # For each stack and each count of the student's layers, that of the teacher's.
        for stack in STACKS:
            ours, theirs = student.stack(stack).layers, teacher.stack(stack).layers
            self._depths[stack] = [-(-count * theirs // ours) for count in range(ours + 1)]
        self.sites = {
            f"{stack}.{depth}.{sublayer}": f"{stack}.{count - 1}.{sublayer}"
            for stack, sublayer in ATTENTIONS
            for depth, count in enumerate(self._depths[stack][1:])
        }

    def loss(self, student: Watched, teacher: Watched, sides: dict[str, Side]) -> Tensor:
        """The mean of the states' unexplained variance, plus the mean of the attention's divergence."""
        states = [
            unexplained(x[: len(sides[stack].rows)], teacher.states[stack][count].index_select(0, sides[stack].rows))
            for stack in STACKS
            for x, count in zip(student.states[stack], self._depths[stack], strict=True)
        ]
        terms = states, list(self._divergences(student, teacher, sides))
        return torch.stack([torch.stack(each).mean() for each in terms if each]).sum()

    def _divergences(self, student: Watched, teacher: Watched, sides: dict[str, Side]) -> Iterator[Tensor]:
        for name, ours in student.attention.items():
            if (theirs := teacher.attention.get(self.sites[name])) is None:  # Pruning has emptied it.
                continue
            queries = sides[name.split(".")[0]]
            keys = sides["encoder"] if name.endswith("cross_attention") else queries
            theirs = theirs.narrow(1, queries.lead, ours.shape[1]).narrow(2, keys.lead, ours.shape[2])
            theirs = theirs * keys.real[:, None]
            theirs = theirs / theirs.sum(dim=2, keepdim=True).clamp_min(_TINY)
            divergence = (theirs * ((theirs + _TINY).log() - (ours + _TINY).log())).sum(dim=2)
            yield (divergence * queries.real).sum() / len(queries.rows)


def unexplained(ours: Tensor, theirs: Tensor) -> Tensor:
    """The share of the teacher's variance that the best linear map of the student's states leaves over.

    TinyBERT learns that map. Solving for it in each batch needs no parameters, and the map is never behind.
    """
    x, y = (functional.layer_norm(each.float(), each.shape[1:]) for each in (ours, theirs))
    x, y = x - x.mean(dim=0), y - y.mean(dim=0)
    y = y * (y.square().mean(dim=0) + 1e-6).rsqrt()  # Or T5's few huge features would be all that counts.
    with torch.no_grad():
        gram = x.T @ x + _RIDGE * len(x) * torch.eye(x.shape[1], device=x.device)
        best = torch.linalg.solve_ex(gram, x.T @ y).result
    return functional.mse_loss(x @ best, y)
