"""The search against direct calculation, on random models whose every translation can be listed."""

import functools
import io
from collections import Counter
from itertools import pairwise, product

import msgspec
import numpy as np
import pytest
import sentencepiece
import torch
from conftest import texts
from random_models import full_pass, random_model

import tolka
from tolka.config.decoding import DecodingConfig
from tolka.config.manifest import Manifest, SpecialTokens
from tolka.search.decoder import FREE, Request
from tolka.search.dense import best_candidates
from tolka.store.stored import StoredModel
from tolka.text.sentencepiece_tokenizer import SentencePieceTokenizer
from tolka.training.process import torch_setup

UNKNOWN, END = 0, 1
SOURCE, LONGEST = "abcab", 4
PENALTIES = {"power": lambda length: length, "gnmt": lambda length: (5 + length) / 6}


@pytest.fixture(autouse=True)
def one_torch_thread():
    """On models this small, more threads only wait for one another."""
    with torch_setup(seed=0, threads=1):
        yield


@functools.cache
def letter_model(seed=0, letters="abc", **decoding):
    """Each letter is one token."""
    written = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([letters]),
        model_writer=written,
        model_type="char",
        vocab_size=len(letters) + 2,
        add_dummy_prefix=False,
        normalization_rule_name="identity",
        minloglevel=2,
        **{"unk_id": UNKNOWN, "eos_id": END, "bos_id": -1},
    )
    tokenizer = SentencePieceTokenizer(written.getvalue())
    model, weights = random_model(seed, vocabulary_size=tokenizer.size, tie_embeddings=False)
    manifest = Manifest(
        model.config, SpecialTokens(start=END, end=END, banned=(UNKNOWN,)), (), DecodingConfig(**decoding)
    )
    return StoredModel(manifest, tokenizer, tokenizer, weights)


class Searcher(tolka.Translator):
    """Without the handling of text, which would take `aaa` for a loop; but with no empty translations."""

    def translate(self, texts, **settings):
        return super().translate(texts, raw=True, **{"min_length": int(settings.get("max_length") != 1), **settings})


@functools.cache
def translator(*seeds, letters="abc", backend="cpu"):
    models = [letter_model(seed, letters) for seed in seeds]
    return Searcher(models, precision="float32", backend=backend, threads=1)


@functools.cache
def next_token(seeds, written, letters="abc"):
    """The log of the models' mean probability for each token after `written`, from a full pass of the reference."""
    probabilities = []
    for model in (letter_model(seed, letters) for seed in seeds):
        source, target = map(model.target_tokenizer.encode, (SOURCE, written))
        logits = full_pass(model.transformer, model.weights, [[*source, END]], [[END, *target]])
        probabilities.append(torch.tensor(logits[-1]).double().softmax(0).numpy())
    return np.log(np.mean(probabilities, axis=0))


def every_translation(seeds=(0,), penalty="power", exponent=1.0, force_end=False):
    """Text and score, best first. One of `LONGEST` letters is cut off, and so has no end mark."""
    scores = {}
    for length in range(1, LONGEST + (not force_end)):
        for text in map("".join, product("abc", repeat=length)):
            tokens = [*letter_model().target_tokenizer.encode(text), END][:LONGEST]
            paid = tokens[: LONGEST - force_end]
            total = sum(next_token(seeds, text[:place])[token] for place, token in enumerate(paid))
            scores[text] = total / PENALTIES[penalty](len(tokens)) ** exponent
    return sorted(scores.items(), key=lambda item: -item[1])


def assert_finds(expected, searcher, **settings):
    """A beam of 64 is wider than the 27 hypotheses that are ever open."""
    (result,) = searcher.translate(SOURCE, beam=64, n_best=30, stop="never", max_length=LONGEST, **settings)
    assert texts(result.n_best) == [text for text, _ in expected[:30]]
    assert [each.score for each in result.n_best] == pytest.approx([score for _, score in expected[:30]], abs=1e-4)
    assert tolka.Alternative(result.text, result.score) == result.n_best[0]


@pytest.mark.parametrize("backend", ["cpu", "torch"])
@pytest.mark.parametrize(("penalty", "exponent"), [("power", 0), ("power", 1), ("power", -0.5), ("gnmt", 0.6)])
@pytest.mark.parametrize("seed", [0, 1])
def test_a_wide_beam_equals_exhaustive_search(seed, penalty, exponent, backend):
    expected = every_translation((seed,), penalty, exponent)
    assert_finds(expected, translator(seed, backend=backend), length_penalty=penalty, length_exponent=exponent)


def test_a_forced_end_mark_is_free():
    assert_finds(every_translation(force_end=True), translator(0), force_end=True)


@pytest.mark.parametrize("seeds", [(0,), (0, 1)], ids=["one model", "ensemble"])
@pytest.mark.parametrize(
    ("settings", "allowed"),
    [
        ({}, lambda text: True),
        ({"min_length": 3}, lambda text: len(text) >= 3),
        ({"prefix": "cb"}, lambda text: text.startswith("cb")),
        ({"no_repeat_ngram": 2}, lambda text: len(set(pairwise(text))) == len(text) - 1),
        ({"no_repeat_ngram": 3}, lambda text: text[:3] != text[1:]),
    ],
    ids=["free", "min_length", "prefix", "no bigram twice", "no trigram twice"],
)
def test_constraints_only_strike_out_translations(seeds, settings, allowed):
    assert_finds([each for each in every_translation(seeds) if allowed(each[0])], translator(*seeds), **settings)


def test_blocking_single_tokens_leaves_the_end_mark():
    """The end mark is also this model's start token."""
    expected = [each for each in every_translation() if len(set(each[0])) == len(each[0])]
    assert_finds(expected, translator(0), no_repeat_ngram=1)


@pytest.mark.parametrize("seed", range(4))
def test_a_beam_of_one_is_greedy(seed):
    written, piece = "", letter_model().target_tokenizer.piece
    while len(written) < 8:
        first_allowed = END if written else END + 1
        token = first_allowed + int(next_token((seed,), written)[first_allowed:].argmax())
        if token == END:
            break
        written += piece(token)
    (result,) = translator(seed).translate(SOURCE, beam=1, max_length=8)
    assert result.text == written
    assert any("length limit" in warning for warning in result.warnings) == (len(written) == 8)


def test_later_stopping_rules_find_better_scores():
    sources = list(map("".join, product("abc", repeat=3)))
    first, unlikely, never = (
        np.array([each.score for seed in range(4) for each in translator(seed).translate(sources, beam=3, stop=rule)])
        for rule in ("first", "unlikely", "never")
    )
    assert all(first <= unlikely) and all(unlikely <= never)
    assert any(first < never)


@pytest.mark.parametrize("seeds", [(0,), (0, 1, 2)], ids=["one model", "ensemble"])
@pytest.mark.parametrize(("penalty", "exponent"), [("power", 0), ("gnmt", 0.6)])
def test_scoring_equals_a_direct_calculation(seeds, penalty, exponent):
    ended = {text: score for text, score in every_translation(seeds, penalty, exponent) if len(text) < LONGEST}
    scores = translator(*seeds).score([SOURCE] * len(ended), ended, length_penalty=penalty, length_exponent=exponent)
    assert scores == pytest.approx(list(ended.values()), abs=1e-4)


def test_the_length_limit_follows_the_source_unless_it_is_set():
    """The end mark is ruled out, so that every search runs to its limit."""
    model = letter_model()
    weights = {**model.weights, "output.bias": np.float32([0, -99, 0, 0, 0])}
    config = msgspec.structs.replace(model.manifest.model, output_bias=True)
    manifest = msgspec.structs.replace(model.manifest, model=config)
    endless = Searcher(StoredModel(manifest, model.source_tokenizer, model.target_tokenizer, weights))

    def lengths(**settings):
        return [len(text) for text in texts(endless.translate(["a", "abcab"], beam=1, **settings))]

    assert lengths() == [3 * 2 + 10, 3 * 6 + 10]
    assert lengths(max_length_ratio=1, max_length_extra=1) == [3, 7]
    assert lengths(max_length_ratio=1, max_length_extra=1, prefix="cc") == [5, 9]
    assert lengths(min_length=20) == [21, 28]
    assert lengths(max_length=40) == [40, 40]
    assert lengths(max_length=1000) == [config.max_length] * 2


@pytest.mark.parametrize("count", [1, 5, 65])
def test_the_best_of_a_large_vocabulary_are_those_that_sorting_gives(count):
    scores = np.random.default_rng(0).normal(size=(3, 5000)).round(1).astype(np.float32)  # With many ties.
    banned, left_out = np.arange(5000) % 3 == 0, scores[1].argsort()[-2:]
    constraints = np.array([[FREE] * 4, [FREE, *left_out, FREE], [3000, FREE, FREE, FREE]])
    allowed = np.array([~banned, ~banned & ~np.isin(range(5000), left_out), np.arange(5000) == 3000])
    expected = np.where(allowed, scores, -np.inf)
    ranked = np.argsort(-expected, kind="stable")[:, :count]
    best = best_candidates(scores, Request(count, banned, constraints, np.zeros(3)))
    np.testing.assert_array_equal(best.log_probabilities, np.take_along_axis(expected, ranked, axis=1))
    assert (best.tokens[:2].tolist(), best.tokens[2, 0]) == (ranked[:2].tolist(), 3000)


def frequencies(searcher, **settings):
    """Of 2,560 samples, so that the standard error is at most 0.01."""
    results = [searcher.translate(SOURCE, sample=True, n_best=64, seed=seed, **settings)[0] for seed in range(40)]
    counts = Counter(sample.text for result in results for sample in result.n_best)
    return {text: count / counts.total() for text, count in counts.items()}


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"temperature": 0.5},
        {"temperature": 3.0},
        {"top_k": 3},
        {"top_k": 100},
        {"top_p": 0.7},
        {"top_p": 0.01},
        {"temperature": 2.0, "top_k": 6, "top_p": 0.8},
    ],
    ids=str,
)
def test_samples_follow_the_distribution_that_transformers_draws_from(settings):
    from transformers.generation import logits_process

    letters = "abcdefgh"
    scores = torch.tensor(next_token((0,), "", letters))[None]
    scores[0, UNKNOWN] = -np.inf
    for name, value in settings.items():
        warper = getattr(logits_process, name.title().replace("_", "") + "LogitsWarper")
        scores = warper(value)(None, scores)
    decode = letter_model(0, letters).target_tokenizer.decode
    expected = {decode([token]): chance for token, chance in enumerate(scores[0].softmax(0).tolist()) if chance}
    drawn = frequencies(translator(0, letters=letters), max_length=1, **settings)
    assert drawn.keys() <= expected.keys()
    assert {text: drawn.get(text, 0) for text in expected} == pytest.approx(expected, abs=0.03)


def test_an_ensemble_draws_each_token_afresh():
    def chances(written, allowed):
        weights = {text: np.exp(next_token((0, 1), written)[token]) for text, token in allowed.items()}
        return {written + text: weight / sum(weights.values()) for text, weight in weights.items()}

    letters = {letter: letter_model().target_tokenizer.token(letter) for letter in "abc"}
    expected = {
        text: chance * then
        for first, chance in chances("", letters).items()
        for text, then in chances(first, {**letters, "": END}).items()
    }
    drawn = frequencies(translator(0, 1), max_length=2)
    assert {text: drawn.get(text, 0) for text in expected} == pytest.approx(expected, abs=0.03)


def test_samples_obey_constraints_and_carry_the_models_own_scores():
    settings = {"prefix": "b", "min_length": 3, "no_repeat_ngram": 2, "max_length": LONGEST}
    samples = translator(0).translate(SOURCE, temperature=3, n_best=64, **settings)[0].n_best
    scores = dict(every_translation())
    assert len(set(texts(samples))) > 10
    for text in texts(samples):
        assert text[0] == "b" and len(set(pairwise(text))) == len(text) - 1 >= 2
    assert [each.score for each in samples] == pytest.approx([scores[text] for text in texts(samples)], abs=1e-4)


@pytest.mark.parametrize("neutral", [{"temperature": 1.0}, {"top_p": 1.0}, {"top_k": 0}], ids=str)
def test_naming_a_sampling_setting_asks_for_sampling(neutral):
    asked, sampled = (translator(0).translate(SOURCE, n_best=8, **each) for each in (neutral, {"sample": True}))
    assert asked == sampled


@pytest.mark.parametrize("choice", [{"beam": 4}, {"sample": False}], ids=str)
def test_a_model_that_samples_by_default_can_be_searched(choice):
    sampler = Searcher(letter_model(sample=True, temperature=5.0, top_k=50), precision="float32")
    searched = translator(0).translate(SOURCE, n_best=4)
    assert sampler.translate(SOURCE, n_best=4, **choice) == searched != sampler.translate(SOURCE, n_best=4)


@pytest.mark.parametrize("letters", ["abcd", "abd"], ids=["more pieces", "other pieces"])
def test_an_ensemble_needs_one_vocabulary(letters):
    with pytest.raises(tolka.TolkaError, match="ensemble"):
        tolka.Translator([letter_model(), letter_model(1, letters)])
