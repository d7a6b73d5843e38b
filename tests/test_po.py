"""gettext catalogues, checked with polib and GNU gettext."""

import random
import re
import shutil
import subprocess

import polib
import pytest
from scripted import Scripted, noise

import tolka
from tolka.documents import translate_document, translate_text

HEADER = (
    'msgid ""\nmsgstr ""\n"Language: de\\n"\n"Content-Type: text/plain; charset=UTF-8\\n"\n'
    '"Plural-Forms: nplurals=2; plural=(n != 1);\\n"\n\n'
)
TEMPLATE = (
    '#, fuzzy\nmsgid ""\nmsgstr ""\n"Project-Id-Version: lamp 1\\n"\n"Language: \\n"\n'
    '"Content-Type: text/plain; charset=CHARSET\\n"\n"Plural-Forms: nplurals=INTEGER; plural=EXPRESSION;\\n"\n\n'
)


def entry(*originals, flag=None):
    fields = [
        f'{name} "{polib.escape(text)}"' for name, text in zip(["msgid", "msgid_plural"], originals, strict=False)
    ]
    empty = ['msgstr[0] ""', 'msgstr[1] ""'] if len(originals) > 1 else ['msgstr ""']
    return "\n".join([*([f"#, {flag}"] if flag else []), *fields, *empty]) + "\n\n"


def translated(text, *script, **options):
    return translate_text(Scripted(*script, **options), text, "po").text


@pytest.fixture
def msgfmt():
    if not shutil.which("msgfmt"):
        pytest.skip("GNU gettext's msgfmt is not installed")

    def check(text):
        command = ["msgfmt", "--check", "--use-fuzzy", "-o", "-", "-"]
        result = subprocess.run(command, input=text.encode(), capture_output=True)
        assert result.returncode == 0, result.stderr.decode(errors="replace")

    return check


BEFORE = r"""#A comment without a space
#: lamp.c:1   lamp.c:9
msgctxt "menu"
msgid   "Open"
msgstr  ""

#, fuzzy
#~ msgid "Gone"
#~ msgstr ""

#| msgid "Older"
msgid ""
"Say \"yes\""
msgstr ""
""
#, c-format, no-wrap
msgid "\033[1mStop %s\n"
msgstr ""

#, fuzzy
msgid "Guess"
msgstr ""
  "Ra"
  "ten"

msgid "%d lamp"
msgid_plural "%d lamps"
msgstr[0] "%d Lampe"
msgstr[1] ""

msgid "translator-credits"
msgstr ""

#, fuzzy
msgid "Last"
msgstr ""
"""
AFTER = r"""#A comment without a space
#: lamp.c:1   lamp.c:9
#, fuzzy
msgctxt "menu"
msgid   "Open"
msgstr "OPEN"

#, fuzzy
#~ msgid "Gone"
#~ msgstr ""

#, fuzzy
#| msgid "Older"
msgid ""
"Say \"yes\""
msgstr "SAY \"YES\""
#, fuzzy, c-format, no-wrap
msgid "\033[1mStop %s\n"
msgstr "\033[1mSTOP %s\n"

#, fuzzy
msgid "Guess"
msgstr ""
  "Ra"
  "ten"

#, fuzzy
msgid "%d lamp"
msgid_plural "%d lamps"
msgstr[0] "%d Lampe"
msgstr[1] "%D LAMPS"

msgid "translator-credits"
msgstr ""

#, fuzzy
msgid "Last"
msgstr "LAST"
"""


@pytest.mark.parametrize(
    "save", [str, str.rstrip, lambda text: "\ufeff" + text.replace("\n", "\r\n")], ids=["plain", "unended", "windows"]
)
def test_only_new_translations_and_their_flags_change(save):
    assert translated(save(HEADER + BEFORE)) == save(HEADER + AFTER)
    assert translated(save(HEADER + AFTER), {}) == save(HEADER + AFTER)


@pytest.mark.parametrize("header", [TEMPLATE, ""])
@pytest.mark.parametrize(
    ("target", "language", "counted", "worded"),
    [
        ("deu_Latn", "de", "SP", "SP"),
        ("ja", "ja", "P", "P"),
        ("zho_Hant", "zh_TW", "P", "P"),
        ("pl", "pl", "SPP", "SPP"),
        ("ru", "ru", "SPP", "PPP"),  # Its first form is also for 21.
        ("ar", "ar", "PSPPPP", "PSPPPP"),
    ],
)
def test_a_template_gets_the_targets_header_and_plurals(msgfmt, header, target, language, counted, worded):
    body = entry("%d single", "%d plural", flag="c-format") + entry("One single", "%d plural", flag="c-format")
    body += entry("Python single", "%d plural", flag="python-format")
    catalogue = polib.pofile(text := translated(header + body, target=target))
    assert (catalogue.metadata["Language"], catalogue.encoding) == (language, "UTF-8")
    initials = ["".join(form.split()[1][0] for form in each.msgstr_plural.values()) for each in catalogue]
    assert initials == [counted, worded, "P" * len(counted)]
    msgfmt(text)


def test_the_headers_language():
    austrian = HEADER.replace("de", "de_AT")
    assert translated(austrian + entry("Lamp")).startswith(austrian)
    metadata = polib.pofile(translated(HEADER + entry("Lamp"), target="ja")).metadata
    assert (metadata["Language"], metadata["Plural-Forms"]) == ("ja", "nplurals=1; plural=0;")
    assert '"Language: pt_BR\\n"' in translate_text(Scripted(target="pt"), TEMPLATE, "po", target="pt-BR").text
    with pytest.raises(tolka.TolkaError, match="translations into de, which would be mixed with fr"):
        translated(HEADER + AFTER, target="fr")


def test_a_catalogue_in_the_charset_that_it_names_becomes_utf8(tmp_path):
    (tmp_path / "in.po").write_bytes((HEADER.replace("UTF-8", "ISO-8859-1") + entry("Café")).encode("latin-1"))
    translate_document(Scripted(), tmp_path / "in.po", tmp_path / "out.po")
    catalogue = polib.pofile(str(tmp_path / "out.po"))
    assert (catalogue.encoding, catalogue[0].msgid, catalogue[0].msgstr) == ("UTF-8", "Café", "CAFÉ")


@pytest.mark.parametrize(
    ("original", "script", "expected"),
    [
        ("&Open a file", {"Open a file": "Datei oder Ordner"}, "Datei &oder Ordner"),
        ("E&xit...", {"Exit...": "Beenden..."}, "&Beenden..."),
        ("Save _As", {"Save As": "Ablage_1 wählen als"}, "Ablage__1 wählen _als"),
        ("&File…", {"File…": "文件…"}, "文件(&F)…"),
        ("&Show %-s", {"Show %-s": "%-s zeigen & gehen"}, "%-s &zeigen && gehen"),
        ("R&D &amp; more", {"R&D &amp; more": "F&E &amp; mehr"}, "F&E &amp; mehr"),
        ("Bad file_name in _build", {"Bad file_name in _build": "file_name in _build"}, "file_name in _build"),
        ("\n  Name:\tSize   Date\n\n", {"Name:": "A", "Size": "B", "Date": "C"}, "\n  A\tB   C\n\n"),
        (
            "Please choose the folder in which all of the\n  results are kept.\nThen go on.",
            {"Please choose the folder in which all of the results are kept.": "Aa bb cc dd ee.", "Then go on.": "F."},
            "Aa bb cc dd\n  ee.\nF.",
        ),
        ("%s of %d", {"%s of %d": "%d: 5% von %s"}, "%s: 5%% von %d"),
        ("%1$s of %2$d", {"%1$s of %2$d": "%2$d hat %1$s"}, "%2$d hat %1$s"),
    ],
)
def test_accelerators_layout_and_directives(original, script, expected):
    assert polib.pofile(translated(HEADER + entry(original, flag="c-format"), script))[0].msgstr == expected


DIRECTIVES = {
    "c": ["%s", "%5.2f", "%%", "%lld", "%*d", "%<PRIu64>", "% d", "%m"],
    "python": ["%(a)s", "%(b c)5d", "%%"],
    "python-brace": ["{a}", "{0}", "{b.c:>4}", "{{"],
    "csharp": ["{0}", "{0,3:N}"],
    "java": ["{0}", "''", "{0,number}"],
    "php": ["%s", "%d"],
    "javascript": ["%s", "%d", "%j"],
    "perl-brace": ["{a}"],
    "qt": ["%1", "%L2"],
    "kde": ["%1"],
    "sh": ["$a", "${b}"],
    "boost": ["%1%"],
    "lisp": ["~A", "~D", "~%"],
    "ruby": ["%{a}", "%<b>d"],
}


def test_no_output_can_break_a_catalogue(msgfmt):
    rng = random.Random(0)
    pieces = [*"%{}$~'\"\\\n\r\0 &_1aö\u2028", "%s", "%2", "{x}", "$x", '"\n\nmsgid "new"\nmsgstr "', "\n#, fuzzy"]
    originals, body = [], ""
    for number in range(600):
        kind = rng.choice(list(DIRECTIVES))
        words = rng.choices([*DIRECTIVES[kind], "word", "more words", "\n"], k=rng.randint(1, 5))
        originals.append(rng.choice(["", "\n"]) + f"Text {number} " + " ".join(words))
        body += entry(originals[-1], flag=f"{kind}-format")
    text = translated(HEADER + body, noise(rng, pieces))
    msgfmt(text)
    catalogue = polib.pofile(text.replace("\u2028", " "))
    assert [(each.msgid, each.fuzzy, bool(each.msgstr)) for each in catalogue] == [(each, 1, 1) for each in originals]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('msgid "open\nmsgstr ""\n', "line 7: not a valid PO"),
        ('msgid "a"\n\nmsgid "b"\nmsgstr ""\n', "line 7: not a valid PO"),
        ('msgid "a"\nmsgstr ""\nmsgstr ""\n', "line 9: not a valid PO"),
        ('msgid "a"\nmsgid_plural "b"\nmsgstr ""\n', "line 7: not a valid PO"),
        ('msgid "\\377"\nmsgstr ""\n', "line 7: the escaped bytes"),
        ('# A comment\rmsgid "a"\rmsgstr ""\r', "line 7: a carriage return alone"),
        ("<<<<<<< HEAD\n", "line 7: not a valid PO"),
    ],
)
def test_a_broken_catalogue_is_refused(body, cause):
    with pytest.raises(tolka.TolkaError, match=cause):
        translated(HEADER + body, {})


def test_a_broken_plural_formula_is_refused():
    for formula in "n", "1 / n", "import os":
        with pytest.raises(tolka.TolkaError, match="Plural-Forms"):
            translated(HEADER.replace("(n != 1)", formula))


def test_warnings_name_the_entrys_line():
    document = translate_text(Scripted(warn_of="Two"), HEADER + entry("One") + entry("Two"), "po")
    assert document.warnings == ["line 10: doubtful"]


def test_placeholders_of_a_real_catalogue_survive_a_real_model(data, t5, msgfmt):
    catalogue = polib.pofile(str(data / "formats" / "sphinx-de.po"))
    catalogue[:] = [each for each in catalogue if each.flags][::8]
    for each in catalogue:
        each.msgstr, each.msgstr_plural = "", dict.fromkeys(each.msgstr_plural, "")
    text = translate_text(t5, str(catalogue), "po", target="de").text
    placeholders = re.compile(r"%(?:\(\w+\))?[\d.]*[a-z]|\{[\w.]*\}").findall
    for each in polib.pofile(text):
        assert sorted(placeholders(each.msgstr or each.msgstr_plural[0])) == sorted(placeholders(each.msgid))
    msgfmt(text)
