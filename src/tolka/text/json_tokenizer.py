"""Tokenizers of the `tokenizers` library, as a `tokenizer.json` describes them."""

from collections.abc import Sequence
from pathlib import Path

import tokenizers

from tolka.errors import TolkaError


def byte_level_description(vocabulary: Path, merges: Path, marks: list[str]) -> bytes:
    """What `tokenizer.json` would hold for GPT-2's pair of files."""
    try:
        tokenizer = tokenizers.ByteLevelBPETokenizer(str(vocabulary), str(merges))
    except Exception as error:
        raise TolkaError(f"{vocabulary.name} or {merges.name} is invalid: {error}") from error
    tokenizer.add_special_tokens(marks)
    return str(tokenizer.to_str()).encode()


class JsonTokenizer:
    def __init__(self, description: bytes) -> None:
        try:
            self._inner = tokenizers.Tokenizer.from_buffer(description)
        except Exception as error:  # The library raises nothing more specific.
            raise TolkaError(f"tokenizer.json is invalid: {error}") from error
        self.description = description
        self._inner.no_truncation()
        self._inner.no_padding()
        self._inner.encode_special_tokens = True
        added = self._inner.get_added_tokens_decoder()
        self.size: int = max(self._inner.get_vocab_size(with_added_tokens=False), max(added, default=0) + 1)
        unknown = self.token("<unk>")
        self.unknown = -1 if unknown is None else unknown
        self._marks = {token for token, entry in added.items() if entry.special} - {self.unknown}
        self.added_pieces: list[str] = [entry.content for entry in added.values()]

    def encode(self, text: str) -> list[int]:
        return self._without_marks(self._inner.encode(text, add_special_tokens=False).ids)

    def encode_many(self, texts: list[str], threads: int) -> list[list[int]]:
        """The library has one pool of threads for the whole process, so `threads` does not bind it."""
        encodings = self._inner.encode_batch_fast(texts, add_special_tokens=False)
        return [self._without_marks(encoding.ids) for encoding in encodings]

    def normalize(self, text: str) -> str:
        return str(self._inner.normalizer.normalize_str(text)) if self._inner.normalizer else text

    def decode(self, ids: Sequence[int]) -> str:
        written = [token for token in ids if token not in self._marks]
        return str(self._inner.decode(written, skip_special_tokens=False)).strip()

    def piece(self, token: int) -> str:
        return self._inner.id_to_token(token) or f"<unused{token}>"

    def token(self, piece: str) -> int | None:
        token: int | None = self._inner.token_to_id(piece)
        return token

    def offsets(self, text: str) -> list[tuple[int, int]]:
        encoding = self._inner.encode(text, add_special_tokens=False)
        spelled = (self._without_marks([token]) for token in encoding.ids)
        return [span for tokens, span in zip(spelled, encoding.offsets, strict=True) for _ in tokens]

    def non_text_tokens(self) -> list[int]:
        line_breaks = [self.token(piece) for piece in ("Ċ", "č", "<0x0A>", "<0x0D>")]
        return [token for token in (*self._marks, self.unknown, *line_breaks) if token is not None and token >= 0]

    def _without_marks(self, ids: list[int]) -> list[int]:
        """A unigram vocabulary holds its marks as ordinary pieces too."""
        if self._marks.isdisjoint(ids):
            return ids
        return [part for token in ids for part in (self._spelled(token) if token in self._marks else [token])]

    def _spelled(self, mark: int) -> list[int]:
        return [self.unknown if token is None else token for token in map(self.token, self.piece(mark))]
