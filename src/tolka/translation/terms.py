"""Getting a glossary's terms into a translation, each in place of the model's own word for it.

A sentence is first searched freely. If that leaves `missing_terms`, each of its `attempts` is searched in turn, and the
first to find anything wins. If none does, `replacements` edits the free translation.

1. The same source, with the terms as phrases. The model rebuilds the sentence around a term that it knows as a synonym.
   One that it does not know it would put beside its own word, but at a cost that the floor rules out.
2. The source with the missing terms already translated, for a model that copies them and fits the grammar to them.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tolka.search.beam import Hypothesis, Phrase
from tolka.text.tokenizer import Tokenizer
from tolka.translation.glossary import Term
from tolka.translation.spellings import capitalised, is_letter, phrase_for

Range = tuple[int, int]

# Log-probability that each missing term may cost, against the free translation.
_SYNONYM_COST = 5
_COPY_COST = 4
_LOST = -1.3  # For each token. A model so unsure of its own translation cannot judge where a term fits.


class Edit(NamedTuple):
    start: int
    end: int
    text: str


class Attempt(NamedTuple):
    edits: list[Edit]  # Of the source, in order.
    phrases: tuple[Phrase, ...]  # For `Task.phrases`,
    floor: float  # and for `Task.floor`.


def missing_terms(terms: Sequence[Term], translation: str) -> list[Term]:
    """Each occurrence needs a use of its own. If a target term has too few, all its occurrences count as missing."""
    uses = _uses(terms, translation)
    return [term for term in terms if len(uses[term.target]) < sum(each.target == term.target for each in terms)]


def attempts(
    sentence: str,
    terms: Sequence[Term],
    missing: Sequence[Term],
    free: Hypothesis,
    source: Tokenizer,
    target: Tokenizer,
) -> Iterator[Attempt]:
    """The searches worth making, the most promising first. One may find nothing."""
    total = free.log_probability
    if total < _LOST * (len(free.tokens) + 1):
        return
    phrases = tuple(filter(None, (phrase_for(term.target, target) for term in terms)))
    if len(phrases) == len(terms):
        yield Attempt([], phrases, total - _SYNONYM_COST * len(missing))
        if not any(source.unknown in source.encode(term.target) for term in missing):
            edits = [_edit(sentence, term.start, term.end, term.target) for term in missing]
            yield Attempt(edits, phrases, total - _COPY_COST * len(missing))


def replacements(
    terms: Sequence[Term], translation: str, alignment: Sequence[tuple[int, int, int, int]], kept: Sequence[Range] = ()
) -> list[Edit]:
    """Edits, in order, that put each missing term in place of the words aligned with it. None touches a `kept` range."""
    uses = _uses(terms, translation)
    taken = [*kept, *(use for each in uses.values() for use in each)]
    edits = []
    for target, found in uses.items():
        words = {
            term: sorted({link[2:] for link in alignment if _overlap(link[:2], term[:2])})
            for term in terms
            if term.target == target
        }
        served_first = sorted(
            words, key=lambda term: not any(_overlap(word, use) for word in words[term] for use in found)
        )
        for term in served_first[len(found) :]:
            free = [
                word
                for word in words[term]
                if translation[word[0]].isalnum() and not any(_overlap(word, each) for each in taken)
            ]
            place = _own_words(free, len(term.source.split()), translation) or _gap(term, alignment, taken)
            taken.append(place)
            edits.append(_edit(translation, *place, target))
    return sorted(edits)


def _uses(terms: Sequence[Term], translation: str) -> dict[str, list[Range]]:
    """Longer target terms come first, and keep their words from shorter ones."""
    uses: dict[str, list[Range]] = {}
    for term in sorted(terms, key=lambda term: -len(term.target)):
        if term.target not in uses:
            taken = [use for each in uses.values() for use in each]
            uses[term.target] = [
                use for use in term.uses(translation) if not any(_overlap(use, each) for each in taken)
            ]
    return uses


def _own_words(words: Sequence[Range], most: int, translation: str) -> Range | None:
    """The longest run of `most` words or fewer: articles and auxiliaries are often aligned too, and should stay."""
    joined: list[Range] = []
    for start, end in words:  # Characters of an unspaced script, or parts of a compound.
        if joined and translation[joined[-1][1] : start] in ("", "-"):
            start = joined.pop()[0]
        joined.append((start, end))
    runs = []
    for first, (start, end) in enumerate(joined):
        for following, further in joined[first + 1 : first + most]:
            if not translation[end:following].strip():
                end = further
        runs.append((start, end))
    return max(runs, key=lambda run: run[1] - run[0], default=None)


def _gap(term: Term, alignment: Sequence[tuple[int, int, int, int]], taken: Sequence[Range]) -> Range:
    """For a term that the model left out: the place after the translation of the word before it."""
    place = max((link for link in alignment if link[1] <= term.start), default=(0, 0, 0, 0))[3]
    place = next((end for start, end in taken if start < place < end), place)
    return place, place


def _edit(text: str, start: int, end: int, term: str) -> Edit:
    """The term is set apart from its neighbours, and has a capital if it starts the sentence."""
    if not any(map(str.isalnum, text[:start])) and not text[start : start + 1].islower():
        term = capitalised(term)
    before = (
        is_letter(term[0]) and start > 0 and (is_letter(text[start - 1]) or (start == end and text[start - 1] != " "))
    )
    after = is_letter(term[-1]) and is_letter(text[end : end + 1])
    return Edit(start, end, " " * before + term + " " * after)


def _overlap(one: Range, other: Range) -> bool:
    return one[0] < other[1] and other[0] < one[1]
