"""WebVTT subtitles."""

import html
import re

from tolka.documents.contract import Translate
from tolka.documents.cues import LINE_END, Cue, Dialect
from tolka.documents.subtitles import find_timings, translate_cues
from tolka.errors import TolkaError

# A ruby annotation gives the source's pronunciation, so it counts as one tag.
_TAG = re.compile(r"<rt>[^<>\r\n]*+</rt>|</?[a-zA-Z0-9][^<>\r\n]*+>")
_ESCAPES = str.maketrans(
    {"&": "&amp;", "<": "&lt;", ">": "&gt;", "\xa0": "&nbsp;", "\u200e": "&lrm;", "\u200f": "&rlm;"}
)
_ENTITY = re.compile(r"&#?\w{1,32};")
_DIALECT = Dialect(
    _TAG,
    lambda text: _ENTITY.sub(lambda found: re.sub("[\r\n]", " ", html.unescape(found[0])), text),
    lambda text: text.translate(_ESCAPES),
)
_NOT_A_CUE = re.compile(r"(?:NOTE|STYLE|REGION)\b")


def translate(text: str, translate: Translate) -> str:
    if text.strip() and not text.lstrip().startswith("WEBVTT"):
        raise TolkaError("not a WebVTT file: it does not start with WEBVTT")
    return translate_cues(text, [_own_text(text, cue, translate) for cue in find_timings(text)], _DIALECT, translate)


def _own_text(text: str, cue: Cue, translate: Translate) -> Cue:
    """It ends at an empty line. Players show a line of spaces, but after text people mean it as empty."""
    ends = [found.span() for found in LINE_END.finditer(text, cue.start, cue.end)]
    lines = [(start, end) for (_, start), (end, _) in zip(ends, [*ends[1:], (cue.end, 0)], strict=False)]
    blank = [not text[start:end].strip() for start, end in lines]
    first = int(len(lines) > 1 and blank[0] and lines[0][0] < lines[0][1] and not _is_identifier(blank, 1))
    count = blank.index(True, first) if True in blank[first:] else len(lines)
    for number in range(count + 1, len(lines)):
        named = _is_identifier(blank, number) and cue.end < len(text)
        if blank[number - 1] and not (blank[number] or named or _NOT_A_CUE.match(text, lines[number][0])):
            translate.warn(cue.line + 1 + number, "this text is in no cue, so it was left as it is")
    return cue._replace(end=lines[count - 1][1] if count else cue.start)


def _is_identifier(blank: list[bool], number: int) -> bool:
    """Whether the next timing follows at once. After that line's end comes one more, empty, entry."""
    return number == len(blank) - 2 and not blank[number]
