"""What translation returns, and how the drafts of a text's sentences become that."""

from bisect import bisect_right
from dataclasses import dataclass, field
from operator import itemgetter
from typing import TYPE_CHECKING, NamedTuple

from tolka.text.languages import spaces_between_sentences
from tolka.text.placeholders import is_format_string
from tolka.text.rewrite import Rewrite
from tolka.text.spans import Range
from tolka.translation.drafts import FAULTLESS, Draft
from tolka.translation.restoring import might_be_syntax, restore
from tolka.translation.segments import Passage

if TYPE_CHECKING:
    from tolka.translation.alignment import Link


@dataclass(frozen=True)
class Alternative:
    text: str
    score: float


@dataclass(frozen=True)
class Translation:
    text: str
    score: float  # Log-probability over the length penalty; for several sentences, their mean weighted by length.
    warnings: list[str]
    n_best: list[Alternative] = field(default_factory=list)  # If more than one was asked for; this one comes first.
    # If asked for: the start and end of a source word, then those of a word of the text that stands for it.
    alignment: list[tuple[int, int, int, int]] = field(default_factory=list)
    kept: list[Range] = field(default_factory=list)  # Where the text has each stretch of an `Annotated` source.


class _Written(NamedTuple):
    text: str
    kept: list[Range]
    links: list["Link"]
    drafts: list[Draft]


class Writer:
    def __init__(self, language: str, n_best: int, raw: bool, align: bool) -> None:
        self._language, self._n_best, self._raw, self._align = language, n_best, raw, align
        self._joiner = " " if spaces_between_sentences(language) else ""

    def translation(self, passage: Passage) -> Translation:
        """Alternative i takes each sentence's i-th draft, or its last."""
        if self._n_best == 1 and len(passage.sentences) == 1 and not (passage.spans or passage.warnings or self._align):
            draft = passage.sentences[0].drafts[0]
            if draft.reading.text == passage.text and draft.faults is FAULTLESS and self._is_plain(draft):
                hypothesis = draft.hypothesis
                warnings = list(draft.warnings()) if hypothesis.wanted_unknown or not hypothesis.complete else []
                return Translation(draft.text, hypothesis.score, warnings, [], [], [])
        best, passages = self._write(passage, 0), [passage, *passage.all_branches()]
        warnings = [warning for each in passages for warning in each.warnings]
        warnings += [warning for draft in best.drafts for warning in draft.warnings()]
        alternatives = []
        if self._n_best > 1:
            ranks = max((len(sentence.drafts) for each in passages for sentence in each.sentences), default=1)
            written = [best, *(self._write(passage, rank) for rank in range(1, min(ranks, self._n_best)))]
            alternatives = [Alternative(each.text, _mean_score(each.drafts)) for each in written]
        links = best.links if self._align else []
        return Translation(
            best.text, _mean_score(best.drafts), list(dict.fromkeys(warnings)), alternatives, links, best.kept
        )

    def _is_plain(self, draft: Draft) -> bool:
        return self._raw or not (draft.reading.rewrite or might_be_syntax(draft.text))

    def _copied_words(self, gap: str, source: int, target: int) -> list["Link"]:
        """What lies between sentences is its own translation."""
        if not (self._align and gap.strip()):
            return []
        from tolka.translation.alignment import find_words

        return _moved([(*word, *word) for word in find_words(gap)], source, target)

    def _write(self, passage: Passage, rank: int) -> _Written:
        text, format_string = passage.text, is_format_string(passage.text)
        parts, copies, links, drafts = list[str](), list["Link"](), list["Link"](), list[Draft]()
        done = length = 0
        for sentence in passage.sentences:
            gap = text[done : sentence.start]
            if drafts and passage.prose[done : sentence.start] == gap in ("", " "):
                gap = self._joiner
            copies.append((done, sentence.start, length, length + len(gap)))
            links += self._copied_words(gap, done, length)
            length += len(gap)
            drafts.append(draft := sentence.drafts[min(rank, len(sentence.drafts) - 1)])
            written, own_copies, own_links = draft.text, list["Link"](), list(draft.links)
            if passage.fragment or not self._is_plain(draft):
                written, own_copies, own_links = restore(
                    draft, self._language, fragment=passage.fragment, format_string=format_string
                )
            copies += _moved(own_copies, sentence.start, length)
            links += _moved(own_links, sentence.start, length)
            parts += gap, written
            done, length = sentence.end, length + len(written)
        copies.append((done, len(text), length, length + len(text) - done))
        links += self._copied_words(text[done:], done, length)
        copies.sort()
        whole = _Written(
            "".join([*parts, text[done:]]), [_copy_of(each, copies) for each in passage.kept], links, drafts
        )
        return self._with_branches(passage, rank, whole, copies) if passage.branches else whole

    def _with_branches(self, passage: Passage, rank: int, whole: _Written, copies: list["Link"]) -> _Written:
        """The choices were copied, so their branches are still to be replaced."""
        branches = sorted(
            ((_copy_of(place, copies), place[0], each, self._write(each, rank)) for place, each in passage.branches),
            key=itemgetter(0),
        )
        rewrite = Rewrite(whole.text, ((*copy, written.text) for copy, _, _, written in branches))
        kept = {old: rewrite.forward(*new) for old, new in zip(passage.kept, whole.kept, strict=True)}
        links = [(*link[:2], *rewrite.forward(*link[2:])) for link in whole.links]
        for (_, old, branch, written), (new, _) in zip(branches, rewrite.new, strict=True):
            inner = _moved([(*one, *other) for one, other in zip(branch.kept, written.kept, strict=True)], old, new)
            kept.update({each[:2]: each[2:] for each in inner})
            links += _moved(written.links, old, new)
            whole.drafts.extend(written.drafts)
        return _Written(rewrite.text, [kept[each] for each in passage.kept], links, whole.drafts)


def _moved(links: list["Link"], source: int, target: int) -> list["Link"]:
    return [(one + source, two + source, three + target, four + target) for one, two, three, four in links]


def _copy_of(stretch: Range, copies: list["Link"]) -> Range:
    """Of a stretch that lies within one of the sorted `copies`."""
    start, _, new_start, new_end = copies[bisect_right(copies, stretch[0], key=itemgetter(0)) - 1]
    return min(new_start + stretch[0] - start, new_end), min(new_start + stretch[1] - start, new_end)


def _mean_score(drafts: list[Draft]) -> float:
    if len(drafts) < 2:
        return drafts[0].hypothesis.score if drafts else 0.0
    lengths = [len(draft.hypothesis.tokens) + 1 for draft in drafts]
    return sum(draft.hypothesis.score * length for draft, length in zip(drafts, lengths, strict=True)) / sum(lengths)
