"""Which language a text is in."""

import functools
import re
from collections.abc import Collection
from typing import NamedTuple

from py3langid.langid import MODEL_FILE, LanguageIdentifier

from tolka.text.languages import base_language

_SAMPLE = 1000  # Characters.
_MARKUP = re.compile(r"<(script|style)\b.*?(?:</\1>|\Z)|<[^<>]*>|https?://\S+", re.IGNORECASE | re.DOTALL)
# A few words fit many languages, so one that is not expected must be this likely, and far ahead of those that are.
_CONVINCING, _LEAD = 0.3, 10


class Detection(NamedTuple):
    confidence: float  # From 0 to 100.
    language: str


@functools.cache
def _identifier() -> LanguageIdentifier:
    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


class Detector:
    def __init__(self) -> None:
        self._identifier = _identifier()
        self._languages = {label: base_language(label) for label in self._identifier.labels}

    def detect(self, text: str, expected: Collection[str]) -> Detection:
        """The likeliest of the expected codes, unless the text is clearly in another language."""
        sample = " ".join(_MARKUP.sub(" ", text[: 100 * _SAMPLE]).split())[:_SAMPLE]
        codes = {base_language(code): code for code in reversed(list(expected))}
        fallback = next(iter(expected))
        if not any(map(str.isalpha, sample)):
            return Detection(0, fallback)
        ranked = [(self._languages[label], chance) for label, chance in self._identifier.rank(sample)]
        language, chance = ranked[0]
        best_expected = next((each for each in ranked if each[0] in codes), (fallback, 0))
        if chance < max(_CONVINCING, _LEAD * best_expected[1]) or language == "zxx":  # The code for no language.
            language, chance = best_expected
        return Detection(round(min(100 * chance, 100), 1), codes.get(language, language))
