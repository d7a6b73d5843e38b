"""BLEU, chrF and significance against sacreBLEU's own results."""

import json
import random
import re
import subprocess
import sys
import unicodedata

import pytest
import sacrebleu
from conftest import assert_refused, lines, pair, texts

import tolka
from tolka.evaluation import bleu_metric


def write(path, content):
    path.write_bytes("".join(f"{line}\n" for line in content).encode())
    return path


@pytest.fixture
def systems(toy, tmp_path):
    """References, and three systems that drop words from them: two about equally often, one far more."""
    references, chance = lines(toy / "test.de")[:100], random.Random(0)
    outputs = [
        [" ".join(word for word in line.split() if chance.random() > share) for line in references]
        for share in (0.1, 0.11, 0.4)
    ]
    return [write(tmp_path / f"{number}.de", each) for number, each in enumerate([references, *outputs])]


def test_evaluation_equals_sacrebleu(toy, t5, tmp_path):
    sources, references = (lines(path)[:20] for path in pair(toy, "test"))
    test = write(tmp_path / "en", sources), write(tmp_path / "de", references)
    result, hypotheses = tolka.evaluate(t5, test, target="de"), texts(t5.translate(sources, "en", "de"))
    assert 0 < result.bleu == sacrebleu.corpus_bleu(hypotheses, [references]).score < 100
    assert result.chrf == sacrebleu.corpus_chrf(hypotheses, [references]).score
    assert "tok:13a" in result.bleu_signature
    assert result.sentences_per_second == 20 / result.seconds


def test_a_model_scores_as_its_output_does(cli, toy, toy_model, tmp_path):
    (source, target), search = pair(toy, "test"), ["--beam", 1, "--max-length", 9]
    assert cli("translate", "-m", toy_model, "-i", source, "-o", tmp_path / "out", *search).status == 0
    direct = json.loads(cli("evaluate", "-m", toy_model, "--test", source, target, "--json", *search).out)
    for test in ([source, target], [target]):
        stored = json.loads(cli("evaluate", "--hypotheses", tmp_path / "out", "--test", *test, "--json").out)
        assert stored.pop("system") == str(tmp_path / "out")
        assert stored.items() < direct.items()
    assert direct["sentences"] == 500
    assert 10 < direct["bleu"] < 90


def test_comparison_equals_sacrebleus_command(cli, systems):
    references, *hypotheses = systems
    command = [sys.executable, "-m", "sacrebleu", references, "-i", *hypotheses, "-m", "bleu", "chrf", "--paired-bs"]
    theirs = subprocess.run([*command, "-f", "text", "-w", "4"], capture_output=True, check=True).stdout.decode()
    printed = cli("evaluate", "--test", references, "--hypotheses", *hypotheses, "--json").out
    ours = [json.loads(line) for line in printed.splitlines()]

    def figures(systems, suffix):
        return [f"{system[metric + suffix]:.4f}" for system in systems for metric in ("bleu", "chrf")]

    assert figures(ours, "") == re.findall(r"(\d+\.\d{4}) \(", theirs)
    assert figures(ours[1:], "_p_value") == re.findall(r"p = (\d\.\d{4})", theirs)
    assert [ours[0]["bleu_signature"], ours[0]["chrf_signature"]] == re.findall(r"nrefs:\S+", theirs)
    assert ours[2]["bleu_p_value"] < 0.01 < 0.05 < ours[1]["bleu_p_value"]


def test_systems_that_score_the_same_are_not_called_different(cli, systems, tmp_path):
    references, first, *_ = systems
    respaced = write(tmp_path / "respaced", [f"{line} " for line in lines(first)])
    printed = cli("evaluate", "--test", references, "--hypotheses", first, first, respaced).out
    assert printed.count("p = 1.000") == printed.count("p = ") == 4


def test_decomposed_accents_are_scored_as_they_are_with_a_warning(cli, systems, tmp_path):
    references = systems[0]
    decomposed = write(tmp_path / "decomposed", [unicodedata.normalize("NFD", line) for line in lines(references)])
    outcome = cli("evaluate", "--test", references, "--hypotheses", decomposed, "--json")
    assert json.loads(outcome.out)["bleu"] == sacrebleu.corpus_bleu(lines(decomposed), [lines(references)]).score
    assert "NFC" in outcome.err
    assert cli("evaluate", "--test", references, "--hypotheses", references).err == ""


def test_a_system_may_answer_a_blank_last_reference(tmp_path):
    references = write(tmp_path / "references", ["a b c d e", ""])
    talkative = write(tmp_path / "talkative", ["a b c d e", "f"])
    exact, longer = tolka.compare([references, talkative], references)
    assert exact.bleu == pytest.approx(100)
    assert longer.bleu == sacrebleu.corpus_bleu(lines(talkative), [lines(references)]).score < 99


@pytest.mark.parametrize("language", ["zh", "zh-TW", "zho_Hans", "ja", "th"])
def test_bleu_tokeniser_suits_languages_without_spaces(language):
    references = ["我今天很高兴见到他"]
    assert 30 < bleu_metric(language, references).corpus_score(["我今天很高兴见到你"], [references]).score < 100


@pytest.mark.parametrize(
    ("arguments", "causes"),
    [
        (["--test", "two", "two"], ["--model", "--hypotheses"]),
        (["--test", "two", "two", "--hypotheses", "two", "-m", "model"], ["--model", "--hypotheses"]),
        (["--test", "two", "two", "--hypotheses", "absent"], ["absent"]),
        (["--test", "absent", "two", "--hypotheses", "two"], ["absent"]),
        (["--test", "two", "--hypotheses", "two", "three"], ["three has 3 lines", "two has 2"]),
        (["--test", "two", "--hypotheses", "two", "--tokenize", "words"], ["'words'", "13a"]),
        (["--test", "two", "--hypotheses", "two", "--to", "?"], ["language code"]),
        (["--test", "chinese", "--hypotheses", "chinese"], ["--to"]),
        (["--test", "two", "three", "-m", "model"], ["two has 2 lines", "three has 3"]),
        (["--test", "two", "-m", "model"], ["two aligned files"]),
        (["--test", "two", "two", "-m", "model", "--to", "xx"], ["en to de"]),
    ],
)
def test_bad_evaluate_arguments(cli, toy_model, tmp_path, monkeypatch, arguments, causes):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model").symlink_to(toy_model)
    for name, content in {"two": "ab", "three": "abc", "chinese": ["我今天很高兴"]}.items():
        write(tmp_path / name, content)
    assert_refused(cli("evaluate", *arguments), *causes)
