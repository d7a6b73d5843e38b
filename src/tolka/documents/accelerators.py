"""The marks of keyboard accelerators in labels: `&File`, `E&xit`, `Save _As`."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from tolka.documents.breaks import columns

_MAX_LABEL = 80
_BEFORE, _AFTER = r"(?<![^\s(-])", r"(?=[.:…?!,)]*+(?:[\s-]|$))"  # Not in a path, an address or an entity.
_MARKED = {
    "&": re.compile(rf"{_BEFORE}(?:&[^\W_]|[^\W\d_]++&[a-z])[^\W_]*+{_AFTER}"),  # Not R&D.
    "_": re.compile(rf"{_BEFORE}(?:_[^\W_]|[A-Z][a-z]*+_[a-z])[^\W_]*+{_AFTER}"),  # Not file_name.
    "~": re.compile(rf"{_BEFORE}(?:~[^\W\d_]|[^\W\d_]++~[a-z])[^\W_]*+{_AFTER}"),
}
_PLAIN_WORD = re.compile(rf"{_BEFORE}[^\W_]++{_AFTER}")


class Accelerator(NamedTuple):
    mark: str
    key: str


def marks_in_use(declared: str, originals: Iterable[str]) -> str:
    """`_` and `~` have other uses, so they count only in a catalogue that has a label such as `_File`."""
    if declared in _MARKED:
        return declared
    labels = "\n".join(text for text in originals if len(text) <= _MAX_LABEL)
    return "&" + "".join(mark for mark in "_~" if re.search(rf"{mark}(?<!\S{mark})[A-Z][a-z]++{_AFTER}", labels))


def remove_accelerator(label: str, masked: str, marks: str) -> tuple[str, Accelerator | None]:
    """`masked` is the label with its format directives hidden."""
    for mark in marks if len(label) <= _MAX_LABEL else "":
        if masked.replace(mark * 2, "").count(mark) == 1 and (found := _MARKED[mark].search(masked)):
            at = label.index(mark, found.start())
            return label[:at] + label[at + 1 :], Accelerator(mark, label[at + 1])
    return label, None


def add_accelerator(label: str, masked: str, accelerator: Accelerator) -> str:
    """On the same key if a word has it, else on the first word. Scripts without such keys get `(&F)` at the end."""
    mark, key = accelerator
    words = [word for word in _PLAIN_WORD.finditer(masked) if columns(word[0]) == len(word[0])]
    starts = [word.start() for word in words]
    same = [at for word in words for at in range(*word.span()) if label[at].lower() == key.lower()]
    cased = [at for at in starts if label[at].lower() != label[at].upper()]
    if places := [at for at in starts if at in same] or same or cased:
        return label[: places[0]] + mark + label[places[0] :]
    end = len(label.rstrip(" \n.:…：。"))
    return f"{label[:end]}({mark}{key.upper()}){label[end:]}"
