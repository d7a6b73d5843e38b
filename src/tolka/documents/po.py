"""gettext catalogues and templates. Only the lines of new translations, their flags and the header change."""

import re
from collections.abc import Sequence

import langcodes
from babel.messages.plurals import PLURALS

from tolka.config.manifest import Language
from tolka.documents.accelerators import marks_in_use
from tolka.documents.catalogue import Entry, PluralRule, field_lines, header_fields, plural_rule, read_entries
from tolka.documents.catalogue import encoding_of as encoding_of
from tolka.documents.contract import Translate, blocks
from tolka.documents.directives import ANY_DIRECTIVE, syntax_of, takes_next_argument
from tolka.documents.messages import Message
from tolka.errors import TolkaError
from tolka.text.languages import UNSTATED, base_language, closest_languages

_DEFAULT_PLURALS = "nplurals=2; plural=(n != 1);"  # What gettext assumes.
_CREDITS = ("translator-credits", "translator_credits", "Your names", "Your emails")  # For translators to sign.


def translate(text: str, translate: Translate) -> str:
    lines = text.split("\n")
    entries = read_entries(lines)
    fields = header_fields(entries)
    changes = _header_changes(fields, entries, translate)
    rule = plural_rule(changes.get("Plural-Forms") or fields["plural-forms"])
    assert rule
    editor = _Editor(lines)
    _write_header(editor, next((entry for entry in entries if entry.is_header), None), changes)
    marks = marks_in_use(fields.get("x-accelerator-marker", ""), (entry.originals[0] for entry in entries))
    for block in blocks(entry for entry in entries if _needs_translation(entry, rule)):
        _translate_entries(block, rule, marks, translate, editor)
    return editor.text()


class _Editor:
    """Changes lines in place, so that the numbers of the others hold."""

    def __init__(self, lines: list[str]) -> None:
        self._lines: list[str | None] = list(lines)
        self._return = "\r" * lines[0].endswith("\r")
        self._start = ""

    def replace(self, old: range, new: Sequence[str]) -> None:
        ending = "\r" * str(self._lines[old[-1]]).endswith("\r")
        self._lines[old.start : old.stop] = [f"{self._return}\n".join(new) + ending, *[None] * (len(old) - 1)]

    def prepend(self, new: Sequence[str]) -> None:
        self._start = "".join(f"{line}{self._return}\n" for line in new)

    def add_flag(self, at: int, flag: str) -> None:
        before, mark, others = str(self._lines[at]).partition("#,")
        if mark and not before.strip():
            self._lines[at] = f"{before}#, {flag}{',' * bool(others.strip())}{others}"
        else:
            self._lines[at] = f"#, {flag}{self._return}\n{self._lines[at]}"

    def text(self) -> str:
        return self._start + "\n".join(line for line in self._lines if line is not None)


def _header_changes(fields: dict[str, str], entries: Sequence[Entry], translate: Translate) -> dict[str, str]:
    changes = {}
    translated = [entry for entry in entries if not entry.is_header and any(entry.translations)]
    stated = fields.get("language", "").partition("@")[0]
    known = langcodes.tag_is_valid(stated) if len(stated) < 40 else False
    fits = translate.target == UNSTATED.target.code or (
        known and closest_languages(translate.target, [Language(stated)])
    )
    if not fits:
        if known and translated:
            raise TolkaError(f"it holds translations into {stated}, which would be mixed with {translate.target}")
        changes["Language"] = _locale(translate.target)
    if plural_rule(fields.get("plural-forms", "")) is None or (known and not fits):
        locale = changes.get("Language", stated)
        rule = PLURALS.get(locale) or PLURALS.get(base_language(locale))
        has_plurals = any(len(entry.originals) > 1 for entry in translated)
        if rule and not (has_plurals and max(len(entry.translations) for entry in translated) != rule[0]):
            changes["Plural-Forms"] = "nplurals={}; plural={};".format(*rule)
        else:
            changes["Plural-Forms"] = _DEFAULT_PLURALS
            if any(len(entry.originals) > 1 for entry in entries):
                translate.warn(None, f"the header lacked Plural-Forms; check that {_DEFAULT_PLURALS!r} is right")
    if not re.search(r"charset=utf-8$", fields.get("content-type", ""), re.IGNORECASE):
        changes["Content-Type"] = "text/plain; charset=UTF-8"
    for name, value in {"MIME-Version": "1.0", "Content-Transfer-Encoding": "8bit"}.items():
        if changes and fields.get(name.lower()) != value:
            changes[name] = value
    return changes


def _locale(code: str) -> str:
    """gettext's name: `de` for `deu_Latn`, `pt_BR` for `pt-BR`, `zh_TW` for `zho_Hant`, `sr@latin` for `sr-Latn`."""
    if not langcodes.tag_is_valid(code):
        return code
    tag, language = langcodes.Language.get(code), base_language(code)
    territory = tag.territory or (language == "zh" and tag.script and {"Hant": "TW"}.get(tag.script, "CN"))
    unusual = tag.script == "Latn" and langcodes.Language.get(language).maximize().script != "Latn"
    return language + (f"_{territory}" if territory else "") + "@latin" * unusual


def _write_header(editor: _Editor, header: Entry | None, changes: dict[str, str]) -> None:
    if not changes:
        return
    new = {name.lower(): f"{name}: {value}" for name, value in changes.items()}
    old = filter(None, header.translations[0].split("\n") if header else [])
    fields = [*(new.pop(line.partition(":")[0].strip().lower(), line) for line in old), *new.values()]
    written = field_lines("msgstr", "\n".join(fields) + "\n")
    if header:
        editor.replace(header.translation_lines, written)
    else:
        editor.prepend(['msgid ""', *written, ""])


def _needs_translation(entry: Entry, rule: PluralRule) -> bool:
    forms = rule.forms if len(entry.originals) > 1 else 1
    missing = len(entry.translations) < forms or not all(entry.translations)
    return missing and bool(entry.originals[0]) and entry.originals[0] not in _CREDITS


def _translate_entries(
    entries: Sequence[Entry], rule: PluralRule, marks: str, translate: Translate, editor: _Editor
) -> None:
    messages = [[Message(text, syntax_of(entry.flags), marks) for text in entry.originals] for entry in entries]
    wanted = (
        (text, entry.line + 1)
        for entry, group in zip(entries, messages, strict=True)
        for message in group
        for text in message.texts
    )
    results = (
        result
        for block in blocks(wanted)
        for result in translate([text for text, _ in block], lines=[line for _, line in block])
    )
    for entry, group in zip(entries, messages, strict=True):
        written = [message.assemble(results, translate.target) for message in group]
        if len(written) == 1:
            lines = field_lines("msgstr", written[0])
        else:
            singular = _form_of_singular(entry, rule)
            existing = entry.translations + ("",) * (rule.forms - len(entry.translations))
            forms = [text or written[form != singular] for form, text in enumerate(existing)]
            lines = [line for form, text in enumerate(forms) for line in field_lines(f"msgstr[{form}]", text)]
        editor.replace(entry.translation_lines, lines)
        if "fuzzy" not in entry.flags:
            editor.add_flag(entry.flags_line, "fuzzy")


def _form_of_singular(entry: Entry, rule: PluralRule) -> int | None:
    """None where the form for 1 also serves other counts, as 21 in Russian, and "One file" would misstate them."""
    singular, plural = (ANY_DIRECTIVE.findall(text) for text in entry.originals)
    if rule.singular == rule.plural:
        return None
    if sorted(singular) == sorted(plural):
        return rule.singular
    if "python-format" in entry.flags and any(map(takes_next_argument, plural)):  # Python must use each argument.
        return None
    only_one = sum(rule.form_of(count) == rule.singular for count in range(200)) == 1
    return rule.singular if only_one and singular == plural[: len(singular)] else None
