"""Text in, text out."""

import random
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest
from conftest import T5_SMALL, lines, texts

import tolka


def german(translator, text, **options):
    return translator.translate([text], target="de", **options)[0]


def test_task_prefix_follows_the_target(t5):
    text = "The house is wonderful."
    results = [t5.translate([text], source="EN", target=code)[0].text for code in ("de-AT", "fr", "ro")]
    assert [text.split()[0] for text in results] == ["Das", "La", "Casa"]


def test_every_sentence_is_translated_and_the_spacing_kept(t5):
    one, two = texts(t5.translate(["The shop closed at 5 p.m. on Monday.", "Nobody came."], target="de"))
    result = german(t5, "  The shop closed at 5 p.m. on Monday.   Nobody came.\n\nNobody came.\t")
    assert result.text == f"  {one}   {two}\n\n{two}\t"


def test_sentences_without_spaces_between_them_get_one(toy_translator):
    one = german(toy_translator, "The dog sees a cat。").text
    assert german(toy_translator, "The dog sees a cat。The dog sees a cat。").text == f"{one} {one}"


@pytest.mark.parametrize("text", ["", "  ", "***", "31", "08:45"])
def test_text_without_words_is_returned_unchanged(t5, text):
    assert german(t5, text) == tolka.Translation(text, 0.0, [])


@pytest.mark.parametrize("split", [True, False])
def test_overlong_text_is_cut_into_pieces_and_says_so(toy, toy_translator, split):
    text = ", ".join(line.lower().rstrip(".") for line in lines(toy / "test.en")[:80])
    result = german(toy_translator, text, split=split, align=True)
    assert any("pieces" in warning for warning in result.warnings)
    translated = sorted(start for start, *_ in result.alignment)
    assert max(later - start for start, later in pairwise([0, *translated, len(text)])) < len(text) / 4


def test_overlong_raw_text_is_refused(t5):
    with pytest.raises(tolka.TolkaError, match="limit"):
        german(t5, "fox " * 600, raw=True)


def test_the_unknown_piece_is_never_written(t5):
    assert "⁇" in german(t5, "Open the window.", raw=True).text
    assert german(t5, "Open the window.").text.startswith("Das Fenster öffne")


def test_result_is_independent_of_batch_and_threads(toy, t5):
    sentences = lines(toy / "test.en")[:60]
    together = t5.translate(sentences, target="de")
    assert tolka.Translator(T5_SMALL, threads=1).translate(sentences[::-1], target="de")[::-1] == together
    assert [german(t5, sentence) for sentence in sentences[:8]] == together[:8]


def test_threads_may_share_a_translator(toy, toy_translator):
    sentences = lines(toy / "test.en")
    with ThreadPoolExecutor(6) as pool:
        parts = pool.map(lambda start: toy_translator.translate(sentences[start : start + 10]), range(0, 500, 10))
    assert [result for part in parts for result in part] == toy_translator.translate(sentences)


@pytest.mark.parametrize("beam", [1, 4])
def test_both_back_ends_agree(toy, toy_model, beam):
    sentences = lines(toy / "test.en")[:150]
    fast = tolka.Translator(toy_model, precision="float32").translate(sentences, beam=beam)
    reference = tolka.Translator(toy_model, backend="torch").translate(sentences, beam=beam)
    assert texts(fast) == texts(reference)
    assert [each.score for each in fast] == pytest.approx([each.score for each in reference], abs=1e-4)


def test_arbitrary_unicode_keeps_its_lines(toy_translator):
    chance = random.Random(0)
    alphabet = [chr(code) for code in (*range(0x250), *range(0x2000, 0x2070), 0xFEFF, 0x9F98, 0x1F692)]
    inputs = ["".join(chance.choices(alphabet, k=chance.randrange(120))) for _ in range(150)]
    outputs = texts(toy_translator.translate(inputs))
    assert [text.count("\n") for text in outputs] == [text.count("\n") for text in inputs]


@pytest.mark.parametrize(("text", "message"), [(None, "not a string"), ("\ud800a", "not valid Unicode")])
def test_things_that_are_not_text_are_refused(toy_translator, text, message):
    with pytest.raises(tolka.TolkaError, match=f"text 2 is.*{message}"):
        toy_translator.translate(["Fine.", text])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"texts": None}, "text 1 is NoneType"),
        ({"texts": "Hi", "target": 3}, "target is int"),
        ({"texts": "Hi", "beam": [1]}, "bad setting beam"),
        ({"texts": "Hi", "min_length": 600}, "below the model's limit"),
    ],
)
def test_impossible_arguments_are_refused(toy_translator, arguments, message):
    with pytest.raises(tolka.TolkaError, match=message):
        toy_translator.translate(**arguments)
