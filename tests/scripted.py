"""A translator that follows a script, for testing what documents make of any output."""

import re

from tolka.translation.results import Translation


class Scripted:
    """`script` maps or rewrites each text. Kept stretches and aligned words are found by their spelling."""

    def __init__(self, script=str.upper, target="de", words=None, warn_of=None):
        self.script, self.target, self.words, self.warn_of = script, target, words or {}, warn_of
        self.seen = []

    def languages(self, source=None, target=None):
        return "en", self.target

    def translate(self, texts, align=False, **options):
        return [self._translate(*((text, ()) if isinstance(text, str) else text), align) for text in texts]

    def _translate(self, source, kept, align):
        self.seen.append(source)
        if isinstance(self.script, dict):
            text, places = self.script[source], []
            for start, end in kept:
                found = (each.span() for each in re.finditer(re.escape(source[start:end]), text))
                places.append(next(span for span in found if span not in places))
        else:
            text, places, position = "", [], 0
            for start, end in kept:
                text += self.script(source[position:start]) + source[start:end]
                places.append((len(text) - (end - start), len(text)))
                position = end
            text += self.script(source[position:])
        links = [
            (*word.span(), *other.span())
            for word in (re.finditer(r"\w+", source) if align else ())
            for other in re.finditer(r"\w+", text)
            if self.words.get(word[0], word[0].upper()) == other[0]
        ]
        warnings = ["doubtful"] if self.warn_of and self.warn_of in source else []
        return Translation(text, 0.0, warnings, alignment=links, kept=places)


def noise(random, pieces, most=8):
    return lambda _: "".join(random.choices(pieces, k=random.randint(0, most)))
