"""The characters that a model cannot read, or could not write back."""

import enum
import functools
import re
import unicodedata
from collections.abc import Iterator

from tolka.text.spans import HELD, Role, Span
from tolka.text.tokenizer import Tokenizer, is_byte, pieces_of

# Scripts in which a word need not stand between spaces: Thai to Burmese, Khmer, kana, Han and Hangul.
UNSPACED = (
    r"\u0e00-\u109f\u1100-\u11ff\u1780-\u17ff\u2e80-\ua4cf\uac00-\ud7af\uf900-\ufaff\uff66-\uffdc\U00020000-\U0003ffff"
)

_PLAINER = str.maketrans(
    {
        **dict.fromkeys("‘’‚‛ʼ′", "'"),
        **dict.fromkeys("“”„‟«»「」『』", '"'),
        **dict.fromkeys("‐‑‒–—―", "-"),
        **dict.fromkeys("。।۔։።", "."),
        **dict.fromkeys("、،", ","),
        **{"؟": "?", "؛": ";"},
    }
)
_WITHIN_WORDS = "\xad\u200b\u2060"  # Hints for breaking lines, which mean nothing in a translation.
_STYLED = ("<font>", "<super>", "<sub>", "<circle>", "<square>", "<fraction>")
_EMOJI = r"[\p{Extended_Pictographic}\p{Regional_Indicator}\p{Emoji_Modifier}\u20e3]"


class _Kind(enum.Enum):
    READ = enum.auto()
    LETTER = enum.auto()  # Its whole word is carried over.
    SIGN = enum.auto()  # It is carried over with the letters and digits that it touches: `₹500`, `m²`.
    EMOJI = enum.auto()
    MARK = enum.auto()


def is_spaced_letter(character: str) -> bool:
    """Or a digit. False for the empty string."""
    return character.isalnum() and (character.isascii() or not re.match(f"[{UNSPACED}]", character))


class Alphabet:
    def __init__(self, source: Tokenizer, target: Tokenizer) -> None:
        self._source, self._target = source, target
        self._read: set[str] = set()  # Characters that were met before, and need no care.
        self._kind = functools.lru_cache(4096)(functools.partial(_kind, source, target))

    def reads(self, text: str) -> bool:
        if self._read.issuperset(text):
            return True
        self._read.update([each for each in set(text) - self._read if self._kind(each) is _Kind.READ])
        return self._read.issuperset(text)

    def find(self, prose: str) -> Iterator[Span]:
        """In a masked text."""
        import regex

        carried = 0
        for cluster in regex.finditer(r"\X", prose):
            start, end = cluster.span()
            if cluster[0] in self._read or cluster[0] == HELD or end <= carried:
                continue
            start = max(start + cluster[0].startswith((HELD, " ")), carried)  # Combining marks cling to anything.
            kind = self._kind(prose[start:end]) if start < end else _Kind.READ
            inside = is_spaced_letter(prose[start - 1 : start]) and is_spaced_letter(prose[end : end + 1])
            if inside and cluster[0] in "`´":  # Typed for an apostrophe.
                kind = "'"
            if isinstance(kind, str):
                if kind or inside:
                    yield Span(start, end, Role.RESPELLED, text=kind)
                    continue
                kind = _Kind.MARK
            if kind is _Kind.EMOJI or (kind is _Kind.MARK and not inside):
                yield Span(start, end, Role.MARK, ordered=kind is _Kind.MARK)
            elif kind is not _Kind.READ:
                if kind is not _Kind.LETTER or not re.match(f"[{UNSPACED}]", prose[start]):
                    start, end = _word_around(prose, start, end, carried)
                carried = end
                yield Span(start, end, Role.WORD, numeric=kind is _Kind.SIGN and prose[end - 1].isnumeric())


def _word_around(prose: str, start: int, end: int, floor: int) -> tuple[int, int]:
    def belongs(at: int) -> bool:
        if prose[at] in ".,":
            return prose[at - 1 : at].isdigit() and prose[at + 1 : at + 2].isdigit()
        return is_spaced_letter(prose[at]) or prose[at] in _WITHIN_WORDS or unicodedata.category(prose[at])[0] == "M"

    while start > floor and belongs(start - 1):
        start -= 1
    while end < len(prose) and belongs(end):
        end += 1
    return start, end


def _kind(source: Tokenizer, target: Tokenizer, cluster: str) -> _Kind | str:
    """A string is a plainer spelling, for the model to read instead."""
    category = unicodedata.category(cluster[0])
    if cluster.isspace():
        readable = cluster in " \r\n" or source.encode(f"a{cluster}a") == source.encode("a a")
        return _Kind.READ if readable else " "
    if not cluster.isascii() and category[0] != "L" and _has_emoji(cluster):
        return _Kind.EMOJI
    if cluster in _WITHIN_WORDS:
        return ""
    if category[0] == "C" and category != "Co":
        return _Kind.READ if cluster in "\u200c\u200d" else _Kind.MARK  # These two are part of some scripts' spelling.
    if (
        category[0] == "S"
        or category in ("No", "Nl", "Co")
        or unicodedata.decomposition(cluster[0]).startswith(_STYLED)
    ):
        kept = all(_spells(each, cluster) and each.decode(each.encode(cluster)) == cluster for each in (source, target))
        return _Kind.READ if kept and cluster != HELD else _Kind.SIGN
    if _spells(source, cluster):
        return _Kind.LETTER if _is_borrowed(source, target, cluster) else _Kind.READ
    plainer = unicodedata.normalize("NFKC", cluster.translate(_PLAINER))
    if plainer != cluster and _spells(source, plainer):
        return plainer
    return _Kind.MARK if category[0] == "P" else _Kind.LETTER


def _is_borrowed(source: Tokenizer, target: Tokenizer, letter: str) -> bool:
    """A Latin letter that only the source vocabulary has, and in none of its longer pieces, comes in foreign names."""
    if (
        source is target
        or letter.isascii()
        or "LATIN" not in unicodedata.name(letter[0], "")
        or _spells(target, letter)
    ):
        return False
    lower = unicodedata.normalize("NFC", letter.lower())
    return not any(lower in piece and len(piece) > 2 for piece in pieces_of(source))


def _has_emoji(cluster: str) -> bool:
    import regex

    return regex.search(_EMOJI, cluster) is not None


def _spells(tokenizer: Tokenizer, cluster: str) -> bool:
    """Bytes spell anything, but a model has hardly met what needs them, except in everyday ASCII."""
    tokens = tokenizer.encode(cluster)
    if tokenizer.unknown in tokens or not tokens:
        return False
    everyday = cluster.isascii() and unicodedata.category(cluster[0])[0] != "S"
    return everyday or not any(is_byte(tokenizer.piece(token)) for token in tokens)
