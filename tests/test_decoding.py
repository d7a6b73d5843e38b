"""N-best lists, sampling, prefixes, scoring, ensembles and MBR on real text, from Python and the command line."""

import json

import pytest
import sacrebleu
from conftest import T5_SMALL, assert_refused, lines, pair, texts

import tolka

SENTENCES = [
    "The train leaves at noon.",
    "We would like to thank everybody for the kind words.",
    "Prices rose again last year.",
    "It is hard to say why.",
]
TOY = "The small dog sees a cat."


def german(translator, sentences=SENTENCES, **settings):
    return translator.translate(sentences, target="de", **settings)


@pytest.mark.parametrize(
    "penalty", [{}, {"length_exponent": 0}, {"length_penalty": "gnmt", "length_exponent": 0.6}], ids=str
)
def test_scoring_a_found_translation_returns_the_searchs_score(t5, penalty):
    found = german(t5, **penalty)
    scores = t5.score(SENTENCES, texts(found), target="de", **penalty)
    assert scores == pytest.approx([each.score for each in found], abs=1e-4)


def test_a_wrong_translation_scores_lower(t5):
    right, wrong, empty = t5.score(
        [SENTENCES[0]] * 3, ["Der Zug fährt mittags ab.", "Die Katze schläft.", ""], "en", "de"
    )
    assert 0 > right > max(wrong, empty)


def test_n_best_is_ranked_and_led_by_the_translation(t5):
    for result, alone in zip(german(t5, n_best=3), german(t5), strict=True):
        scores = [each.score for each in result.n_best]
        assert len(set(texts(result.n_best))) == 3
        assert scores == sorted(scores, reverse=True)
        assert (result.text, result.score) == (result.n_best[0].text, scores[0]) == (alone.text, alone.score)
        assert alone.n_best == []


def test_n_best_widens_the_beam(t5):
    assert german(t5, SENTENCES[0], beam=1, n_best=6) == german(t5, SENTENCES[0], beam=6, n_best=6)


def test_alternatives_of_a_longer_text_join_those_of_its_sentences(t5):
    one, two, both, wordless = german(t5, [*SENTENCES[:2], "  ".join(SENTENCES[:2]), "31"], n_best=2)
    assert texts(both.n_best) == [f"{a.text}  {b.text}" for a, b in zip(one.n_best, two.n_best, strict=True)]
    assert min(one.score, two.score) < both.score < max(one.score, two.score)
    assert wordless.n_best == [tolka.Alternative("31", 0.0)]


def test_the_seed_alone_decides_the_samples(toy, toy_model):
    sentences, settings = lines(toy / "test.en")[:150], {"temperature": 2.0, "top_p": 0.95, "seed": 7}
    one_thread, two_threads = (tolka.Translator(toy_model, threads=threads) for threads in (1, 2))
    together = two_threads.translate(sentences, **settings)
    assert one_thread.translate(sentences[::-1], **settings)[::-1] == together
    assert [two_threads.translate(sentence, **settings)[0] for sentence in sentences[:5]] == together[:5]
    assert texts(one_thread.translate(sentences, n_best=3, **settings)) == texts(together)
    reseeded = texts(one_thread.translate(sentences, **{**settings, "seed": 8}))
    assert sum(a != b for a, b in zip(reseeded, texts(together), strict=True)) > 100


@pytest.mark.parametrize("narrow", [{"top_k": 1}, {"top_p": 1e-6}, {"temperature": 1e-3}], ids=str)
def test_the_narrowest_sampling_is_greedy(t5, narrow):
    assert texts(german(t5, **narrow)) == texts(german(t5, beam=1))


def test_a_prefix_opens_only_the_first_sentence(t5):
    forced, free = texts(german(t5, [" ".join(SENTENCES[:2]), SENTENCES[1]], prefix=["Um zwölf Uhr ", ""]))
    assert forced.startswith("Um zwölf Uhr ") and "Zug" in forced
    assert forced.endswith(f". {free}")


def test_a_prefix_counts_in_the_score(t5):
    (result,) = german(t5, SENTENCES[0], prefix="Mittags")
    assert t5.score(SENTENCES[0], result.text, target="de") == pytest.approx([result.score], abs=1e-4)


def test_mbr_ranks_samples_by_their_mean_chrf(t5):
    settings = {"temperature": 0.9, "seed": 3}
    drawn, selected = german(t5, n_best=8, **settings), german(t5, mbr=8, n_best=3, **settings)
    for samples, result in zip((texts(each.n_best) for each in drawn), selected, strict=True):
        gain = {text: sum(sacrebleu.sentence_chrf(text, [other]).score for other in samples) for text in samples}
        assert [gain[text] for text in texts(result.n_best)] == pytest.approx(sorted(gain.values(), reverse=True)[:3])
    assert texts(selected) != texts(drawn)


def test_an_ensemble_of_twins_equals_one_of_them(toy, toy_model, toy_translator):
    sentences = lines(toy / "test.en")[:100]
    twins, one = tolka.Translator([toy_model] * 2), toy_translator.translate(sentences)
    assert texts(together := twins.translate(sentences)) == texts(one)
    assert [each.score for each in together] == pytest.approx([each.score for each in one], abs=1e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bem": 2}, "unknown setting 'bem'; did you mean beam"),
        ({"n_best": 10_000}, "n_best"),
        ({"temperature": 0}, "temperature"),
        ({"temperature": float("nan")}, "temperature"),
        ({"top_p": 1.5}, "top_p"),
        ({"seed": -1}, "seed"),
        ({"stop": "soon"}, "first, unlikely, never"),
        ({"min_length": 9, "max_length": 5}, "min_length.*max_length"),
        ({"beam": 4, "top_k": 10}, "beam=4.*sampling"),
        ({"prefix": "Der Zug fährt", "max_length": 3}, "prefix"),
        ({"prefix": "龘 Zug"}, "prefix.*vocabulary"),
        ({"prefix": ["Der", "Die"]}, "one prefix"),
    ],
    ids=str,
)
def test_bad_settings_are_named(t5, settings, message):
    with pytest.raises(tolka.TolkaError, match=message):
        german(t5, SENTENCES[0], **settings)


@pytest.mark.parametrize(
    ("sources", "translations", "message"),
    [
        (["a", "b"], ["c"], "one translation"),
        (["a"], ["Fuchs " * 600], "'Fuchs Fuchs.*limit"),
        (["fox " * 600], ["a"], "limit"),
    ],
    ids=["unequal", "long translation", "long source"],
)
def test_pairs_that_cannot_be_scored(t5, sources, translations, message):
    with pytest.raises(tolka.TolkaError, match=message):
        t5.score(sources, translations, target="de")


@pytest.mark.parametrize(
    "settings",
    [
        {"n_best": 3, "beam": 5, "stop": "never"},
        {"length_penalty": "gnmt", "length_exponent": 0.6},
        {"temperature": 3.0, "top_k": 20, "top_p": 0.9, "seed": 5},
        {"mbr": 6, "temperature": 2.0},
        {"prefix": "Mein"},
        {"min_length": 14, "no_repeat_ngram": 2},
        {"max_length": 3},
        {"max_length_ratio": 0.25, "max_length_extra": 1},
    ],
    ids=str,
)
def test_options_are_the_settings_of_the_same_name(cli, toy_model, toy_translator, settings):
    options = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    printed = json.loads(cli("translate", "-m", toy_model, "--jsonl", *options, TOY).out)
    (expected,) = toy_translator.translate(TOY, **settings)
    n_best = [tolka.Alternative(**each) for each in printed.pop("n_best")]
    assert tolka.Translation(**printed, n_best=n_best) == expected != toy_translator.translate(TOY)[0]


def test_repeating_the_model_option_makes_an_ensemble(cli, toy_model, toy_translator):
    assert cli("translate", "-m", toy_model, "-m", toy_model, TOY).out == f"{toy_translator.translate(TOY)[0].text}\n"
    assert_refused(cli("translate", "-m", toy_model, "-m", T5_SMALL, "--to", "de", TOY), "ensemble")


def test_score_prints_one_number_for_each_pair(cli, toy, toy_model, toy_translator):
    printed = cli("score", "-m", toy_model, "--pairs", *pair(toy, "test"), "--length-exponent", 0).out
    expected = toy_translator.score(*map(lines, pair(toy, "test")), length_exponent=0)
    assert list(map(float, printed.splitlines())) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--pairs", "absent.en", "dev.de"], "absent.en"),
        (["--pairs", "train.en", "dev.de"], "dev.de has 500"),
        (["--pairs", "dev.en", "dev.de", "--to", "fr"], "en to de"),
        (["--pairs", "dev.en", "dev.de", "--length-penalty", "none"], "power, gnmt"),
    ],
)
def test_bad_score_arguments(cli, toy, toy_model, monkeypatch, arguments, cause):
    monkeypatch.chdir(toy)
    assert_refused(cli("score", "-m", toy_model, *arguments), cause)
