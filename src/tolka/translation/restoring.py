"""From a draft to a sentence's translation: spans for their stand-ins, tags and emoji in place, and capitals."""

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from tolka.text.alphabet import is_spaced_letter
from tolka.text.capitals import capital
from tolka.text.placeholders import find_invented
from tolka.text.rewrite import Rewrite
from tolka.text.spans import Range, Role, Span
from tolka.translation.drafts import Draft, with_known
from tolka.translation.readings import Reading, Slot
from tolka.translation.spellings import capitalised

if TYPE_CHECKING:
    from tolka.translation.alignment import Link

might_be_syntax = re.compile(r"[%{}<]").search
_BEFORE, _MARK, _AFTER, _REPLACED = range(4)  # The order of changes at one place.
_JOINER = " "


class Restored(NamedTuple):
    text: str
    copies: list["Link"]  # Where each span went.
    links: list["Link"]


class _Change(NamedTuple):
    start: int
    end: int
    text: str = ""
    turn: int = _REPLACED
    span: Span | None = None


def needs_alignment(reading: Reading) -> bool:
    return bool(reading.marks) or any(run != (0, len(reading.text)) for run in reading.capitals)


def restore(draft: Draft, language: str, *, fragment: bool, format_string: bool) -> Restored:
    """A `fragment` gets no full stop of its own, and a `format_string` no lone per cent sign."""
    reading, text = draft.reading, draft.text
    places = _places(draft)
    known = [(*slot.read, *place) for slot, place in zip(reading.slots, places, strict=True) if place[0] < place[1]]
    links = with_known(draft.links, known)
    changes = [change for pair in zip(reading.slots, places, strict=True) for change in _word(draft, *pair)]
    changes += _marks(draft, links)
    free = [at >= len(reading.prefix) for at in range(len(text))]
    for start, end in places:
        free[start:end] = [False] * (end - start)
    for start, end in (*draft.surplus, *find_invented(text, reading.text), *_added_stop(draft, places, fragment)):
        if all(free[start:end]):
            free[start:end] = [False] * (end - start)
            spaced = text[start - 1 : start] == " " and not text[end : end + 1].isalnum()
            changes.append(_Change(start - spaced, end + (not start and text.startswith(" ", end))))
    if format_string and "%" not in reading.source.prose:
        changes += [_Change(at, at + 1, "%%") for at, each in enumerate(text) if each == "%" and free[at]]
    for start, end in _capitals(draft, links):
        lower = (at for at in range(start, end) if free[at] and text[at].islower())
        changes += [_Change(at, at + 1, capital(text[at], language)) for at in lower]
    changes = _without_double_spaces(sorted(changes, key=lambda change: (change.start, change.turn)))
    rewrite = Rewrite(text, (change[:3] for change in changes))
    copies = [(*change.span[:2], *new) for change, new in zip(changes, rewrite.new, strict=True) if change.span]
    if not draft.links:
        return Restored(rewrite.text, copies, [])
    back = (reading.rewrite or Rewrite("", ())).backward
    prose = [(*back(*link[:2]), *rewrite.forward(*link[2:])) for link in links[len(known) :]]
    words = {slot.span[:2] for slot in reading.slots}
    links = [link for link in prose if link[2] < link[3]] + [copy for copy in copies if copy[:2] in words]
    return Restored(rewrite.text, copies, sorted(set(links), key=lambda link: (link[2], link)))


def _places(draft: Draft) -> list[Range]:
    """For each slot. One that the model lost goes between the words at its own share of the way."""
    slots, text = draft.reading.slots, draft.text
    places = []
    for slot, found in zip(slots, draft.found, strict=True):
        if not found:
            gaps = [0, *(gap.start() for gap in re.finditer(r" |[.!?。]?\Z", text))]
            share = sum(slot.read) / 2 / max(len(draft.reading.text), 1)
            found = (min((abs(gap - share * len(text)), gap) for gap in gaps)[1],) * 2
        places.append(found)
    ordered = [at for at, slot in enumerate(slots) if slot.span.ordered]
    for at, place in zip(ordered, sorted(places[at] for at in ordered), strict=True):
        places[at] = place
    return places


def _word(draft: Draft, slot: Slot, place: Range) -> Iterator[_Change]:
    """The span, touching letters only where the source's does."""
    source, text, span, (start, end) = draft.reading.source, draft.text, slot.span, place
    written = source.text[span.start : span.end]
    if span.text is not None:  # A term's translation, or a number with the target's separators.
        loud = written.isupper() and any(first <= slot.read[0] < last for first, last in draft.reading.capitals)
        opens = not start and (span.start > 0 or not written.islower())
        written = span.text.upper() if loud and span.text.isalpha() else capitalised(span.text) if opens else span.text
    yield _Change(start, end, written, _REPLACED if start < end else _MARK, span)
    if span.role <= Role.NUMBER and start < end:
        return
    apart = str.isalnum if span.role is Role.ADDRESS else is_spaced_letter
    sides = (
        (source.text[max(span.start - 2, 0) : span.start][::-1], text[max(start - 2, 0) : start][::-1], start - 1),
        (source.text[span.end : span.end + 2], text[end : end + 2], end),
    )
    for (theirs, ours, at), edge in zip(sides, ((start, _BEFORE), (end, _AFTER)), strict=True):
        then_letter = is_spaced_letter(ours[1:])
        if is_spaced_letter(theirs[:1]):
            if ours[:1] in (" ", "-") and then_letter:
                yield _Change(at, at + 1)
        elif apart(ours[:1]):
            yield _Change(edge[0], edge[0], _JOINER, edge[1])
        elif span.role >= Role.VALUE and ours[:1] == "-" != theirs[:1] and then_letter:
            yield _Change(at, at + 1, " ")
    if re.match(r" [.,](?!\S)", text[end : end + 3]) and text[end : end + 2] not in source.text:
        yield _Change(end, end + 1)
    if written.startswith("{") and text[start - 1 : start] == "'" != source.text[span.start - 1 : span.start]:
        yield _Change(start - 1, start, "’")  # In an ICU message the plain apostrophe would make the brace text.


def _marks(draft: Draft, links: Sequence["Link"]) -> Iterator[_Change]:
    """In an order that keeps the pairs nested."""
    reading, text = draft.reading, draft.text
    if not reading.marks:
        return
    from tolka.translation.markup import place_tree

    source, left = reading.source.text, {span[:2]: (span, rest) for span, rest in reading.marks}
    nodes, ranges, parents, enclosing = list[Span](), list[Range](), list[int](), [-1]
    for span, (start, end) in reading.marks:
        partner = left.get(span.partner) if span.partner else None
        if partner and partner[0].start < span.start:
            enclosing.pop()
            continue
        clings_to_next = source[span.end : span.end + 1].isalnum()
        nodes.append(span)
        ranges.append((end, partner[1][0]) if partner else (end, end) if clings_to_next else (start, start))
        parents.append(enclosing[-1])
        enclosing += [len(nodes) - 1] if partner else []
    placed = place_tree(ranges, parents, {}, reading.text, text, links)
    # Nothing may pass a tag whose partner is in another sentence.
    crossed = any(span.partner and span.partner not in left for span in nodes)

    def inside(parent: int) -> Iterator[_Change]:
        children = [node for node, each in enumerate(parents) if each == parent]
        ordered = [node for node in children if nodes[node].ordered and nodes[node].partner not in left]
        for node, place in zip(ordered, sorted(placed[node] for node in ordered), strict=True):
            placed[node] = place
        for node in children if crossed and parent < 0 else sorted(children, key=placed.__getitem__):
            span, (start, end) = nodes[node], placed[node]
            if span.partner in left:
                yield _Change(start, start, source[span.start : span.end], _MARK, span)
                yield from inside(node)
                yield _Change(end, end, source[slice(*span.partner)], _MARK, left[span.partner][0])
            else:
                yield from _point(source, span, text, start)

    reached = 0
    for change in inside(-1):
        reached = max(reached, change.start)
        yield change._replace(start=reached)


def _point(source: str, span: Span, text: str, at: int) -> Iterator[_Change]:
    """With the spaces that the source has around it."""
    if source[span.start : span.end].isspace():  # A line break takes the place of a space.
        start, end = at - (text[at - 1 : at] == " "), at + (text[at : at + 1] == " ")
        yield _Change(start, end, source[span.start : span.end], _MARK, span)
        return
    before, after = source[span.start - 1 : span.start].isspace(), source[span.end : span.end + 1].isspace()
    if before and at and text[at - 1] != " ":
        yield _Change(at, at, _JOINER, _MARK)
    yield _Change(at, at, source[span.start : span.end], _MARK, span)
    if text[at : at + 1].isalnum() if after else text[at : at + 1] == " " and before:
        yield _Change(at, at, _JOINER, _MARK) if after else _Change(at, at + 1)


def _capitals(draft: Draft, links: Sequence["Link"]) -> list[Range]:
    reading = draft.reading
    if list(reading.capitals) in ([], [(0, len(reading.text))]):
        return [(0, len(draft.text))] * len(reading.capitals)
    return list({link[2:] for link in links for start, end in reading.capitals if start <= link[0] < end})


def _added_stop(draft: Draft, places: Sequence[Range], fragment: bool) -> list[Range]:
    """After a placeholder that ends the source, a full stop might be taken for part of its value."""
    reading, last = draft.reading, len(draft.text) - 1
    after_span = any(
        slot.read[1] == len(reading.text) and end == last for slot, (_, end) in zip(reading.slots, places, strict=True)
    )
    unstopped = reading.text[-1:].isalnum() and draft.text.endswith((".", "。"))
    return [(last, last + 1)] if unstopped and (fragment or after_span) else []


def _without_double_spaces(changes: list[_Change]) -> list[_Change]:
    """Neighbours may both have asked for the space between them."""
    spaces = [(change.start, change.end) if change[2::2] == (_JOINER, None) else None for change in changes]
    return [change for at, change in enumerate(changes) if not (at and spaces[at] and spaces[at] == spaces[at - 1])]
