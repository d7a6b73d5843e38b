"""A model's two tokenizers as files, and back. The files' names, which are Hugging Face's, tell their kind."""

from collections.abc import Mapping

import msgspec

from tolka.text.sentencepiece_tokenizer import RenumberedTokenizer, SentencePieceTokenizer
from tolka.text.tokenizer import Tokenizer

_PLAIN, _JSON, _MARKS = "sentencepiece.model", "tokenizer.json", "language_marks.json"
_SOURCE, _TARGET, _IDS, _TARGET_IDS = "source.spm", "target.spm", "vocab.json", "target_vocab.json"
VOCABULARY_FILES = (_PLAIN, _JSON, _MARKS, _SOURCE, _TARGET, _IDS, _TARGET_IDS)


def tokenizer_files(source: Tokenizer, target: Tokenizer) -> dict[str, bytes]:
    """Only renumbered tokenizers can differ between the sides."""
    if isinstance(source, SentencePieceTokenizer):
        return {_PLAIN: source.serialized}
    if isinstance(source, RenumberedTokenizer) and isinstance(target, RenumberedTokenizer):
        files = {_SOURCE: source.serialized, _IDS: msgspec.json.encode(source.ids)}
        files[_MARKS] = msgspec.json.encode(source.language_marks)
        if target is not source:
            files[_TARGET] = target.serialized
        if target.ids != source.ids:
            files[_TARGET_IDS] = msgspec.json.encode(target.ids)
        return files
    from tolka.text.json_tokenizer import JsonTokenizer

    assert isinstance(source, JsonTokenizer)
    return {_JSON: source.description}


def tokenizers_from(files: Mapping[str, bytes]) -> tuple[Tokenizer, Tokenizer]:
    """The source's and the target's, which are one object if they were when they were saved."""
    source: Tokenizer
    if _PLAIN in files:
        source = SentencePieceTokenizer(files[_PLAIN])
    elif _JSON in files:
        from tolka.text.json_tokenizer import JsonTokenizer

        source = JsonTokenizer(files[_JSON])
    else:
        marks = msgspec.json.decode(files[_MARKS], type=list[str])
        ids = msgspec.json.decode(files[_IDS], type=dict[str, int])
        source = RenumberedTokenizer(files[_SOURCE], ids, marks)
        if _TARGET_IDS in files:
            ids = msgspec.json.decode(files[_TARGET_IDS], type=dict[str, int])
        if _TARGET in files:
            return source, RenumberedTokenizer(files[_TARGET], ids, marks)
    return source, source
