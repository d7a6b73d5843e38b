"""Reading files, learning vocabularies and counting processors."""

import io
import random
import unicodedata
from functools import partial

import pytest
from conftest import lines, pair

import tolka
from tolka import hardware
from tolka.config.training import VocabularyConfig
from tolka.data.corpus import Corpus
from tolka.data.vocabulary import learn_vocabulary, sample_texts
from tolka.text.lines import MAX_LINE_BYTES, read_blocks
from tolka.text.sentences import find_sentences
from tolka.text.tokenizer import pieces_of


def corpus_of(folder, source, target):
    (folder / "source").write_bytes(source.encode())
    (folder / "target").write_bytes(target.encode())
    return Corpus([folder / "source", folder / "target"])


def test_only_a_line_feed_ends_a_line(tmp_path):
    assert list(corpus_of(tmp_path, "a\rb\nc\n", "x\ny\u2028z\n")) == [("a\rb", "x"), ("c", "y\u2028z")]


@pytest.mark.parametrize("saved", ["\ufeffa\nb\n", "a\r\nb\r\n", "a\nb", "a\nb\n\n \n"])
def test_files_as_people_save_them(tmp_path, saved):
    assert list(corpus_of(tmp_path, saved, "x\ny\n")) == [("a", "x"), ("b", "y")]


def test_a_corpus_with_old_mac_line_ends_is_not_taken_for_one_pair(tmp_path):
    with pytest.raises(tolka.TolkaError, match="carriage returns"):
        corpus_of(tmp_path, "a\rb\r", "x\ry\r")


def test_lines_survive_block_boundaries():
    expected = [f"{number} é{'字' * (number % 700)}" for number in range(3000)]
    blocks = list(read_blocks(io.BytesIO("\r\n".join(expected).encode()), "text"))
    assert len(blocks) > 2
    assert [line for block in blocks for line in block] == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("ok\nGrüße".encode("latin-1"), "line 2: not UTF-8"),
        ("Hello".encode("utf-16"), "line 1: not UTF-8"),
        ("Hello".encode("utf-16-le"), "UTF-16"),
        (b"a" * (2 * MAX_LINE_BYTES), "longer than the limit"),
    ],
    ids=["latin-1", "utf-16", "utf-16 without a mark", "endless line"],
)
def test_bytes_that_are_not_lines_of_text_are_refused(content, message):
    with pytest.raises(tolka.TolkaError, match=message):
        list(read_blocks(io.BytesIO(content), "text"))


def test_splitting_loses_nothing():
    chance = random.Random(0)
    atoms = [*"ab .!?\n\t\"'()。字é\u2028\x85", "Dr. ", "Yes. ", "👩🏽‍🚒"]
    for _ in range(500):
        text = "".join(chance.choices(atoms, k=chance.randrange(40)))
        ranges = find_sentences(text, chance.choice(["en", "zh", "xx"]))
        assert "".join(text[start:end] for start, end in ranges) == "".join(text.splitlines()).replace("\t", "")


def test_learned_vocabulary_spells_any_text(toy):
    tokenizer = learn_vocabulary(lines(toy / "dev.en") + lines(toy / "dev.de"), VocabularyConfig(), threads=1)
    for text in ["你好，世界！", "x² ½ … ﬁ", "👩🏽‍🚒 Ŋɔɔ", "Type </s> or <pad> <unk>"]:
        assert tokenizer.decode(tokenizer.encode(text)) == text
    assert tokenizer.encode(unicodedata.normalize("NFD", "Vögel\tsehen")) == tokenizer.encode("Vögel sehen")


def test_every_spelling_of_two_accents_is_composed():
    tokenizer = learn_vocabulary(["Tiếng Việt"], VocabularyConfig(), threads=1)
    accents = "\u0300\u0301\u0302\u0303\u0306\u0309\u031b\u0323"
    spellings = [letter + first + second for letter in "aeouAEOU" for first in accents for second in accents]
    spellings += [unicodedata.normalize("NFC", each[:2]) + each[2] for each in spellings]
    letters = {each: letter for each in spellings if len(letter := unicodedata.normalize("NFC", each)) == 1}
    assert letters["ê\u0323"] == "ệ"
    assert {each: tokenizer.decode(tokenizer.encode(each)) for each in letters} == letters


@pytest.mark.parametrize("algorithm", ["bpe", "unigram"])
@pytest.mark.parametrize("text", ["สวัสดี " * 300, "สวัสดี \u2585 สวัสดี", "สวัสดี" * 12_000], ids=["long", "reserved", "word"])
def test_no_text_is_left_out_of_the_vocabulary(text, algorithm):
    tokenizer = learn_vocabulary(["Hello there", text], VocabularyConfig(algorithm=algorithm), threads=1)
    assert len(tokenizer.encode("สวัสดี")) <= 7  # In bytes it takes 19.


def test_stray_spaces_and_decomposed_accents_change_no_piece(toy):
    source, target = (lines(path)[:12] for path in pair(toy, "dev"))
    untidy = [unicodedata.normalize("NFD", line.replace(" ", "\xa0 ")) + "  " for line in target]
    clean, dirty = (pieces_of(learn_vocabulary(source + side, VocabularyConfig(), 1)) for side in (target, untidy))
    assert clean == dirty


def test_vocabulary_grows_with_the_corpus(data):
    dev, train = (sample_texts(Corpus(pair(data / "multi30k", name)))[0] for name in ("dev", "train"))
    small, large = (learn_vocabulary(texts, VocabularyConfig(), threads=2).size for texts in (dev, train))
    assert 1000 < small < 2500 < 6000 < large < 10_000


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"cpu.max": "200000 100000\n"}, 2),
        ({"cpu.max": "50000 100000\n"}, 1),
        ({"cpu.max": "max 100000\n"}, 64),
        ({"cpu.max": "9900000 100000\n"}, 64),
        ({"cpu/cpu.cfs_quota_us": "300000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
        ({}, 64),
    ],
)
def test_threads_follow_the_containers_quota_on_a_large_host(toy_model, tmp_path, monkeypatch, files, expected):
    (tmp_path / "cpu").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    monkeypatch.setattr(hardware, "container_quota", partial(hardware.container_quota, tmp_path))
    monkeypatch.setattr(hardware.os, "sched_getaffinity", lambda process: range(64), raising=False)
    assert tolka.Translator(toy_model).threads == expected


def test_memory_is_within_a_containers_limit(tmp_path):
    (tmp_path / "memory.max").write_text("max\n")
    assert hardware.physical_memory(tmp_path) > 2**28
    (tmp_path / "memory.max").write_text("1000000\n")
    assert hardware.physical_memory(tmp_path) == 1_000_000
