"""What SRT and WebVTT share: sentences are gathered from the cues, translated whole, and shared out again."""

import bisect
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import NamedTuple

from tolka.documents.breaks import columns, divide, space_between
from tolka.documents.contract import MAX_DEPTH, Translate, blocks
from tolka.documents.cues import LINE_END, Caption, Cue, Dialect, Style, read_captions
from tolka.errors import TolkaError
from tolka.text.languages import base_language
from tolka.text.sentences import find_sentences, has_words
from tolka.text.spans import Range
from tolka.translation.markup import place
from tolka.translation.results import Translation

LINE_COLUMNS = 42
MAX_PAUSE = 3.0  # Seconds. No sentence goes on after a longer one.
MAX_CAPTIONS = 8  # In one sentence: speech without punctuation has to be cut somewhere.
_MAX_RUN = 256

_TIME = r"(?:([0-9]{1,6}):)?([0-9]{1,2}):([0-9]{1,2}(?:[.,][0-9]{1,6})?)(?::[0-9]{3})?"
_TIMING = re.compile(rf"[ \t\ufeff]*+{_TIME}[ \t]*+(?:-[- ]{{0,2}}>|[–—]>)[ \t]*+{_TIME}(?:[ \t].*+)?")
_MEANT_AS_TIMING = re.compile(
    r"(?<![^\r\n])[ \t\ufeff]*+[0-9]++:[0-9]"
    r"(?:[0-9]?:[0-9]++[.,][0-9]{3}|[^\r\n>]*+(?:(?<=--)>|>[ \t]*+[0-9]))[^\r\n]*+"
)
_SENTENCE_END = re.compile(r"""(?:[!?。！？؟।]|(?<!\.)\.)["'”’»«)\]」』]{0,3}$""")
_LINE_BREAK = re.compile(r"[\x00\t-\r\x1c-\x1e\x85\u2028\u2029]")


@dataclass(slots=True)
class _Written:
    """A caption's share of the translations."""

    caption: Caption
    pieces: list[str] = field(default_factory=list)
    length: int = 0
    tags: list[tuple[int, str]] = field(default_factory=list)
    spare: str = ""  # Shown again if the sentence has fewer words than captions.


class _Sentence(NamedTuple):
    text: str
    styles: list[Style]
    shares: list[tuple[_Written, int]]  # With the number of its characters that each caption had.


def find_timings(document: str) -> list[Cue]:
    """Each with all that follows it, up to the next."""
    cues: list[Cue] = []
    line, position = 1, 0
    for found in _MEANT_AS_TIMING.finditer(document):
        line += len(LINE_END.findall(document, position, found.start()))
        position = found.start()
        if timing := _TIMING.fullmatch(found[0]):
            if cues:
                cues[-1] = cues[-1]._replace(end=position)
            begin, finish = _seconds(*timing.group(1, 2, 3)), _seconds(*timing.group(4, 5, 6))
            cues.append(Cue(line, begin, finish, found.end(), len(document)))
        elif "<" not in found[0]:
            raise TolkaError(f"line {line}: {found[0][:40]!r} is no timing such as 00:01:02.000 --> 00:01:04.500")
    return cues


def translate_cues(document: str, cues: Sequence[Cue], dialect: Dialect, translate: Translate) -> str:
    for cue in cues:
        if document.count("<", cue.start, cue.end) > MAX_DEPTH:
            read_captions(document, cue, dialect)  # It may be refused, and that should not wait.
    line_end = found[0] if (found := LINE_END.search(document)) else "\n"
    captions = (caption for cue in cues for caption in read_captions(document, cue, dialect))
    pieces, position = [], 0
    for block in blocks(_runs(captions, translate.source)):
        runs = [[_Written(caption) for caption in run] for run in block]
        sentences = [sentence for run in runs for sentence in _sentences(run, translate.source)]
        for styled in (False, True):  # Only tags need the alignment.
            for chosen in blocks(each for each in sentences if bool(each.styles) == styled):
                lines = [each.shares[0][0].caption.cue.line + 1 for each in chosen]
                results = translate([each.text for each in chosen], lines, styled)
                for sentence, result in zip(chosen, results, strict=True):
                    _share_out(sentence, result, translate.target)
        for written in (each for run in runs for each in run):
            if not written.pieces:
                message = "its sentence has too few words for all its cues, so this one shows the last words again"
                translate.warn(written.caption.cue.line + 1, message)
            pieces += [document[position : written.caption.start]]
            pieces += [line_end.join(_lines(written, dialect, translate.target))]
            position = written.caption.end
    return "".join(pieces) + document[position:]


def _seconds(hours: str | None, minutes: str, seconds: str) -> float:
    return int(hours or 0) * 3600 + int(minutes) * 60 + float(seconds.replace(",", "."))


def _runs(captions: Iterable[Caption], language: str) -> Iterator[list[Caption]]:
    """Captions that one or more sentences may run across."""
    run: list[Caption] = []
    for caption in filter(lambda each: has_words(each.text), captions):
        if run and (len(run) == _MAX_RUN or not _may_continue(run[-1], caption, language)):
            yield run
            run = []
        elif run:
            run[-1].keep_trail()
        run.append(caption)
    if run:
        yield run


def _may_continue(before: Caption, after: Caption, language: str) -> bool:
    pause = after.cue.begin - before.cue.finish
    if after.opens_turn or before.ends_turn or pause > MAX_PAUSE:
        return False
    if (
        after.cue is not before.cue and after.cue.begin <= before.cue.begin
    ):  # Shown together: another speaker, or a sign.
        return False
    if before.trail:
        return not after.text[0].isupper()
    ending = before.text[-12:]
    if not _SENTENCE_END.search(ending):
        return True
    word = ending.rpartition(" ")[2]  # Perhaps a title, as in "Dr. Jones".
    if not (word.endswith(".") and word[0].isupper()):
        return False
    return len(list(find_sentences(f"{word} {after.text[:12].partition(' ')[0]}", base_language(language)))) == 1


def _sentences(run: list[_Written], language: str) -> Iterator[_Sentence]:
    texts = [each.caption.text for each in run]
    spaced = [*(text + space_between(text, after) for text, after in pairwise(texts)), texts[-1]]
    text, starts = "".join(spaced), list(accumulate(map(len, spaced), initial=0))
    styles = [
        style._replace(start=start + style.start, end=start + style.end)
        for each, start in zip(run, starts, strict=False)
        for style in each.caption.styles
    ]
    cuts = _cuts(text, starts, styles, language) if len(run) > 1 else [0, len(text)]
    taken = 0
    for start, end in pairwise(cuts):
        numbers = range(bisect.bisect(starts, start) - 1, bisect.bisect_left(starts, end))
        shares = [(run[at], min(end, starts[at + 1]) - max(start, starts[at])) for at in numbers]
        until = bisect.bisect_left(styles, end, key=lambda style: style.start) if end < len(text) else len(styles)
        sentence = text[start:end].rstrip()
        own = [
            style._replace(start=min(style.start - start, len(sentence)), end=min(style.end - start, len(sentence)))
            for style in styles[taken:until]
        ]
        taken = until
        yield _Sentence(sentence, own, shares)


def _cuts(text: str, starts: list[int], styles: list[Style], language: str) -> list[int]:
    """Where sentences start. Without punctuation, a caption that starts with a capital is taken to start one."""
    cuts = {0, len(text)}
    for start, end in find_sentences(text, base_language(language)):
        inner = starts[bisect.bisect(starts, start) : bisect.bisect_left(starts, end)]
        if len(inner) >= MAX_CAPTIONS or not _SENTENCE_END.search(text[start:end].rstrip()[-12:]):
            since = 0
            for at in inner:
                since += 1
                if since == MAX_CAPTIONS or (text[at].isupper() and not text.endswith(", ", 0, at)):
                    cuts.add(at)
                    since = 0
        if not text[start].isspace():
            cuts.add(start)
    for style in styles:
        if not style.depth:
            cuts.difference_update(range(style.start + 1, style.end))
    return sorted(cuts)


def _share_out(sentence: _Sentence, result: Translation, language: str) -> None:
    text = _LINE_BREAK.sub(" ", result.text)
    text = text if text.strip() else sentence.text
    spans = [style[:2] for style in sentence.styles]
    placed = place(spans, sentence.text, text, result.alignment) if spans else []
    parts = divide(text, [weight for _, weight in sentence.shares], language, marked=placed)
    if not sentence.text.startswith(("-", "–", "—")):  # A model that learned from subtitles adds dashes.
        parts[0] = (max(parts[0][0], parts[0][1] - len(text[: parts[0][1]].lstrip("-–— ") or text)), parts[0][1])
    tags = _tags_by_part(sentence.styles, placed, parts)
    for number, (written, _) in enumerate(sentence.shares):
        start, end = parts[min(number, len(parts) - 1)]
        if number >= len(parts):
            written.spare = text[start:end]
            continue
        space = space_between(written.pieces[-1], text[start:end]) if written.pieces else ""
        written.tags += [(written.length + len(space) + at - start, tag) for at, tag in tags[number]]
        written.pieces.append(space + text[start:end])
        written.length += len(written.pieces[-1])


def _tags_by_part(styles: list[Style], placed: list[Range], parts: list[Range]) -> list[list[tuple[int, str]]]:
    """Tags in the order of writing. A style that a break would cut stays in the part that has most of it."""
    children: dict[int, list[int]] = {}
    enclosing: list[int] = []
    for number, style in enumerate(styles):
        del enclosing[style.depth :]
        children.setdefault(enclosing[-1] if enclosing else -1, []).append(number)
        enclosing.append(number)

    def within(parent: int) -> list[int]:
        return sorted(children.get(parent, []), key=lambda number: placed[number])

    def tags_of(number: int, low: int, high: int) -> Iterator[tuple[int, str]]:
        start, end = (min(max(at, low), high) for at in placed[number])
        yield start, styles[number].opening
        for child in within(number):
            yield from tags_of(child, start, end)
        yield end, styles[number].closing

    tags: list[list[tuple[int, str]]] = [[] for _ in parts]
    for number in within(-1):
        overlaps = [min(end, placed[number][1]) - max(start, placed[number][0]) for start, end in parts]
        best = overlaps.index(max(overlaps))
        tags[best] += tags_of(number, *parts[best])
    return tags


def _lines(written: _Written, dialect: Dialect, language: str) -> Iterator[str]:
    """The caption's new lines. It gets more than it had only to fill a cue's second line."""
    caption, text = written.caption, "".join(written.pieces) or written.spare
    width = max(LINE_COLUMNS, *map(columns, caption.lines))
    count = min(math.ceil(columns(text) / width), max(len(caption.lines), 1 if caption.shares_cue else 2))
    tags = sorted([*written.tags, *_place_points(caption, text)], key=lambda tag: tag[0])
    parts, taken = divide(text, [1] * max(count, 1), language), 0
    for (start, end), following in zip(parts, [*parts[1:], (len(text) + 1, 0)], strict=True):
        pieces = []
        while taken < len(tags) and tags[taken][0] < following[0] + (following[0] == end and _closes(tags[taken][1])):
            at = min(max(tags[taken][0], start), end)
            pieces += [dialect.escape(text[start:at]), tags[taken][1]]
            start, taken = at, taken + 1
        yield "".join(pieces) + dialect.escape(text[start:end])


def _closes(tag: str) -> bool:
    return tag.startswith("</")


def _place_points(caption: Caption, text: str) -> Iterator[tuple[int, str]]:
    """As far into the translation as they were into the source, between words."""
    if not caption.points:
        return
    words = [found.span() for found in re.finditer(r"[^\s\u2e80-\ud7a3]++|\S", text)]
    position = 0
    for at, tag in caption.points:
        number = min(round(at / len(caption.text) * len(words)), len(words))
        before, after = words[number - 1][1] if number else 0, words[number][0] if number < len(words) else len(text)
        position = max(position, before if _closes(tag) else after)
        yield position, tag
