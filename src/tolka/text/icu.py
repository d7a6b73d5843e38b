"""ICU messages that choose among branches of prose: `{n, plural, one {# file} other {# files}}`."""

import re
from typing import NamedTuple

from tolka.errors import TolkaError
from tolka.text.spans import Range

MAX_NESTING = 16

_HEAD = re.compile(r"\{\s*+[\w.]++\s*+,\s*+(plural|selectordinal|select)\s*+,(?:\s*+offset:\s*+\d++)?")
_SELECTOR = re.compile(r"\s*+=?[\w.-]++\s*+\{")
_TAIL = re.compile(r"\s*+\}")


class Choice(NamedTuple):
    start: int
    end: int
    branches: list[Range]  # Without their braces.
    counts: bool  # Whether `#` in a branch stands for the number.


def find_choices(text: str) -> list[Choice]:
    """The outermost ones that are well-formed."""
    if not _HEAD.search(text):
        return []
    closing, choices = _closing_braces(text), list[Choice]()
    for head in _HEAD.finditer(text):
        if choices and head.start() < choices[-1].end:
            continue
        branches, at = [], head.end()
        while (selector := _SELECTOR.match(text, at)) and selector.end() - 1 in closing:
            branches.append((selector.end(), closing[selector.end() - 1]))
            at = branches[-1][1] + 1
        if branches and (tail := _TAIL.match(text, at)):
            choices.append(Choice(head.start(), tail.end(), branches, head[1] != "select"))
    return choices


def _closing_braces(text: str) -> dict[int, int]:
    closing, opened = {}, []
    for brace in re.finditer(r"'[{}]+'|[{}]", text):
        if brace[0] == "{":
            opened.append(brace.start())
            if len(opened) > 2 * MAX_NESTING + 1:
                raise TolkaError(f"{text[:40]!r}... nests ICU choices past the limit of {MAX_NESTING}")
        elif brace[0] == "}" and opened:
            closing[opened.pop()] = brace.start()
    return closing
