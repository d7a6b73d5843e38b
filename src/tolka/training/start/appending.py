"""Appending pieces to each kind of tokenizer, in its own format, so that other tools read the result too."""

import json
from collections.abc import Collection, Sequence
from typing import Any

from sentencepiece.sentencepiece_model_pb2 import ModelProto, TrainerSpec  # type: ignore[attr-defined]

from tolka.errors import TolkaError
from tolka.text.json_tokenizer import JsonTokenizer
from tolka.text.sentencepiece_tokenizer import RenumberedTokenizer, SentencePieceTokenizer
from tolka.text.tokenizer import Tokenizer

Piece = tuple[str, ...]  # One character, or the two pieces that merge into it.

# New unigram pieces all score just under the rarest old one, so a word takes as few as it can. This breaks ties.
_UNIGRAM_STEP = 1e-4


def appended(tokenizer: Tokenizer, rows: int, pieces: Sequence[Piece], marks: Sequence[str] = ()) -> Tokenizer:
    """New ids follow both the last piece and the model's `rows`. No text is ever cut into one of the `marks`."""
    if not pieces and not marks:
        return tokenizer
    texts = list(dict.fromkeys(map("".join, pieces)))
    if isinstance(tokenizer, RenumberedTokenizer):
        ids = _with_ids(tokenizer, rows, [*marks, *texts])
        return RenumberedTokenizer(
            _sentencepiece(tokenizer.serialized, texts), ids, [*tokenizer.language_marks, *marks]
        )
    marks = [*(f"<unused{token}>" for token in range(tokenizer.size, rows)), *marks]
    if isinstance(tokenizer, SentencePieceTokenizer):
        return SentencePieceTokenizer(_sentencepiece(tokenizer.serialized, texts, marks))
    assert isinstance(tokenizer, JsonTokenizer)
    description = json.loads(tokenizer.description)
    _append_to_json(description, tokenizer, texts, [piece for piece in pieces if len(piece) == 2], marks)
    return JsonTokenizer(json.dumps(description, ensure_ascii=False).encode())


def fully_numbered(tokenizer: Tokenizer, rows: int, characters: Collection[str]) -> Tokenizer:
    """Marian's table leaves out some of SentencePiece's pieces. Those that `characters` can spell get an id."""
    if not isinstance(tokenizer, RenumberedTokenizer):
        return tokenizer
    alphabet, pieces = {"▁", *characters}, ModelProto.FromString(tokenizer.serialized).pieces
    spelled = (each.piece for each in pieces if each.type == each.NORMAL and alphabet.issuperset(each.piece))
    return appended(tokenizer, rows, [(piece,) for piece in spelled if piece not in tokenizer.ids])


def numbered_as(tokenizer: Tokenizer, other: Tokenizer) -> Tokenizer:
    """Marian's two sides cut text differently, but may share one table of ids."""
    assert isinstance(tokenizer, RenumberedTokenizer) and isinstance(other, RenumberedTokenizer)
    return RenumberedTokenizer(tokenizer.serialized, other.ids, other.language_marks)


def _with_ids(tokenizer: RenumberedTokenizer, rows: int, pieces: list[str]) -> dict[str, int]:
    new = [piece for piece in pieces if piece not in tokenizer.ids]
    return {**tokenizer.ids, **{piece: token for token, piece in enumerate(new, max(rows, tokenizer.size))}}


def _sentencepiece(serialized: bytes, texts: list[str], marks: Sequence[str] = ()) -> bytes:
    model = ModelProto.FromString(serialized)
    known, lowest = {each.piece for each in model.pieces}, min(each.score for each in model.pieces)
    step = 1 if model.trainer_spec.model_type == TrainerSpec.BPE else _UNIGRAM_STEP  # BPE merges in order of score.
    for mark in marks:
        model.pieces.add(piece=mark, type=ModelProto.SentencePiece.CONTROL)
    for rank, text in enumerate((text for text in texts if text not in known), 1):
        model.pieces.add(piece=text, score=lowest - rank * step)
    return bytes(model.SerializeToString())


def _append_to_json(
    description: dict[str, Any], old: Tokenizer, texts: list[str], merges: list[Piece], marks: Sequence[str]
) -> None:
    model, added = description["model"], description.setdefault("added_tokens", [])
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    added += [{"id": token, "content": mark, **flags} for token, mark in enumerate(marks, old.size)]
    # The library numbers added tokens from the end of the model's own pieces, unless they are among those.
    every = [*map(old.piece, range(old.size)), *marks, *(text for text in texts if old.token(text) is None)]
    if isinstance(model["vocab"], list):
        lowest, rest = min(score for _, score in model["vocab"]), every[len(model["vocab"]) :]
        model["vocab"] += [[piece, lowest - rank * _UNIGRAM_STEP] for rank, piece in enumerate(rest, 1)]
    elif "merges" in model:
        model["vocab"] = {piece: token for token, piece in enumerate(every)}
        model["merges"] = [each.split(" ") if isinstance(each, str) else each for each in model["merges"]] + merges
    else:
        raise TolkaError(f"only BPE and unigram vocabularies can be extended, and this one is {model.get('type')}")
