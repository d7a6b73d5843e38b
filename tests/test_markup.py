"""Placing nested ranges by word alignment."""

import random
import re

import pytest

from tolka.translation.markup import place


def placed(source, target, pairs):
    """`source` has its ranges in brackets, and `pairs` link words by number. The target comes back with brackets."""
    text, ranges, opened = "", [], []
    for character in source:
        if character == "[":
            opened.append(len(ranges))
            ranges.append([len(text)])
        elif character == "]":
            ranges[opened.pop()].append(len(text))
        else:
            text += character
    sources, targets = ([match.span() for match in re.finditer(r"\w+|\S", each)] for each in (text, target))
    links = [(*sources[int(pair[0])], *targets[int(pair[1])]) for pair in pairs.split()]
    marks = [""] * (len(target) + 1)
    for start, end in place([tuple(each) for each in ranges], text, target, links):
        marks[start] += "[" if start < end else "[]"
        marks[end] = "]" * (start < end) + marks[end]
    return "".join(mark + character for mark, character in zip(marks, [*target, ""], strict=True))


@pytest.mark.parametrize(
    ("source", "pairs", "expected"),
    [
        ("I [saw] [it]", "00 11 13 22", "ich [habe] [es] gesehen"),
        ("a [[red] car]", "00 12 21", "une [voiture [rouge]]"),
        ("[big red car] x", "00 11 22 23 34", "[a b c d] y"),
        ("[a b] c d e", "00 11 22 33 44 05", "[A B] C D E A"),
        ("[a b c d] e", "00 11 23 34 42", "[A B E C D]"),
        ("click [Save].", "00 11 12 13 24", "klicke „[Sichern]“."),
        ("say [(no)] now", "00 11 22 33 44", "sag [(nein)] jetzt"),
        ("[Acme] account", "00 10", "[Acmekonto]"),
        ("a [b] c", "00 22", "A [B] C"),
        ("[Acme Pro] x", "00 01 12 23", "das [Acme Pro] x"),
        ("a [b] c", "00 11 23", "A, [B] C"),
        ("one[] two", "01 10", "zwei eins[]"),
        ("[]one two[]", "01 10", "[]zwei eins[]"),
        ("H[2]O", "00", "H[2]O"),
        ("[all of it]", "", "[alles]"),
    ],
)
def test_ranges_follow_their_words(source, pairs, expected):
    assert placed(source, re.sub(r"[\[\]]", "", expected), pairs) == expected


def random_ranges(draw, start, end, parent, found):
    cuts = sorted(draw.choices(range(start, end + 1), k=2 * draw.randint(0, 3)))
    for first, last in zip(cuts[::2], cuts[1::2], strict=True):
        if first < last or start < first < end:
            found.append(((first, last), parent))
            if last - first > 3:
                random_ranges(draw, first, last, len(found) - 1, found)


def test_ranges_nest_alike_whatever_the_alignment():
    for seed in range(1000):
        draw, found = random.Random(seed), []
        source, target = ("".join(draw.choices("ab猫 ,", k=draw.randint(low, 40))) for low in (1, 0))
        random_ranges(draw, 0, len(source), -1, found)
        sources, targets = ([match.span() for match in re.finditer(r"[ab]+|\S", each)] for each in (source, target))
        links = [(*draw.choice(sources), *word) for word in targets for _ in range(draw.randint(0, 2)) if sources]
        spans = [*place([span for span, _ in found], source, target, links), (0, len(target))]
        for index, (_, parent) in enumerate(found):
            assert spans[parent][0] <= spans[index][0] <= spans[index][1] <= spans[parent][1], seed
            for other in (other for other in range(index) if found[other][1] == parent):
                assert spans[other][1] <= spans[index][0] or spans[index][1] <= spans[other][0], seed
