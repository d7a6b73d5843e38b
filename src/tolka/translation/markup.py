"""Where a source's inline ranges belong in its translation."""

from collections.abc import Sequence

from tolka.translation.alignment import Link, Span


def place(ranges: Sequence[Span], source_text: str, target_text: str, alignment: Sequence[Link]) -> list[Span]:
    scale = len(target_text) / max(len(source_text), 1)
    return [(round(start * scale), round(end * scale)) for start, end in ranges]
