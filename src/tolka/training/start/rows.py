"""First values for the rows of new pieces.

Each is a weighted mean of old rows. Its logit is then the same mean of theirs, so it cannot win before training.
"""

import unicodedata
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from tolka.model.parts import Floats, Integers
from tolka.text.tokenizer import Tokenizer, is_byte

_STRANGERS = 3  # Rows drawn at random, which set a new row apart from the others.
_RELATIVES_SHARE = 0.75


class NewRows:
    """How the rows from `first` to the end of the `new` tokenizer follow from those before."""

    def __init__(
        self, old: Tokenizer, new: Tokenizer, first: int, banned: Collection[int], marks: Mapping[str, Sequence[int]]
    ) -> None:
        """`marks` gives the old marks that each new one is like."""
        excluded = {*old.non_text_tokens(), *banned}
        tokens = range(min(old.size, first))
        usable = [token for token in tokens if token not in excluded and not is_byte(old.piece(token))]
        allowed, random = set(usable), np.random.default_rng(0)
        self._mixtures: list[tuple[Integers, Floats]] = []
        for token in range(first, new.size):
            relatives = marks.get(new.piece(token)) or _relatives(new.decode([token]), old, allowed)
            shares = [_RELATIVES_SHARE / len(relatives) for _ in relatives]
            shares += [(1 - sum(shares)) / _STRANGERS] * _STRANGERS
            strangers = [usable[index] for index in random.integers(len(usable), size=_STRANGERS)]
            self._mixtures.append((np.array([*relatives, *strangers]), np.array(shares, np.float32)))

    def appended_to(self, table: Floats) -> Floats:
        """`table` is a matrix of embeddings or an output bias."""
        rows = np.array([shares @ table[tokens] for tokens, shares in self._mixtures], np.float32)
        return np.concatenate([table, rows.reshape(-1, *table.shape[1:])])


def _relatives(text: str, old: Tokenizer, allowed: set[int]) -> list[int]:
    """The old pieces of the nearest text that they can spell: `öl` for `Öl`, or else `Ol`."""
    unaccented = "".join(each for each in unicodedata.normalize("NFKD", text) if not unicodedata.combining(each))
    for likeness in (text, text.lower(), unaccented):
        tokens = [token for token in old.encode(likeness) if old.piece(token) != "▁"]
        if tokens and allowed.issuperset(tokens):
            return tokens
    return []
