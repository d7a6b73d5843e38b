"""Dropping hypotheses that trail far behind."""

import pytest
from conftest import lines, texts

import tolka
from tolka.backends.cpu.decoder import CpuDecoder


@pytest.fixture
def counted(monkeypatch):
    """Translates, and also returns how many hypotheses were extended."""
    counts, step = [], CpuDecoder.step

    def counting(self, rows, *others):
        counts.append(len(rows.tokens))
        return step(self, rows, *others)

    def translate(translator, sentences, **options):
        counts.clear()
        return texts(translator.translate(sentences, target="de", **options)), sum(counts)

    monkeypatch.setattr(CpuDecoder, "step", counting)
    return translate


def test_shortcuts_save_work_and_seldom_change_a_translation(data, t5, counted):
    sentences = lines(data / "multi30k" / "dev.en")[:200]
    (quick, less), (full, more) = counted(t5, sentences), counted(t5, sentences, shortcuts=False)
    assert sum(one == other for one, other in zip(quick, full, strict=True)) >= 0.97 * len(sentences)
    assert less < 0.95 * more


@pytest.mark.parametrize(
    ("precision", "options", "taken"),
    [
        ("int8", {}, True),
        ("float32", {}, False),
        ("int8", {"n_best": 2}, False),
        ("int8", {"length_exponent": 2}, False),
    ],
)
def test_when_shortcuts_are_taken(toy, toy_model, counted, precision, options, taken):
    translator, sentences = tolka.Translator(toy_model, precision=precision), lines(toy / "test.en")[:30]
    _, default = counted(translator, sentences, **options)
    _, full = counted(translator, sentences, **options, shortcuts=False)
    assert (default < full) == taken
