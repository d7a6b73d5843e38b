"""Choosing a format, reading and writing files, and the command's options for them."""

import json

import pytest
from conftest import assert_refused
from scripted import Scripted

import tolka
from tolka import documents
from tolka.documents import FORMATS, translate_document, translate_text
from tolka.text import lines
from tolka.translation import glossary

SENTENCE, TRANSLATION = "The small dog sees a cat.", "Der kleine Hund sieht eine Katze."
CUE = "1\r\n00:00:01,000 --> 00:00:02,000\r\n{}\r\n"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("name", "format", "layout"),
    [
        ("a.SRT", None, CUE),
        ("a.html", "srt", CUE),
        ("a.Htm", None, "<p class=x>{}</p>"),
        ("a.md", None, "{}\n\n    code\n"),
        ("a.unknown", None, "\ufeff{0}\r\n\r\n \n{0}"),
        ("a.po", "text", "{}\n"),
    ],
)
def test_the_format_is_named_or_follows_the_extension(tmp_path, name, format, layout):
    (tmp_path / name).write_bytes(layout.format("Some words.").encode())
    assert translate_document(Scripted(), name, "out", format=format) == []
    assert (tmp_path / "out").read_bytes().decode() == layout.format("SOME WORDS.")


def test_the_output_chooses_the_format_if_the_input_does_not(cli, toy_model, tmp_path):
    assert cli("translate", "-m", toy_model, "-o", "out.srt", stdin=CUE.format(SENTENCE).encode()).status == 0
    assert (tmp_path / "out.srt").read_bytes().decode() == CUE.format(TRANSLATION)


@pytest.mark.parametrize("options", [["--jsonl"], ["--format", "text"]])
def test_a_glossary_is_read_once_for_all_blocks(cli, toy_model, tmp_path, monkeypatch, options):
    (tmp_path / "terms.csv").write_text("de,en\nMaus,cat\n")
    read, paths = glossary._read, []
    monkeypatch.setattr(glossary, "_read", lambda path, *rest: paths.append(path) or read(path, *rest))
    monkeypatch.setattr(lines, "_BLOCK_BYTES", 1)
    out = cli("translate", "-m", toy_model, "--glossary", "terms.csv", *options, SENTENCE, SENTENCE).out
    assert out.count("Maus") == 2 and len(paths) == 1


def test_line_numbers_go_on_through_a_long_text(tmp_path):
    (tmp_path / "in").write_text(f"{'word ' * 200}\n" * 1500 + "Two\n")
    assert translate_document(Scripted(warn_of="Two"), "in", "out") == ["line 1501: doubtful"]


def test_a_line_feed_from_the_model_starts_no_line():
    assert translate_text(Scripted(lambda _: "a\nb"), "One\nTwo\n", "text").text == "a b\na b\n"


def test_a_failure_midway_loses_nothing(tmp_path):
    (tmp_path / "in").write_bytes(b"word " * 200_000 + b"\n\xff\n")
    (tmp_path / "out").write_text("precious")
    for output, cause in ("out", "in, line 2: not UTF-8"), ("in", "is the input file"):
        with pytest.raises(tolka.TolkaError, match=cause):
            translate_document(Scripted(), "in", output)
    assert (tmp_path / "out").read_text() == "precious" and len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("format", FORMATS)
def test_limits_and_bad_bytes_in_every_format(tmp_path, monkeypatch, format):
    assert translate_text(Scripted({}), "", format).warnings == []
    for content, cause in (b"\n\nGr\xfc\xdfe", "line 3: not UTF-8"), ("Hi".encode("utf-16-le"), "NUL bytes"):
        (tmp_path / "in").write_bytes(content)
        with pytest.raises(tolka.TolkaError, match=cause):
            translate_document(Scripted({}), "in", "out", format=format)
    with pytest.raises(tolka.TolkaError, match="not UTF-8"):
        translate_text(Scripted({}), "\ud800", format)
    monkeypatch.setattr(documents, "MAX_BYTES", 2**20)
    with pytest.raises(tolka.TolkaError, match="limit of 1 MiB"):
        translate_text(Scripted({}), "a" * (2**20 + 1), format)


def test_the_command_reads_documents_from_files_and_standard_input(cli, toy_model, tmp_path):
    source, expected = CUE.format(SENTENCE).encode(), CUE.format(TRANSLATION)
    assert cli("translate", "-m", toy_model, "--format", "SRT", stdin=source)[:2] == (0, expected)
    (tmp_path / "in.srt").write_bytes(source)
    assert cli("translate", "-m", toy_model, "-i", "in.srt", "-o", "out.srt").status == 0
    assert (tmp_path / "out.srt").read_bytes().decode() == expected


@pytest.mark.parametrize(("name", "layout"), [("in.txt", "\ufeff{0}\r\n{0}"), ("in.en", "{0}\n{0}\n")])
def test_a_text_document_keeps_its_line_ends_and_other_lines_get_line_feeds(cli, toy_model, tmp_path, name, layout):
    (tmp_path / name).write_bytes(f"\ufeff{SENTENCE}\r\n{SENTENCE}".encode())
    assert cli("translate", "-m", toy_model, "-i", name).out == layout.format(TRANSLATION)


def test_a_glossary_file_holds_in_documents(cli, toy_model, tmp_path):
    (tmp_path / "terms.csv").write_text("de,en\nMaus,cat\n")
    out = cli("translate", "-m", toy_model, "--format", "srt", "--glossary", "terms.csv", CUE.format(SENTENCE)).out
    assert "Maus" in out and "Katze" not in out


def test_the_command_warns_with_the_place(cli, toy_model):
    _, _, err = cli("translate", "-m", toy_model, "--format", "srt", "--max-length", 2, CUE.format(SENTENCE))
    assert err.startswith("warning: line 3: ")


def test_json_lines_have_the_alignment_on_request(cli, toy_model):
    plain, aligned = (
        json.loads(cli("translate", "-m", toy_model, "--jsonl", *more, SENTENCE).out) for more in ([], ["--align"])
    )
    links = {(SENTENCE[a:b], TRANSLATION[c:d]) for a, b, c, d in aligned.pop("alignment")}
    assert aligned == plain and list(plain) == ["text", "score", "warnings", "n_best"]
    assert {("dog", "Hund"), ("cat", "Katze")} <= links


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--format", "docx"], "text, html, markdown, po, srt, vtt"),
        (["--align"], "--align needs --jsonl"),
        (["-i", "a.po", "--jsonl"], "--jsonl is for lines of text"),
        (["-i", "a.po", "--align"], "--align is for lines of text"),
        (["-i", "a.html", "--raw"], "--raw"),
        (["-i", "a.md", "--prefix", "Der"], "--prefix"),
        (["-i", "a.vtt", "--n-best", 2], "--n-best"),
        (["-i", "a.srt", "-o", "a.vtt"], "keeps its format"),
    ],
)
def test_combinations_that_make_no_sense_are_refused_before_the_model_loads(cli, arguments, cause):
    assert_refused(cli("translate", "-m", "./absent", *arguments), cause)
