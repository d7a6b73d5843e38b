"""What the rest of tolka asks of a tokenizer."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Protocol


class Tokenizer(Protocol):
    """Special tokens such as `</s>` are never matched in text: they stay ordinary characters."""

    size: int  # One more than the highest id.
    unknown: int  # The id for text that the vocabulary cannot spell, or -1.

    def encode(self, text: str) -> list[int]: ...

    def encode_many(self, texts: list[str], threads: int) -> list[list[int]]: ...

    def normalize(self, text: str) -> str:
        """The characters that are cut into pieces."""

    def decode(self, ids: Sequence[int]) -> str:
        """Marks, and ids past the last piece, which pad some models' output layers, stand for no text."""

    def piece(self, token: int) -> str: ...

    def token(self, piece: str) -> int | None: ...

    def offsets(self, text: str) -> list[tuple[int, int]]:
        """The characters of each token that `encode` gives."""

    def non_text_tokens(self) -> list[int]:
        """The unknown piece, marks of all kinds, and control characters."""


def pieces_of(tokenizer: Tokenizer) -> list[str]:
    return [tokenizer.piece(token) for token in range(tokenizer.size)]


def written_offsets(tokenizer: Tokenizer, tokens: Sequence[int]) -> list[tuple[int, int]]:
    """The characters of each token in what `decode` gives. A character in several tokens belongs to the last."""
    text = tokenizer.decode(tokens)
    beginnings = (tokenizer.decode(tokens[:count]) for count in range(len(tokens) + 1))
    return list(pairwise(accumulate((len(each) if text.startswith(each) else 0 for each in beginnings), max)))


def starts_word(piece: str) -> bool:
    """In SentencePiece's spelling, or in that of byte-level BPE."""
    return piece.startswith(("▁", "Ġ"))


def is_byte(piece: str) -> bool:
    """Whether this is one of the pieces with which SentencePiece spells a character that it lacks."""
    return len(piece) == len("<0x00>") and "<0x00>" <= piece <= "<0xFF>"
