"""Where a translation uses a glossary's terms, and where those that it lacks belong."""

from collections.abc import Sequence
from itertools import pairwise

from tolka.text.rewrite import Edit
from tolka.text.spans import Range, overlap
from tolka.translation.glossary import Term
from tolka.translation.spellings import capitalised, is_letter


def missing_terms(terms: Sequence[Term], translation: str) -> list[Term]:
    """Each occurrence needs a use of its own. If a target term has too few, all its occurrences count as missing."""
    uses = _uses(terms, translation)
    return [term for term in terms if len(uses[term.target]) < sum(each.target == term.target for each in terms)]


def replacements(
    terms: Sequence[Term], translation: str, alignment: Sequence[tuple[int, int, int, int]], kept: Sequence[Range] = ()
) -> list[Edit]:
    """Edits, in order, that put each missing term in place of its aligned words. None touches a `kept` range."""
    uses = _uses(terms, translation)
    taken = [*kept, *(use for each in uses.values() for use in each)]
    edits = []
    for target, found in uses.items():
        words = {
            term: sorted({link[2:] for link in alignment if overlap(link[:2], term[:2])})
            for term in terms
            if term.target == target
        }
        served_first = sorted(
            words, key=lambda term: not any(overlap(word, use) for word in words[term] for use in found)
        )
        for term in served_first[len(found) :]:
            free = [
                word
                for word in words[term]
                if translation[word[0]].isalnum() and not any(overlap(word, each) for each in taken)
            ]
            place = _own_words(free, len(term.source.split()), translation) or _gap(term, alignment, taken)
            taken.append(place)
            edits.append((*place, written_at(translation, *place, target)))
    edits.sort()
    for at, ((_, last, before), (start, end, text)) in enumerate(pairwise(edits[:]), 1):
        if last == start and is_letter(before[-1]) and is_letter(text[0]):
            edits[at] = start, end, " " + text
    return edits


def _uses(terms: Sequence[Term], translation: str) -> dict[str, list[Range]]:
    """Longer target terms come first, and keep their words from shorter ones."""
    uses: dict[str, list[Range]] = {}
    for term in sorted(terms, key=lambda term: -len(term.target)):
        if term.target not in uses:
            taken = [use for each in uses.values() for use in each]
            uses[term.target] = [use for use in term.uses(translation) if not any(overlap(use, each) for each in taken)]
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


def written_at(text: str, start: int, end: int, term: str) -> str:
    """The term for this place: set apart from its neighbours, and with a capital if it starts the sentence."""
    if not any(map(str.isalnum, text[:start])) and not text[start : start + 1].islower():
        term = capitalised(term)
    before = (
        is_letter(term[0]) and start > 0 and (is_letter(text[start - 1]) or (start == end and text[start - 1] != " "))
    )
    after = is_letter(term[-1]) and is_letter(text[end : end + 1])
    return " " * before + term + " " * after
