"""Stand-in translators for marked-up documents, and an independent reading of HTML's structure."""

import re
from html.parser import HTMLParser

from tolka.translation.results import Translation

MARKUP_CHARACTERS = [
    *"<>&\"'*_`~[]()!#|\\-+=:${}^",
    *["<b>", "</p>", "<!--", "&amp;", "**", "~~", "1.", "[r]", "](x)", "<http://a.b>", "---", "[ ]", "```", "[^1]"],
]


class Shouting:
    """Writes each word in capitals, in the same order or backwards, and notes what it is asked."""

    source, target = "en", "de"

    def __init__(self, backwards=False):
        self.backwards, self.asked, self.lines, self.warnings = backwards, [], [], []

    def __call__(self, texts, lines, align=False):
        self.asked += [each.text for each in texts]
        self.lines += lines
        return [self._translate(*each, align) for each in texts]

    def warn(self, line, message):
        self.warnings.append((line, message))

    def written(self, word):
        return word.upper()

    def ordered(self, units):
        return units[::-1] if self.backwards else units

    def linked(self, links):
        return links

    def _translate(self, text, kept, align):
        edges = [0, *(edge for span in kept for edge in span), len(text)]
        units, protected = list(kept), set(kept)
        for start, end in zip(edges[::2], edges[1::2], strict=True):
            units += [match.span() for match in re.compile(r"\w+|\W").finditer(text, start, end)]
        output, places = "", {}
        for start, end in self.ordered(sorted(units)):
            word = text[start:end] if (start, end) in protected else self.written(text[start:end])
            places[start, end] = len(output), len(output) + len(word)
            output += word
        links = [(*source, *target) for source, target in places.items() if text[slice(*source)].strip()]
        alignment = self.linked(links) if align else []
        return Translation(output, 0.0, [], alignment=alignment, kept=[places[span] for span in kept])


class Unruly(Shouting):
    """Shuffles words, writes markup among them, and reports links of which some are wrong or missing."""

    def __init__(self, random):
        super().__init__()
        self.random = random

    def written(self, word):
        noise = "".join(self.random.choices(MARKUP_CHARACTERS, k=self.random.choice([0, 0, 1, 2])))
        return self.random.choice([noise + word.upper(), word.upper() + noise, noise or word])

    def ordered(self, units):
        return self.random.sample(units, len(units)) if self.random.random() < 0.5 else units

    def linked(self, links):
        pick = self.random.choice
        return [(*pick([link, link, pick(links)])[:2], *link[2:]) for link in links if self.random.random() < 0.9]


class _Structure(HTMLParser):
    def __init__(self):
        super().__init__()
        self.open, self.found = [], []

    def handle_starttag(self, tag, attrs):
        fixed = [(name, "" if name in ("alt", "title") else value) for name, value in attrs]
        self.found.append(f"{self.open} {tag} {fixed}")
        if tag not in ("br", "hr", "img"):
            self.open.append(tag)

    def handle_endtag(self, tag):
        if tag not in ("br", "hr", "img"):
            assert self.open.pop() == tag

    def handle_data(self, data):
        if {"code", "script"} & set(self.open):
            self.found.append(f"{self.open} {data}")

    def handle_comment(self, data):
        self.found.append(f"{self.open} comment {data}")


def structure(html):
    """Each element, comment and piece of code with its ancestors, in no order. The tags must nest."""
    parser = _Structure()
    parser.feed(html)
    parser.close()
    assert not parser.open
    return sorted(parser.found)
