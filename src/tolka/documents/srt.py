"""SubRip subtitles. The format has no specification, so this reads what players read."""

import re

from tolka.documents.contract import Translate
from tolka.documents.cues import Cue, Dialect
from tolka.documents.subtitles import find_timings, translate_cues
from tolka.errors import TolkaError

_TAG = re.compile(r"</?[a-zA-Z][^<>\r\n]*+>|< ?/? ?[bisu] ?>|\{(?:\\|[a-zA-Z]:|/?[biu](?=\}))[^{}\r\n]*+\}")
_MARKUP = re.compile(r"<(?=[/a-zA-Z]| [/ ]*+[a-zA-Z]++ ?>)|\{(?=\\|[a-zA-Z]:|/?[biu]\})|(?<=[-–—])>|(?<=- )>")
_LOOK_ALIKES = {"<": "‹", ">": "›", "{": "｛"}  # The format has no way to escape a character.
_TIME = re.compile(r"(?<=[0-9]):(?=[0-9]{1,2}:[0-9]{1,2}[.,][0-9])")


def translate(text: str, translate: Translate) -> str:
    cues = find_timings(text)
    if not cues and text.strip():
        raise TolkaError("not an SRT file: it has no timing such as 00:01:02,000 --> 00:01:04,500")
    return translate_cues(
        text, [_without_next_number(text, cue) for cue in cues], Dialect(_TAG, str, _escape), translate
    )


def _escape(text: str) -> str:
    if len(_TIME.findall(text)) > 1:  # Some readers take any line with two times for a timing.
        text = _TIME.sub("∶", text)
    return _MARKUP.sub(lambda found: _LOOK_ALIKES[found[0]], text)


def _without_next_number(text: str, cue: Cue) -> Cue:
    body = text[cue.start : cue.end].rstrip()
    last_line = max(body.rfind("\n"), body.rfind("\r")) + 1
    numbered = cue.end < len(text) and body[last_line:].strip(" \t\ufeff").isdigit()
    return cue._replace(end=cue.start + (last_line if numbered else len(body)))
