"""A checkpoint's tokenizers, and the marks that tell it which languages to translate."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from tolka.config.manifest import Language, Route
from tolka.errors import TolkaError
from tolka.store.locate import read_json, read_optional_json, required
from tolka.text.sentencepiece_tokenizer import RenumberedTokenizer, SentencePieceTokenizer
from tolka.text.tokenizer import Tokenizer, pieces_of

# These two lists are not in the checkpoints' files. Their order gives the marks' ids. mBART-25 has the first 25.
_MBART_CODES = """ar_AR cs_CZ de_DE en_XX es_XX et_EE fi_FI fr_XX gu_IN hi_IN it_IT ja_XX kk_KZ ko_KR lt_LT lv_LV my_MM
ne_NP nl_XX ro_RO ru_RU si_LK tr_TR vi_VN zh_CN af_ZA az_AZ bn_IN fa_IR he_IL hr_HR id_ID ka_GE km_KH mk_MK ml_IN mn_MN
mr_IN pl_PL ps_AF pt_XX sv_SE sw_KE ta_IN te_IN th_TH tl_XX uk_UA ur_PK xh_ZA gl_ES sl_SI""".split()  # noqa: SIM905
_M2M100_CODES = """af am ar ast az ba be bg bn br bs ca ceb cs cy da de el en es et fa ff fi fr fy ga gd gl gu ha he hi
hr ht hu hy id ig ilo is it ja jv ka kk km kn ko lb lg ln lo lt lv mg mk ml mn mr ms my ne nl no ns oc or pa pl ps pt ro
ru sd si sk sl so sq sr ss su sv sw ta th tl tn tr uk ur uz vi wo xh yi yo zh zu""".split()  # noqa: SIM905
_FAIRSEQ_MARKS = ["<s>", "<pad>", "</s>", "<unk>"]


class Vocabulary(NamedTuple):
    source: Tokenizer
    target: Tokenizer
    routes: tuple[Route, ...] = ()
    before: tuple[int, ...] = ()


def read_vocabulary(config: dict[str, Any], folder: Path) -> Vocabulary:
    settings = read_optional_json(folder / "tokenizer_config.json")
    family = config["model_type"]
    if family == "marian" or (folder / "source.spm").exists():
        return _marian(folder, settings)
    if family == "t5":
        return _t5(folder, config)
    if family == "bart":
        return _bart(folder)
    if family == "mbart":
        return _mbart(folder, str(settings.get("tokenizer_class") or config.get("tokenizer_class") or ""), config)
    return _m2m100(folder, settings) if (folder / "vocab.json").exists() else _nllb(folder, settings)


def _marian(folder: Path, settings: dict[str, Any]) -> Vocabulary:
    """A model with several targets has a mark such as `>>fra<<` for each."""
    source_ids = _ids(required(folder, "vocab.json"))
    target_ids = _ids(required(folder, "target_vocab.json")) if settings.get("separate_vocabs") else source_ids
    marks = [piece for piece in source_ids if re.fullmatch(r">>[\w-]+<<", piece)]
    source = RenumberedTokenizer(required(folder, "source.spm").read_bytes(), source_ids, marks)
    target = RenumberedTokenizer(required(folder, "target.spm").read_bytes(), target_ids, marks)
    sources, targets = (
        tuple(Language(code) for code in str(settings.get(key) or "").split("+") if code)
        for key in ("source_lang", "target_lang")
    )
    if marks:
        sources = sources or (Language("mul"),)
        targets = tuple(Language(mark[2:-2], before=(source_ids[mark],)) for mark in marks)
    return Vocabulary(source, target, (Route(sources, targets),) if sources and targets else ())


def _t5(folder: Path, config: dict[str, Any]) -> Vocabulary:
    """The config names a text prefix for each task. SentencePiece loads faster, but lacks tokens added later."""
    plain = (folder / "spiece.model").exists() and not (folder / "added_tokens.json").exists()
    tokenizer = _json_tokenizer(folder) if not plain and (folder / "tokenizer.json").exists() else None
    tokenizer = tokenizer or SentencePieceTokenizer(required(folder, "spiece.model").read_bytes())
    targets: dict[str, list[Language]] = {}
    for name, task in msgspec.convert(config.get("task_specific_params") or {}, dict[str, dict[str, Any]]).items():
        if pair := re.fullmatch(r"translation_(\w+?)_to_(\w+)", name):
            prefix = tuple(tokenizer.encode(str(task.get("prefix", "")).strip()))
            targets.setdefault(pair[1], []).append(Language(pair[2], before=prefix))
    return Vocabulary(tokenizer, tokenizer, tuple(Route((Language(code),), tuple(targets[code])) for code in targets))


def _bart(folder: Path) -> Vocabulary:
    from tolka.text.json_tokenizer import JsonTokenizer, byte_level_description

    if (folder / "tokenizer.json").exists():
        tokenizer = _json_tokenizer(folder)
    else:
        files = required(folder, "vocab.json"), required(folder, "merges.txt")
        tokenizer = JsonTokenizer(byte_level_description(*files, [*_FAIRSEQ_MARKS, "<mask>"]))
    return Vocabulary(tokenizer, tokenizer, before=tuple(_tokens(tokenizer, ["<s>"]).values()))


def _mbart(folder: Path, tokenizer_class: str, config: dict[str, Any]) -> Vocabulary:
    """mBART-25 names the source's language last, and starts the decoder with the target's."""
    if (folder / "tokenizer.json").exists():
        tokenizer = _json_tokenizer(folder)
    else:
        pieces = _fairseq_pieces(folder)
        fifty = "50" in tokenizer_class if tokenizer_class else config.get("vocab_size", 0) > len(pieces) + 50
        pieces += [*_MBART_CODES[: None if fifty else 25], "<mask>"]
        tokenizer = _renumbered(folder, {piece: token for token, piece in enumerate(pieces)}, _MBART_CODES)
    marks = _tokens(tokenizer, _MBART_CODES)
    if "50" in tokenizer_class or (not tokenizer_class and len(marks) > 25):
        return _marked_first(tokenizer, marks)
    sources = tuple(Language(code, after=(token,)) for code, token in marks.items())
    targets = tuple(Language(code, start=token) for code, token in marks.items())
    return Vocabulary(tokenizer, tokenizer, (Route(sources, targets),) if marks else ())


def _m2m100(folder: Path, settings: dict[str, Any]) -> Vocabulary:
    if settings.get("language_codes", "m2m100") != "m2m100":
        raise TolkaError(f"tokenizers with language_codes={settings['language_codes']!r} are not supported")
    ids = _ids(folder / "vocab.json")
    marks = {code: len(ids) + number for number, code in enumerate(_M2M100_CODES)}
    added = {f"__{code}__": token for code, token in marks.items()}
    return _marked_first(_renumbered(folder, ids | added, added), marks)


def _nllb(folder: Path, settings: dict[str, Any]) -> Vocabulary:
    from tolka.text.json_tokenizer import JsonTokenizer

    tokenizer = JsonTokenizer(required(folder, "tokenizer.json").read_bytes())
    marks = _tokens(
        tokenizer, (code for code in tokenizer.added_pieces if re.fullmatch("[a-z]{3}_[A-Z][a-z]{3}", code))
    )
    if settings.get("legacy_behaviour"):
        raise TolkaError("NLLB tokenizers with legacy_behaviour=true are not supported")
    return _marked_first(tokenizer, marks)


def _marked_first(tokenizer: Tokenizer, marks: dict[str, int]) -> Vocabulary:
    """Source and target each open with their language's mark."""
    sources = tuple(Language(code, before=(token,)) for code, token in marks.items())
    targets = tuple(Language(code, forced=(token,)) for code, token in marks.items())
    return Vocabulary(tokenizer, tokenizer, (Route(sources, targets),) if marks else ())


def _fairseq_pieces(folder: Path) -> list[str]:
    """fairseq puts its four marks in the place of SentencePiece's three."""
    pieces = pieces_of(SentencePieceTokenizer(required(folder, "sentencepiece.bpe.model").read_bytes()))
    return _FAIRSEQ_MARKS + pieces[3:]


def _renumbered(folder: Path, ids: dict[str, int], language_marks: Iterable[str]) -> Tokenizer:
    return RenumberedTokenizer(required(folder, "sentencepiece.bpe.model").read_bytes(), ids, language_marks)


def _json_tokenizer(folder: Path) -> Tokenizer:
    from tolka.text.json_tokenizer import JsonTokenizer

    return JsonTokenizer((folder / "tokenizer.json").read_bytes())


def _tokens(tokenizer: Tokenizer, pieces: Iterable[str]) -> dict[str, int]:
    return {piece: token for piece in pieces if (token := tokenizer.token(piece)) is not None}


def _ids(path: Path) -> dict[str, int]:
    return msgspec.convert(read_json(path), dict[str, int])
