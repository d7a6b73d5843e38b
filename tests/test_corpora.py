"""Corpora as people have them give the same pairs as clean files, or a message that names the cause."""

import bz2
import csv
import gzip
import io
import json
import lzma
import random
from xml.sax.saxutils import escape

import pytest
from conftest import assert_refused, lines, pair
from xopen import xopen

import tolka
from tolka.data.corpus import Corpus

PAIRS = [
    ("The dog sleeps.", "Der Hund schläft."),
    ("Hello, world!", "Hallo, Welt!"),
    ('"No," he said.', '"Nein", sagte er.'),
    ("It rains; a < b.", "Es regnet; a < b."),
    ("Good\u2028night.", "Gute Nacht."),
]
FLIPPED = [(target, source) for source, target in PAIRS]


def plain(rows, separator="\t"):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def written(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def json_lines(objects):
    return "".join(json.dumps(each) + "\n" for each in objects)


def tmx(units, prolog=""):
    body = "".join(
        "<tu>" + "".join(f'<tuv xml:lang="{code}"><seg>{text}</seg></tuv>' for code, text in unit.items()) + "</tu>\n"
        for unit in units
    )
    return f'{prolog}<tmx version="1.4"><header srclang="EN-US"/><body>\n{body}</body></tmx>'


def po(body, language="de", plural="n != 1", charset="UTF-8"):
    fields = f"Language: {language}\\nContent-Type: text/plain; charset={charset}\\nPlural-Forms: plural={plural};\\n"
    return f'msgid ""\nmsgstr "{fields}"\n\n{body}'


def messages(pairs):
    return "".join(
        "msgid {}\nmsgstr {}\n\n".format(*(json.dumps(t, ensure_ascii=False) for t in each)) for each in pairs
    )


@pytest.fixture
def read(tmp_path):
    def read(name, content, source="en", target="de"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        corpus = Corpus(tmp_path / name, source, target)
        assert len(corpus) == len(list(corpus))
        return list(corpus)

    return read


FILES = {
    "bare.tsv": plain(PAIRS),
    "fast-align.txt": plain(PAIRS, " ||| "),
    "tatoeba.txt": plain((*each, f"CC-BY 2.0 (France) Attribution: #{at} (A)") for at, each in enumerate(PAIRS)),
    "ids.tsv": plain((at, source, f"s-{at}", target) for at, (source, target) in enumerate(PAIRS)),
    "tagged.tsv": plain(("en", "de", *each) for each in PAIRS),
    "titled.tsv": "My corpus\n\n" + plain(PAIRS),
    "blank-rows.tsv": plain([PAIRS[0], (), ("", " "), *PAIRS[1:], ()]),
    "trailing-tab.tsv": plain((*each, "") for each in PAIRS),
    "concatenated.tsv": plain([("en", "de"), *PAIRS[:2], ("en", "de"), *PAIRS[2:]]),
    "from-pandas.tsv": written([("en", "de"), *PAIRS], delimiter="\t"),
    "all-quoted.tsv": written(PAIRS, delimiter="\t", quoting=csv.QUOTE_ALL),
    "commas.tsv": written(PAIRS),
    "bare.CSV": written(PAIRS),
    "tabs.csv": plain(PAIRS),
    "semicolons.csv": written(PAIRS, delimiter=";"),
    "excel.csv": "sep=;\n" + written([("Export", ""), ("", ""), ("DE", "EN"), *FLIPPED], delimiter=";"),
    "notes.csv": written([("", "id", "de", "fr", "en"), *((0, 1, de, "Oui.", en) for en, de in PAIRS)]),
    "flat.jsonl": json_lines({"id": 1, "de": de, "en": en} for en, de in PAIRS) + "\n",
    "roles.jsonl": json_lines({"src": en, "src_lang": "en", "tgt": de} for en, de in PAIRS),
    "hub.json": json_lines({"id": "1", "translation": {"de": de, "en": en}} for en, de in PAIRS),
    "memory.tmx": tmx({"de-DE": escape(de), "fr": "Oui.", "EN-US": escape(en)} for en, de in PAIRS),
    "catalogue.po": po(messages(PAIRS[:-1])),
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("windows", [False, True])
def test_every_form_gives_the_same_pairs(read, name, windows):
    content = "\ufeff" + FILES[name].replace("\r\n", "\n").replace("\n", "\r\n") if windows else FILES[name]
    assert read(name, content) == (PAIRS[:-1] if name.endswith(".po") else PAIRS)


@pytest.mark.parametrize(
    "header",
    [
        ("de", "en"),
        (" DE-at", "en_GB "),
        ("deu_Latn", "eng_Latn"),
        ("German", "english"),
        ("Deutsch", "Englisch"),
        ("German (Austria)", "English sentence"),
        ("text_de", "text_en"),
        ("Target", "SOURCE"),
        ("targetText", "sourceText"),
        ("translation", "text"),
        ("Source (de)", "Target (en)"),
        ("translation", "en"),
    ],
)
def test_a_header_chooses_the_columns(read, header):
    assert read("pairs.tsv", plain([header, *FLIPPED])) == PAIRS


@pytest.mark.parametrize("first", [("It", "Es"), ("the", "der"), ("German", "Deutsch"), ("source", "Quelle")])
def test_a_pair_is_not_taken_for_a_header(read, first):
    assert read("pairs.tsv", plain([first, *PAIRS])) == [first, *PAIRS]


@pytest.mark.parametrize(
    "rows",
    [
        [('"Wait', "Warte"), ("for me", "auf mich"), ('here."', "hier.")],
        [("Wait", '"Warte'), ("for me", "auf mich"), ("here.", 'hier."')],
        [('"Wait."', '"Warte."'), ("Go.", "Geh.")],
        [('""', "Nichts"), ('A 5" nail', "Ein Nagel")],
    ],
)
def test_quotes_between_tabs_are_text(read, rows):
    assert read("pairs.tsv", plain(rows)) == rows


@pytest.mark.parametrize("separator", ",;\t")
def test_whatever_a_csv_writer_writes_is_read_back(read, separator):
    chance = random.Random(0)
    for _ in range(20):
        cells = [
            "a" + "".join(chance.choices(['"', ",", ";", "\nb", "\r\nc", " é", "字"], k=4)) + "z" for _ in range(20)
        ]
        rows = list(zip(cells[::2], cells[1::2], strict=True))
        expected = [tuple(" ".join(cell.split()) for cell in row) for row in rows]
        assert read("pairs.csv", written([("en", "de"), *rows], delimiter=separator)) == expected


def test_a_rare_uneven_row_is_passed_over_with_a_warning(read, caplog):
    assert read("pairs.tsv", plain([*PAIRS * 30, ("A", "stray", "tab"), *PAIRS])) == PAIRS * 31
    assert "2 cells: 1, first on line 151" in caplog.text


@pytest.mark.parametrize("name", ["bare.tsv", "bare.CSV", "flat.jsonl", "memory.tmx"])
@pytest.mark.parametrize(("suffix", "module"), [(".gz", gzip), (".bz2", bz2), (".xz", lzma)])
def test_compressed_files(read, name, suffix, module):
    packed = module.compress(FILES[name].encode())
    assert read(name + suffix, packed) == PAIRS
    with pytest.raises(tolka.TolkaError, match=f"cannot read .*{name}"):
        read(name + suffix, packed[:-20])


def test_aligned_files_may_be_compressed_and_only_a_line_feed_ends_their_lines(tmp_path):
    paths = tmp_path / "en.zst", tmp_path / "de.gz"
    for path, text in zip(paths, ("a\rb\nc\n", "x\ny\u2028z\n"), strict=True):
        with xopen(path, "wb", threads=0) as stream:
            stream.write(text.encode())
    assert list(Corpus(paths)) == [("a\rb", "x"), ("c", "y\u2028z")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.tsv", "", "holds no text"),
        ("a.tsv", "en\tde\n", "holds no pairs"),
        ("a.tsv", plain([("en", "fr"), *PAIRS]), "line 1: the columns are en, fr, not one each of en and de"),
        ("a.tsv", plain([("en", "de", "de"), ("a", "b", "c")]), "not one each"),
        ("a.tsv", plain((en, de, de) for en, de in PAIRS), r"3 column\(s\) of text; add a header"),
        ("a.tsv", plain(enumerate(dict(PAIRS))), r"1 column\(s\) of text"),
        ("a.csv", "id,de\n1,Ja doch\n2,Nein danke\n", r"1 column\(s\) of text"),
        ("a.tsv", plain(PAIRS).encode("utf-16"), "not UTF-8"),
        ("a.tsv", "a\tb\rc\td\r", "carriage returns"),
        ("a.en", "Well, yes.\nWell, no.\n", "two aligned files"),
        ("a.csv", "a,b;c\nd;e,f\n", "',' or by ';'"),
        ("a.csv", "en,de\nYes,Ja\nWell, no,Nein\n", "line 3: 3 cell"),
        ("a.csv", 'en,de\n"Yes,Ja\nNo,Nein\n', "line 2: a quoted cell"),
        ("a.jsonl", '{"en": "a", "de": "b"}\n{"en": \n', "line 2: each line must be one JSON object"),
        ("a.jsonl", '{"en": ["a"], "de": "b"}', "'en' is not text"),
        ("a.jsonl", '{"en": "a", "fr": "b"}', "keys en, fr, not one each of en and de"),
        ("a.tmx", tmx([{"en": "a", "fr": "b"}]), "in en, fr, not one each of en and de"),
        ("a.tmx", FILES["memory.tmx"][:-9], "not well-formed"),
        ("a.tmx", tmx([{"en": "&a;", "de": "b"}], '<!DOCTYPE tmx [<!ENTITY a "aaa">]>'), "entity 'a'"),
        ("a.tmx", tmx([{"en": "&nbsp;", "de": "b"}], '<!DOCTYPE tmx SYSTEM "tmx14.dtd">'), "entity 'nbsp'"),
        ("a.po", po(messages(PAIRS), "fr"), "into fr, not de"),
        ("a.po", po("msgid oops\nnonsense\n"), "line 4"),
        ("a.po", po(messages(PAIRS[:1])).encode("latin-1"), "charset"),
        ("a.po", po(messages([("a", "")])), "only entries that are untranslated"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_the_message_names_the_cause(read, name, content, message):
    with pytest.raises(tolka.TolkaError, match=message):
        read(name, content)


@pytest.mark.parametrize(("names", "message"), [("a.tsv b.tsv", "two corpora"), ("a b c", "not 3"), (".", "directory")])
def test_paths_that_are_no_corpus(names, message):
    with pytest.raises(tolka.TolkaError, match=message):
        Corpus(names.split())


def test_a_language_may_be_left_out_where_there_is_no_doubt(read):
    assert read("a.jsonl", FILES["flat.jsonl"], None, "de") == PAIRS
    assert read("a.tmx", tmx([{"de": "Ja", "en-us": "Yes"}]), None, None) == [("Yes", "Ja")]
    with pytest.raises(tolka.TolkaError, match="--from and --to"):
        read("a.jsonl", FILES["flat.jsonl"], None, None)


def test_tmx_regions_and_inline_codes(read):
    marked = "A <bpt>&lt;a title='<sub>tip</sub>'></bpt>big<ept>&lt;/a></ept><ph>&lt;br></ph><hi>red</hi>\n  bus"
    memory = tmx([{"en-GB": "colour", "en-US": "color", "de": "Farbe"}, {"en-US": marked, "de": "Bus"}])
    assert read("a.tmx", memory.encode("utf-16")) == [("color", "Farbe"), ("A big red bus", "Bus")]
    assert read("a.tmx", memory, "en-gb") == [("colour", "Farbe")]


def test_po_entries(read):
    body = (
        '#, fuzzy\nmsgid "Guess"\nmsgstr "Falsch"\n\nmsgid "New"\nmsgstr ""\n\n#~ msgid "Old"\n#~ msgstr "Alt"\n\n'
        'msgctxt "menu"\nmsgid ""\n"Open\\n"\n"it"\nmsgstr "Öffne es"\n\n'
        'msgid "file"\nmsgid_plural "files"\nmsgstr[0] "A"\nmsgstr[1] "B"\nmsgstr[2] "C"\n'
    )
    expected = [("Open it", "Öffne es"), ("file", "A"), ("files", "B")]
    assert read("a.po", po(body, "de_DE", charset="ISO-8859-1").encode("latin-1")) == expected
    assert read("a.po", po(body), "de", "en") == [each[::-1] for each in expected]
    assert read("a.po", po(body, plural="n == 0 ? 0 : n == 1 ? 1 : 2"))[1:] == [("file", "B"), ("files", "C")]
    assert read("a.po", po(body, plural="0"))[1:] == [("file", "A"), ("files", "A")]
    assert read("a.po", po(messages([("a\u2028b", "c")]))) == [("a b", "c")]


@pytest.mark.parametrize(
    ("name", "target", "pairs"),
    [("ImportTest1A.tmx", "fr", 2), ("ImportTest1C.tmx", "ja", 3), ("ImportTest2A.tmx", "fr", 7)],
)
def test_the_tmx_compliance_kit(data, name, target, pairs):
    corpus = list(Corpus(data / "formats" / name, "en", target))
    assert len(corpus) == pairs
    assert not any("<b>" in source + translation or "UK" in source for source, translation in corpus)


def test_hypotheses_are_scored_against_one_file(cli, tmp_path):
    test, system, short = tmp_path / "test.jsonl", tmp_path / "system", tmp_path / "short"
    test.write_text(FILES["hub.json"], "utf-8")
    system.write_text(plain((de,) for _, de in PAIRS), "utf-8")
    short.write_text("Ja.\n", "utf-8")
    assert "BLEU 100.00" in cli("evaluate", "--test", test, "--hypotheses", system, "--to", "de").out
    assert_refused(cli("evaluate", "--test", test, "--hypotheses", short, "--to", "de"), "has 1", "has 5")


def test_a_model_finds_its_languages_in_one_file(cli, toy, toy_model, tmp_path):
    aligned, table = pair(toy, "test"), tmp_path / "test.csv"
    table.write_text(written([("de", "en"), *zip(*map(lines, aligned[::-1]), strict=True)]), "utf-8")
    assert tolka.evaluate(toy_model, table).bleu == tolka.evaluate(toy_model, aligned).bleu
    scores = cli("score", "-m", toy_model, "--pairs", table)
    assert scores.status == 0
    assert scores.out == cli("score", "-m", toy_model, "--pairs", *aligned).out
