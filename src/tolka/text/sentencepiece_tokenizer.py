"""Tokenizers from a SentencePiece file."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import compress, count

import sentencepiece

from tolka.errors import TolkaError

_CONTROL_BYTES = [f"<0x{byte:02X}>" for byte in range(0x20)]
_MARKS = ("<s>", "</s>", "<pad>", "<unk>", "<mask>")


def _load(serialized: bytes) -> sentencepiece.SentencePieceProcessor:
    processor = sentencepiece.SentencePieceProcessor()
    try:
        processor.load_from_serialized_proto(serialized)
    except (RuntimeError, ValueError) as error:
        raise TolkaError("the vocabulary file is not a SentencePiece model") from error
    return processor


class SentencePieceTokenizer:
    """With SentencePiece's own ids."""

    def __init__(self, serialized: bytes) -> None:
        self.serialized, self._processor = serialized, _load(serialized)
        self.size: int = self._processor.get_piece_size()
        self.unknown: int = self._processor.unk_id()

    def encode(self, text: str) -> list[int]:
        return list(self._processor.encode(text))

    def encode_many(self, texts: list[str], threads: int) -> list[list[int]]:
        return list(self._processor.encode(texts, num_threads=threads))

    def normalize(self, text: str) -> str:
        return str(self._processor.normalize(text))

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._processor.decode([token for token in ids if token < self.size]))

    def piece(self, token: int) -> str:
        return self._processor.id_to_piece(token)

    def token(self, piece: str) -> int | None:
        token = self._processor.piece_to_id(piece)
        return token if self.piece(token) == piece else None

    def offsets(self, text: str) -> list[tuple[int, int]]:
        return list(self._processor.encode(text, out_type="offset_mapping")["offsets"])

    def non_text_tokens(self) -> list[int]:
        marks = compress(count(), self._processor.is_control(list(range(self.size))))
        return [token for token in (self.unknown, *marks, *map(self.token, _CONTROL_BYTES)) if token is not None]


class RenumberedTokenizer:
    """SentencePiece cuts the text, and a separate table gives the ids, as in Marian and fairseq."""

    def __init__(self, serialized: bytes, ids: Mapping[str, int], language_marks: Iterable[str]) -> None:
        if "<unk>" not in ids:
            raise TolkaError("the vocabulary has no <unk>")
        self.serialized, self.ids, self.language_marks = serialized, ids, tuple(language_marks)
        self._processor = _load(serialized)
        self._pieces = {token: piece for piece, token in ids.items()}
        self.size, self.unknown = max(self._pieces) + 1, ids["<unk>"]
        self._marks = {ids[piece] for piece in (*_MARKS, *self.language_marks) if piece in ids}

    def encode(self, text: str) -> list[int]:
        return self._numbered(self._processor.encode(text, out_type=str))

    def encode_many(self, texts: list[str], threads: int) -> list[list[int]]:
        return list(map(self._numbered, self._processor.encode(texts, out_type=str, num_threads=threads)))

    def normalize(self, text: str) -> str:
        return str(self._processor.normalize(text))

    def decode(self, ids: Sequence[int]) -> str:
        written = (
            token for token in ids if token in self._pieces and (token not in self._marks or token == self.unknown)
        )
        # SentencePiece copies a piece that it does not know, such as one from the other language, word mark and all.
        return str(self._processor.decode_pieces([self._pieces[token] for token in written])).replace("▁", " ").strip()

    def piece(self, token: int) -> str:
        return self._pieces.get(token, f"<unused{token}>")

    def token(self, piece: str) -> int | None:
        return self.ids.get(piece)

    def offsets(self, text: str) -> list[tuple[int, int]]:
        return list(self._processor.encode(text, out_type="offset_mapping")["offsets"])

    def non_text_tokens(self) -> list[int]:
        unused = (token for token in range(self.size) if token not in self._pieces)
        return [*self._marks, *unused, *(self.ids[piece] for piece in _CONTROL_BYTES if piece in self.ids)]

    def _numbered(self, pieces: list[str]) -> list[int]:
        return [self.ids.get(piece, self.unknown) for piece in pieces]
