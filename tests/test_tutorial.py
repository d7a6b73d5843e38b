"""The tutorial from end to end, by its own commands, on a part of a real corpus."""

import re
from pathlib import Path

import ctranslate2
from conftest import QUICK_MODEL, lines
from servers import in_process
from test_docs import blocks, commands, shortened

FILES = {"csv": "terms.csv", "markdown": "notes.md", "srt": "film.srt"}


def test_from_a_corpus_to_a_server(data, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, count in {"train": 3000, "dev": 60, "test": 60}.items():
        for file in f"{name}.en", f"{name}.zh":
            Path(file).write_text("\n".join(lines(data / "tatoeba-zh-en" / file)[:count]), "utf-8")
    for language, name in FILES.items():
        Path(name).write_text(*blocks("tutorial.md", language), "utf-8")
    *steps, serve = commands("tutorial.md")
    for arguments in steps:
        # So brief a training leaves too little BLEU for a floor to mean anything.
        extra = {"compress": ["--floor", "0"]}.get(arguments[0], [])
        outcome = cli(*shortened(arguments, 300, QUICK_MODEL), *extra)
        assert outcome.status == 0, outcome.err
        assert arguments[0] != "evaluate" or "tok:zh" in outcome.out
    assert "computer" in Path("report.html").read_text("utf-8")
    sizes = [Path(each, "model.safetensors").stat().st_size for each in ("small-model", "model")]
    assert sizes[0] < 0.35 * sizes[1]
    assert ctranslate2.Translator("ct2-model").translate_batch([["▁I"]])[0].hypotheses
    notes, film = (Path(each).read_text("utf-8") for each in ("notes.zh.md", "film.zh.srt"))
    shape = r"# .*计算机.*\n\n- .*计算机.*\n- .*\[.+]\(https://example.org/book\).*\n\n(?=.*教师).*`tolka`.*\n"
    assert re.fullmatch(shape, notes) and notes.count("**") == 2, notes
    assert re.fullmatch(r"1\n00:00:01,000 --> 00:00:03,000\n(?s:.*计算机.*)\n\n2\n.*\n<i>(?s:.*教师.*)</i>\n", film), (
        film
    )
    with in_process(*serve[1:]) as (_, client):
        served = client.translate("Where is my computer?", target="zh").json()["translatedText"]
    assert re.search(r"[一-鿿]", served) and served + "\n" == cli("translate", *serve[1:], "Where is my computer?").out
