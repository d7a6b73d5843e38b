"""gettext catalogues."""

from collections.abc import Iterator
from functools import cached_property

from tolka.errors import TolkaError
from tolka.text.lines import naming
from tolka.text.tables.labels import fitting
from tolka.text.tables.reader import Entry, Reader, Skipped, one_line, open_bytes

_UNUSED = "that are untranslated, fuzzy or obsolete"


class Catalogue(Reader):
    def __iter__(self) -> Iterator[Entry]:
        return iter(self._entries)

    @cached_property
    def _entries(self) -> list[Entry]:
        from tolka.documents import catalogue  # Babel's parser is slow to import.

        with open_bytes(self.path) as stream:
            content = stream.read()
        try:
            lines = content.decode(catalogue.encoding_of(content)).removeprefix("\ufeff").split("\n")
        except UnicodeError as error:
            raise TolkaError(f"{self.path} is not in the charset that its header names; save it as UTF-8") from error
        with naming(str(self.path)):
            messages = catalogue.read_entries(lines)
            fields = catalogue.header_fields(messages)
            rule = catalogue.plural_rule(fields.get("plural-forms", ""))
        backwards = self._is_backwards(fields.get("language", ""))
        entries: list[Entry] = []
        for message in (each for each in messages if not each.is_header):
            forms = (rule.singular, rule.plural) if rule and len(message.originals) > 1 else (0, 1)
            for original, form in zip(message.originals, forms, strict=False):
                translation = "".join(message.translations[form : form + 1])
                if "fuzzy" in message.flags or not translation.strip():
                    entries.append(Skipped(message.line + 1, _UNUSED))
                else:
                    source, target = (translation, original) if backwards else (original, translation)
                    source, target = (one_line("\n".join(each.splitlines())) for each in (source, target))
                    entries.append((message.line + 1, source, target))
        return entries + [Skipped(at, _UNUSED) for at, line in enumerate(lines, 1) if line.startswith("#~ msgid")]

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
