"""A student that cuts text as its teacher does, but has only the pieces that its corpus needs."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain, combinations

from msgspec.structs import replace
from sentencepiece.sentencepiece_model_pb2 import ModelProto, TrainerSpec  # type: ignore[attr-defined]

from tolka.config.manifest import Language, Manifest, Route, SpecialTokens
from tolka.config.training import Settings
from tolka.data.directions import Codes
from tolka.data.vocabulary import MARKS, SPECIAL_TOKENS
from tolka.errors import TolkaError
from tolka.store.stored import StoredModel
from tolka.text.languages import choose_direction
from tolka.text.sentencepiece_tokenizer import RenumberedTokenizer, SentencePieceTokenizer
from tolka.text.tokenizer import Tokenizer
from tolka.translation.framing import Framing

_NORMAL, _CONTROL = ModelProto.SentencePiece.NORMAL, ModelProto.SentencePiece.CONTROL

type _Cutter = SentencePieceTokenizer | RenumberedTokenizer


def student_of(
    teacher: StoredModel, settings: Settings, direction: Codes, sample: Sequence[str], threads: int
) -> StoredModel:
    """Without weights, or the teacher's prefixes and language marks. `sample` has sources and targets in turn."""
    sides: Sequence[Tokenizer] = teacher.source_tokenizer, teacher.target_tokenizer
    cutters = [each for each in sides if isinstance(each, SentencePieceTokenizer | RenumberedTokenizer)]
    if cutters:
        sides, tokens = _narrowed(cutters, sample, settings.vocabulary.size, threads), SPECIAL_TOKENS
    else:  # The pieces of a `tokenizer.json` are tied to its merges and its added tokens, so it stays whole.
        tokens = SpecialTokens(start=teacher.manifest.tokens.end, end=teacher.manifest.tokens.end)
    framing = Framing(teacher.manifest, choose_direction(teacher.manifest.routes, *direction))
    longest = min(settings.model.max_length, framing.source_room + 1, framing.target_room + 1)  # That both can read.
    config = replace(settings.model, vocabulary_size=max(each.size for each in sides), max_length=longest)
    routes = (Route((Language(direction[0]),), (Language(direction[1]),)),)
    return StoredModel(Manifest(config, tokens, routes, settings.decoding), sides[0], sides[1], {})


def _narrowed(sides: Sequence[_Cutter], sample: Sequence[str], size: int | None, threads: int) -> list[Tokenizer]:
    """Pieces that a text's best segmentation does not use can go without changing it, if BPE keeps their parts."""
    protos = [ModelProto.FromString(side.serialized) for side in sides]
    known = {
        each.piece: each.type
        for side, proto in zip(sides, protos, strict=True)
        for each in proto.pieces
        if each.type != _CONTROL and side.token(each.piece) is not None
    }
    # Every character stays, so that the student can spell all that the teacher can.
    kept = dict.fromkeys([*MARKS, *(piece for piece, kind in known.items() if kind != _NORMAL or len(piece) == 1)])
    if size is not None and size < len(kept):
        raise TolkaError(f"vocabulary.size={size} is too small for the teacher's {len(kept):,} characters and marks")
    used = Counter[str]()
    for column, side in enumerate(sides):
        counts = Counter(chain.from_iterable(side.encode_many(list(sample[column::2]), threads)))
        used.update({side.piece(token): count for token, count in counts.items()})
    merging = any(proto.trainer_spec.model_type == TrainerSpec.BPE for proto in protos)
    for piece, _ in used.most_common():
        parts = [piece[start:end] for start, end in combinations(range(len(piece) + 1), 2)] if merging else [piece]
        new = dict.fromkeys(part for part in parts if part in known and part not in kept)
        if size is None or len(kept) + len(new) <= size:
            kept |= new
    for proto in protos:
        pieces = [each for each in proto.pieces if each.type != _NORMAL or each.piece in kept]
        proto.ClearField("pieces")
        proto.pieces.extend(pieces)
    ids = {piece: token for token, piece in enumerate(kept)}
    return [RenumberedTokenizer(proto.SerializeToString(), ids, ()) for proto in protos]
