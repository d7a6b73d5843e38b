"""Whether a translation has its source's numbers, in whichever way its language writes them."""

import functools
import re
from collections.abc import Iterator
from typing import Any

from tolka.text.spans import Range

has_digits = re.compile(r"\d").search

_NUMBER = re.compile(r"\d++(?:(?:[.,:'’]|[ \xa0\u202f\u2009](?=\d{3}(?!\d)))\d++)*+")
_GROUPED = re.compile(r"(?<!\d)(?!0)\d{1,3}(?:(?:,\d\d)*,\d{3}|(?:[.'’\s]\d{3}(?!\d)))+(?!\d)")
_CURRENCIES = {"$": ["USD"], "€": ["EUR"], "£": ["GBP"], "¥": ["JPY", "CNY"], "₹": ["INR"], "₽": ["RUB"], "₩": ["KRW"]}
_COUNTS_IN_MYRIADS = {"zh", "yue", "ja", "ko"}
_LONGEST = 30  # Characters of a number that is taken apart. A longer one is compared by its digits.
_ALWAYS_WORDS = 20  # In a language whose number words are not known, these may have been written as words.


def changed_numbers(source: str, translation: str, languages: tuple[str, str]) -> Iterator[Range]:
    """The source's numbers that the translation lacks, or has without their currency."""
    written = {part for number in _NUMBER.findall(translation) for part in (*_parts(number), *_parts(number, False))}
    for number in _NUMBER.finditer(source):
        digits = _digits(number[0])
        if amount := _without_currency(source, *number.span(), translation, languages[1]):
            yield amount
        elif not any(
            all(_is_written(part, written, translation, languages) for part in _parts(number[0], grouped))
            for grouped in (True, False)
        ) and not (_COUNTS_IN_MYRIADS & {*languages} and _is_rescaled(digits, translation)):
            yield number.span()


def localised(number: str, languages: tuple[str, str]) -> str:
    """With the target's separators, if it is an amount as the source language writes them."""
    from babel import Locale, UnknownLocaleError
    from babel.numbers import get_decimal_symbol, get_group_symbol

    try:
        (point, group), ours = ((get_decimal_symbol(each), get_group_symbol(each)) for each in map(Locale, languages))
    except (UnknownLocaleError, ValueError):
        return number
    whole = rf"\d+|\d{{1,3}}({re.escape(group)}\d{{3}})+"
    amount = re.fullmatch(rf"({whole})({re.escape(point)}\d+)?", number.strip("".join(_CURRENCIES) + " "))
    return number.translate(str.maketrans(dict(zip((point, group), ours, strict=True)))) if amount else number


def _without_currency(source: str, start: int, end: int, translation: str, language: str) -> Range | None:
    """The number with its sign, if the translation has neither that sign nor a name for it."""
    for at in start - 1, end, end + (source[end : end + 1] == " "):
        if (sign := source[at : at + 1]) in _CURRENCIES:
            kept = sign in translation or any(name in translation.casefold() for name in _names(sign, language))
            return None if kept else (min(at, start), max(at + 1, end))
    return None


@functools.lru_cache(256)
def _names(sign: str, language: str) -> frozenset[str]:
    """The currency's code, and what any inflection of its name holds."""
    from babel import localedata
    from babel.numbers import get_currency_name

    locale, codes = language if localedata.exists(language) else "en", _CURRENCIES[sign]
    names = [get_currency_name(code, locale=locale).casefold() for code in codes]
    words = [word for name in names for word in re.findall(r"\w{3,}", name) or [name]]
    return frozenset([*(code.lower() for code in codes), *(word[:5] for word in words)])


def _digits(number: str) -> str:
    return "".join(str(int(each)) for each in number if each.isdecimal())


def _parts(number: str, grouped: bool = True) -> list[str]:
    """`1,200.50` has 1200 and 50; `08:05` has 8 and 5. Parts that are zero may go unsaid, as in `8:00`."""
    if len(number) > _LONGEST:
        return [_digits(number)]
    number = re.sub(r"\d", lambda digit: str(int(digit[0])), number)
    if grouped:
        number = _GROUPED.sub(lambda groups: _digits(groups[0]), number)
    parts = re.findall(r"\d+", number)
    fraction = [parts.pop()] if re.fullmatch(r"\d+[.,]\d+", number) else []  # Its leading zeros count.
    return [part for part in (*(each.lstrip("0") for each in parts), *fraction) if part.strip("0")] or ["0"]


def _is_written(part: str, written: set[str], translation: str, languages: tuple[str, str]) -> bool:
    if part in written or len(part) > _LONGEST:
        return part in written
    value = int(part)
    forms = {value % 100} if 1900 <= value < 2100 else {1900 + value, 2000 + value} if len(part) == 2 else set()
    if value <= 24:  # On the other clock.
        forms.add(value + 12 if value <= 12 else value - 12)
    if any(str(form) in written for form in forms):
        return True
    if _speller(languages[1]) is None:
        return value <= _ALWAYS_WORDS
    folded = translation.casefold()
    return any(stem in folded for stem in _stems(value, languages[1]))


@functools.lru_cache(4096)
def _stems(value: int, language: str) -> frozenset[str]:
    """What any inflection or compound of the cardinal or the ordinal holds."""
    from unicode_rbnf import FormatPurpose

    words = list[str]()
    for purpose in FormatPurpose.CARDINAL, FormatPurpose.ORDINAL:
        try:
            spellings = _speller(language).format_number(value, purpose).text_by_ruleset.values()
        except Exception:  # The library raises several kinds for rules that a language lacks.
            continue
        words += (spelling.casefold().replace("\xad", "") for spelling in spellings)
    return frozenset(word[:-1] if len(word) > 5 else word for word in words)


def _is_rescaled(digits: str, translation: str) -> bool:
    """`1.5 million` is `150万`."""
    return any(_digits(number).strip("0") == digits.strip("0") for number in _NUMBER.findall(translation))


@functools.lru_cache(64)
def _speller(language: str) -> Any:
    from unicode_rbnf import RbnfEngine

    return RbnfEngine.for_language(language) if language in RbnfEngine.get_supported_languages() else None
