"""gettext catalogues."""

import gettext
import re
from collections.abc import Iterator
from functools import cached_property

import polib

from tolka.data.formats.labels import fitting
from tolka.data.formats.reader import Entry, Reader, Skipped, one_line, open_bytes
from tolka.errors import TolkaError

_FALSE_LINE_ENDS = re.compile("[\v\f\x1c-\x1e\x85\u2028\u2029]")  # polib would end a line at each.
_SEVERAL = 5  # A count that takes the general plural in languages that have more than one.


class Catalogue(Reader):
    def __iter__(self) -> Iterator[Entry]:
        return iter(self._entries)

    @cached_property
    def _entries(self) -> list[Entry]:
        with open_bytes(self.path) as stream:
            content = stream.read()
        try:
            text = content.decode(polib.detect_encoding(content))
            catalogue = polib.pofile(_FALSE_LINE_ENDS.sub(" ", text) + "\n", encoding="utf-8")
            forms = _plural_forms(catalogue.metadata.get("Plural-Forms", ""))
        except UnicodeError as error:
            raise TolkaError(f"{self.path} is not in the charset that its header names; save it as UTF-8") from error
        except (OSError, ValueError, ZeroDivisionError) as error:
            raise TolkaError(f"{self.path} is not a valid PO file: {error}") from error
        backwards = self._is_backwards(catalogue.metadata.get("Language", ""))
        entries: list[Entry] = []
        for message in catalogue:
            line = message.linenum or 1
            pairs = [(message.msgid, message.msgstr)]
            if message.msgid_plural:
                translations = (message.msgstr_plural.get(form, "") for form in forms)
                pairs = list(zip((message.msgid, message.msgid_plural), translations, strict=True))
            for original, translation in pairs:
                if message.obsolete or message.fuzzy or not translation.strip():
                    entries.append(Skipped(line, "that are untranslated, fuzzy or obsolete"))
                else:
                    source, target = (translation, original) if backwards else (original, translation)
                    entries.append((line, one_line(source), one_line(target)))
        return entries

    def _is_backwards(self, language: str) -> bool:
        """Whether the catalogue's translations are in the source language."""
        offered = [language.split("@")[0]]
        if not language or (self.target and fitting(self.target, offered)):
            return False
        if self.source and fitting(self.source, offered):
            return True
        if self.target:
            raise TolkaError(f"{self.path} holds translations into {language}, not {self.target}")
        return False


def _plural_forms(header: str) -> tuple[int, int]:
    """Which translations stand for the singular and the plural. In Arabic the first is for zero."""
    formula = re.search(r"\bplural *=([^;]+)", header)
    form = gettext.c2py(formula[1] if formula and "EXPRESSION" not in formula[1] else "n != 1")
    return form(1), form(_SEVERAL)
