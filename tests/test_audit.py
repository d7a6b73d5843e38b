"""The audit finds what was planted, and raises no false alarm on real corpora."""

import re

import numpy as np
import pytest
from conftest import lines, pair

from tolka.data.audit import audit
from tolka.data.corpus import Corpus


@pytest.fixture
def run(tmp_path):
    def run(sources, targets, dev=(), languages=("en", "de")):
        for name, side in (("source", sources), ("target", targets)):
            (tmp_path / name).write_bytes("".join(f"{line}\n" for line in side).encode())
        result = audit(Corpus([tmp_path / "source", tmp_path / "target"], *languages), dev)
        return np.flatnonzero(~result.kept).tolist(), "\n".join(result.lines)

    return run


@pytest.fixture(scope="module")
def sides(toy):
    return [lines(path) for path in pair(toy, "train")]


def shifted(targets, start, stop, by=1):
    """`by` lines are lost at `start`, and as many appear at `stop`."""
    return [*targets[:start], *targets[start + by : stop + by], *["Etwas ganz anderes."] * by, *targets[stop + by :]]


def ranges(report):
    return [(int(first), int(last), how) for first, last, how in re.findall(r"lines (\d+) to (\d+).*, (.*)", report)]


def near(first, last, how):
    return pytest.approx(first, abs=10), pytest.approx(last, abs=10), how


def test_each_fault_is_counted_shown_and_given_its_fate(run, sides):
    pairs = list(dict.fromkeys(zip(*sides, strict=True)))[:50]
    pairs += [
        ("Hello.", " "),
        ("", ""),
        ("This was never translated.", "This was never translated. "),
        ("这句话从来没有被翻译过。", "这句话从来没有被翻译过。"),
        ("Yes.", "Das ist ein sehr viel längerer Satz, der mit dem anderen nichts zu tun hat."),
        ("New York Stock Exchange", "New York Stock Exchange"),
        ("https://example.org/a-long/path", "https://example.org/a-long/path"),
        ("Thanks.", "Vielen Dank dafür."),
        pairs[3],
    ]
    dropped, report = run(
        *zip(*pairs, strict=True), dev=[pairs[7], ("Unseen.", "Ungesehen."), (pairs[8][0], "Anders.")]
    )
    assert dropped == [50, 51, 52, 53, 54]
    for expected in (
        "59 pairs, 5 left out",
        "left out 2 pairs with an empty side\n    line 51: 'Hello.' -> ' '\n    line 52",
        "left out 2 pairs whose target copies the source\n    line 53",
        "left out 1 pair with one side over 3 times too long\n    line 55",
        "kept 2 pairs whose target copies a name, number or short phrase\n    line 56",
        "kept 1 pair seen on an earlier line\n    line 59",
        "(1 of its 3)\n    line 8",
    ):
        assert expected in report


def test_lengths_are_judged_by_the_corpus_s_own_ratio(run, sides):
    sources = sides[0][:100]
    assert run(sources, [*(f"{line} " * 6 for line in sides[1][:99]), sides[1][99]])[0] == [99]


def test_copies_stay_where_copying_is_the_task(run, sides):
    sources, targets = (side[:20] for side in sides)
    assert run(sources, sources)[0] == []
    assert run(sources, sources[:2] + targets[2:])[0] == [0, 1]
    assert run(sources, sources[:2] + targets[2:], languages=("en-US", "en-GB"))[0] == []


@pytest.mark.parametrize("pairs", [[("a", "b")], [("a", ""), ("", "b")]])
def test_the_smallest_corpora(run, pairs):
    assert run(*zip(*pairs, strict=True))[0] == [at for at, each in enumerate(pairs) if not all(each)]


def test_lines_are_those_of_the_file(tmp_path):
    (tmp_path / "pairs.csv").write_text('Title\n\nen,de\n"One\ntwo",Eins zwei\n\nThree,\n')
    assert "line 7: 'Three' -> ''" in audit(Corpus(tmp_path / "pairs.csv", "en", "de"), []).lines[-1]


def test_several_shifts_are_named_and_left_out(run, sides):
    sources, targets = sides
    assert run(sources, targets)[0] == []
    dropped, report = run(shifted(sources, 4000, 4600, by=3), shifted(targets, 499, 1199))
    assert ranges(report) == [near(500, 1200, "1 line too early"), near(4001, 4603, "3 lines too late")]
    assert set(range(510, 1190)) <= set(dropped) <= {*range(490, 1210), *range(3990, 4610)}


def test_a_title_in_only_one_file_shifts_everything(run, sides):
    sources, targets = sides
    assert ranges(run([*sources, "The end."], ["German", *targets])[1]) == [near(1, 6001, "1 line too late")]


@pytest.mark.parametrize("by_length", [False, True])
@pytest.mark.parametrize(("name", "other"), [("multi30k", "de"), ("tatoeba-de-en", "de"), ("tatoeba-zh-en", "zh")])
def test_a_shift_in_a_real_corpus_is_the_only_one_found(run, data, name, other, by_length):
    pairs = list(zip(lines(data / name / "train.en"), lines(data / name / f"train.{other}"), strict=True))
    if by_length:
        pairs.sort(key=lambda each: (len(each[0]), each))
    sources, targets = zip(*pairs, strict=True)
    dropped, report = run(sources, shifted(targets, 499, 1199))
    assert ranges(report) == [near(500, 1200, "1 line too early")]
    assert len(dropped) < 730


def test_stock_phrases_are_kept(run, data):
    dev = list(Corpus(pair(data / "chat-en-de", "dev")))
    dropped, report = run(*map(lines, pair(data / "chat-en-de", "train")), dev)
    assert "kept 2,5" in report
    assert "dev set" in report
    assert len(dropped) < 40
