"""Cutting text into the sentences that the model translates one by one."""

import re

import sentencex

from tolka.text.languages import base_language

_LINE_BREAK = re.compile(r"([\n\r\v\f\x85\u2028\u2029])")
_LETTER = re.compile(r"[^\W\d_]")


def split_sentences(text: str, language: str) -> list[str]:
    """Sentences with their spacing, and line breaks. Joined, they give `text` back."""
    code = base_language(language)
    return [sentence for line in _LINE_BREAK.split(text) for sentence in _split_line(line, code)]


def has_words(text: str) -> bool:
    return _LETTER.search(text) is not None


def _split_line(line: str, language: str) -> list[str]:
    # Slicing at the boundaries keeps every character, whatever the splitter makes of unusual text.
    starts = [boundary["start_index"] for boundary in sentencex.get_sentence_boundaries(language, line)][1:]
    return [line[start:end] for start, end in zip([0, *starts], [*starts, len(line)], strict=True)]
