"""Text to token ids and back, with SentencePiece."""

from collections.abc import Sequence

import sentencepiece

from tolka.errors import TolkaError


class Tokenizer:
    """Special tokens such as `</s>` are never matched in text: they stay ordinary characters."""

    def __init__(self, serialized: bytes) -> None:
        self.serialized = serialized
        self._pieces = sentencepiece.SentencePieceProcessor()
        try:
            self._pieces.load_from_serialized_proto(serialized)
        except (RuntimeError, ValueError) as error:
            raise TolkaError("the vocabulary file is not a SentencePiece model") from error
        self.size: int = self._pieces.get_piece_size()
        self.unknown: int = self._pieces.unk_id()

    def encode(self, text: str) -> list[int]:
        ids: list[int] = self._pieces.encode(text)
        return ids

    def encode_many(self, texts: list[str], threads: int) -> list[list[int]]:
        ids: list[list[int]] = self._pieces.encode(texts, num_threads=threads)
        return ids

    def decode(self, ids: Sequence[int]) -> str:
        """Ids past the last piece, which pad some models' output layers, stand for no text."""
        text: str = self._pieces.decode([token for token in ids if token < self.size])
        return text

    def starts_word(self, token: int) -> bool:
        return bool(self._pieces.id_to_piece(token).startswith("▁"))

    def continues_character(self, token: int) -> bool:
        """Whether this is a later byte of a character that is spelled in bytes."""
        return bool(self._pieces.is_byte(token) and "<0x80>" <= self._pieces.id_to_piece(token) <= "<0xBF>")

    def unknown_text(self, text: str) -> list[str]:
        """The stretches of `text` that the vocabulary cannot spell."""
        pieces = self._pieces.encode(text, out_type=str)
        return [piece for piece, token in zip(pieces, self.encode(text), strict=True) if token == self.unknown]

    def non_text_tokens(self) -> list[int]:
        """The unknown piece, the marks for start, end and padding, and the bytes of control characters."""
        marks = [self.unknown, self._pieces.bos_id(), self._pieces.eos_id(), self._pieces.pad_id()]
        controls = [self._pieces.piece_to_id(f"<0x{byte:02X}>") for byte in range(0x20)]
        return sorted({token for token in marks + controls if token >= 0})
