"""The search for given phrases, against exhaustive search on toy decoders; and the back ends' part in it."""

import functools
from itertools import pairwise, permutations, product

import numpy as np
import pytest
from random_models import random_model

from tolka.backends.cpu.engine import CpuEngine
from tolka.config.decoding import DecodingConfig
from tolka.search.beam import BeamSearch, Phrase, SearchRules, Task
from tolka.search.decoder import FREE, JOINS, NEW_WORD, OPENS, Request, Rows
from tolka.search.dense import DenseDecoder, best_candidates, log_softmax
from tolka.translation.scheduler import Scheduler

UNKNOWN, END, A, B, C = range(5)


@functools.cache
def next_token(source, written, size=5):
    logits = 2 * np.random.default_rng([*source, len(written), *written]).normal(size=(1, size))
    return log_softmax(logits.astype(np.float32))[0]


class ToyDecoder:
    """Every source and prefix has a random distribution of its own."""

    def __init__(self, size=5, scores=next_token):
        self.sources, self._written, self._scores = {}, [], functools.partial(scores, size=size)

    def start(self, slots, sources):
        self.sources.update(zip(slots, sources, strict=True))

    def release(self, slots):
        for slot in slots:
            del self.sources[slot]

    def logits(self, rows, parents):
        steps = zip(parents.tolist(), rows.tokens.tolist(), rows.positions, strict=True)
        self._written = [(*self._written[parent], token) if position else () for parent, token, position in steps]
        sources = [self.sources[slot] for slot in rows.slots.repeat(np.diff(rows.offsets))]
        return np.array(list(map(self._scores, sources, self._written)))


def begin(tasks, size=5, scores=next_token, **settings):
    decoding, banned = DecodingConfig(**settings), (np.arange(size) == UNKNOWN).astype(np.int64)
    decoder = DenseDecoder([ToyDecoder(size, scores)], decoding)
    search = BeamSearch(decoder, SearchRules(decoding, END, banned, UNKNOWN), len(tasks), 64)
    search.add(range(len(tasks)), tasks)
    return search


def finish(search):
    results = {}
    while search.active:
        results.update(search.step())
    return [results[key] for key in sorted(results)]


def run(tasks, **settings):
    return finish(begin(tasks, **settings))


def holds(tokens, phrases):
    """By trying every order of the phrases, each at its earliest place."""
    for order in permutations(range(len(phrases))):
        ordered = [index for index in order if phrases[index].ordered]
        end = 0 if ordered == sorted(ordered) else np.inf
        for index in order:
            found = [
                (at, at + len(each))
                for each in phrases[index].spellings
                for at in range(len(tokens))
                if tuple(tokens[at : at + len(each)]) == each
            ]
            end = min((stop for start, stop in found if start >= end), default=np.inf)
        if end < np.inf:
            return True
    return False


def exhaustive(source, allowed, longest=5):
    """Those that end by themselves, best first."""
    scored = []
    for tokens in (each for length in range(longest) for each in product((A, B, C), repeat=length) if allowed(each)):
        steps = [next_token(source, tokens[:at])[token] for at, token in enumerate((*tokens, END))]
        scored.append((np.mean(steps), list(tokens)))
    return sorted(scored, reverse=True)


def assert_exhaustive(phrases, allowed):
    tasks = [Task((seed,), END, 5, phrases=phrases) for seed in range(3)]
    for task, found in zip(tasks, run(tasks, beam=64, n_best=64, stop="never"), strict=True):
        found = [each for each in found if each.complete]
        expected = exhaustive(task.source, allowed)[: len(found)]
        assert len(found) >= 2 and [each.tokens for each in found] == [tokens for _, tokens in expected]
        assert [each.score for each in found] == pytest.approx([score for score, _ in expected], abs=1e-5)


def phrase(*spellings, **options):
    return Phrase(spellings, **options)


@pytest.mark.parametrize(
    "phrases",
    [
        (phrase((A,)),),
        (phrase((A, B)),),
        (phrase((A, A, B)),),
        (phrase((A, B), (C,)),),
        (phrase((A,)), phrase((A,))),
        (phrase((C, B)), phrase((A,))),
        (phrase((A,)), phrase((A, B))),
        (phrase((B,), ordered=True), phrase((C,)), phrase((A,), ordered=True)),
    ],
    ids=["one", "two tokens", "overlaps itself", "spellings", "twice", "any order", "one starts another", "ordered"],
)
def test_a_wide_beam_equals_exhaustive_search(phrases):
    assert_exhaustive(phrases, lambda tokens: holds(tokens, phrases))


def test_spellings_for_the_start_and_for_the_place_after_an_opening_mark():
    def allowed(tokens):
        return tokens[:1] == (B,) or (C, B) in pairwise(tokens) or A in tokens[1:]

    assert_exhaustive((phrase((A,), first=((B,),), attached=((B,),), flags=bytes([0, 0, 0, 0, OPENS])),), allowed)


def test_nothing_is_joined_to_a_closed_phrase():
    def allowed(tokens):
        return A in tokens and tokens[tokens.index(A) + 1 :][:1] != (B,)

    assert_exhaustive((phrase((A,), closed=True, flags=bytes([0, 0, 0, JOINS, 0])),), allowed)


def random_tasks(count, size):
    random, tasks = np.random.default_rng(0), []

    def tokens(most):
        return tuple(random.integers(A, size, random.integers(1, most + 1)).tolist())

    for seed in range(count):
        phrases = [phrase(tokens(3), tokens(4), ordered=random.random() < 0.4) for _ in range(random.integers(5))]
        prefix = tokens(2) if random.random() < 0.2 else ()
        tasks.append(Task((seed,), END, int(random.integers(3, 14)), (), prefix, seed, tuple(phrases)))
    return tasks


@pytest.mark.parametrize("size", [5, 30])
@pytest.mark.parametrize(
    "settings",
    [{"beam": 1}, {"n_best": 3}, {"sample": True}, {"force_end": True, "no_repeat_ngram": 2, "min_length": 2}],
    ids=str,
)
def test_every_hypothesis_holds_every_phrase_that_fits_whatever_its_neighbours(size, settings):
    tasks = random_tasks(40, size)
    results = run(tasks, size=size, **settings)
    for task, found in zip(tasks, results, strict=True):
        for each in found:
            met = [phrase for index, phrase in enumerate(task.phrases) if index not in each.unmet]
            assert holds(each.tokens, met) and tuple(each.tokens[: len(task.prefix)]) == task.prefix
            needed = sum(min(map(len, phrase.spellings)) for phrase in task.phrases)
            assert bool(each.unmet) == (len(task.prefix) + needed >= task.max_length)
    assert [run([task], size=size, **settings)[0] for task in tasks[:10]] == results[:10]


def test_more_phrases_than_can_be_watched_at_once():
    ((found,),) = run([Task((0,), END, 64, phrases=tuple(phrase((token,)) for token in range(A, 60)))], size=90, beam=1)
    assert set(found.tokens) >= set(range(A, 60))


def scripted(source, written, size):
    """The model means to write its source; token 9 is its second choice in place of 5."""
    logits = np.full((1, size), -12, np.float32)
    meant = (*source, END)[min(len(written), len(source))]
    logits[0, meant] = 0
    logits[0, 9] = -6 if meant == 5 else -14
    return log_softmax(logits)[0]


@pytest.mark.parametrize("settings", [{"beam": 1}, {"beam": 4}, {"sample": True}], ids=str)
def test_a_phrase_goes_where_the_model_likes_it_best(settings):
    task = Task((2, 3, 4, 5, 6, 7), END, 30, phrases=(phrase((9,)),))
    assert run([task], size=10, scores=scripted, **settings)[0][0].tokens == [2, 3, 4, 9, 6, 7]


@pytest.mark.parametrize("settings", [{"beam": 1}, {"n_best": 3}, {"sample": True}], ids=str)
def test_a_hypothesis_says_whether_the_model_wanted_the_unknown_piece(settings):
    tasks, seen = random_tasks(40, 8), set()
    for task, found in zip(tasks, run(tasks, size=8, **settings), strict=True):
        for each in found:
            places = range(len(task.prefix), len(each.tokens) + each.complete)
            first_choices = [next_token(task.source, tuple(each.tokens[:at]), size=8).argmax() for at in places]
            assert UNKNOWN not in each.tokens and each.wanted_unknown >= (UNKNOWN in first_choices)
            if not task.phrases and "n_best" not in settings:
                assert each.wanted_unknown == (UNKNOWN in first_choices)
            seen.add(each.wanted_unknown)
    assert seen == {False, True}


def test_it_says_so_too_if_the_lack_of_the_unknown_piece_made_another_hypothesis_win():
    def chances(source, written, size):
        table = {(): [0, 0, 6, 4, 0], (A,): [99, 0, 0, 0, 0], (B,): [0, 99, 0, 0, 0]}
        return log_softmax(np.log(np.float32([table.get(written, [0, 1, 0, 0, 0])]) + 0.01))[0]

    ((found,),) = run([Task((0,), END, 9)], scores=chances, beam=2)
    assert found.tokens == [B] and found.wanted_unknown


def test_a_search_with_a_floor_finds_nothing_below_it():
    task = Task((2, 3, 4, 5, 6, 7), END, 30, phrases=(phrase((9,)),))
    plain, above, below = run([task._replace(floor=each) for each in (-np.inf, -7, -5)], size=10, scores=scripted)
    assert above == plain and -7 < plain[0].log_probability < -5 and below == []


@pytest.mark.parametrize("steps", [0, 2])
def test_dropping_sentences_frees_their_slots_and_leaves_the_others_as_they_were(steps):
    tasks = random_tasks(12, 30)
    expected, search = run(tasks, size=30), begin(tasks, size=30)
    assert not [result for _ in range(steps) for result in search.step()]
    search.drop({0, 5, 11, 99})
    assert search.active == 9
    search.add([12, 13, 14], tasks[1:4])
    assert finish(search) == [*expected[1:5], *expected[6:11], *expected[1:4]]


def engine(precision, threads):
    return CpuEngine(*random_model(0, vocabulary_size=300), precision, threads, None)


@pytest.mark.parametrize("precision", ["int8", "float32"])
def test_the_output_kernel_gives_watched_tokens_and_new_words_as_the_whole_distribution_does(precision):
    random, count = np.random.default_rng(0), 13
    rows = Rows(random.integers(300, size=count), np.zeros(count, np.int64), np.arange(count + 1), np.arange(count))
    watched = np.where(random.random((count, 7)) < 0.3, FREE, random.integers(300, size=(count, 7)))
    constraints = np.array([[(FREE, NEW_WORD, 17)[row % 3], FREE] for row in range(count)])
    request = Request(
        1, np.arange(300) % 2, constraints, rows.slots, watched, random.integers(4, size=300, dtype=np.uint8)
    )
    decoder = engine(precision, 1).decoder()
    decoder.start(range(count), random.integers(300, size=(count, 4)).tolist())
    expected = best_candidates(log_softmax(decoder.logits(rows, rows.slots)), request)
    found = decoder.step(rows, rows.slots, request)
    np.testing.assert_array_equal(found.tokens, expected.tokens)
    np.testing.assert_allclose(found.watched[watched != FREE], expected.watched[watched != FREE], atol=5e-3)


def test_the_fast_engine_gives_one_result_whatever_the_threads_and_the_batch():
    tasks, rules = random_tasks(12, 300), SearchRules(DecodingConfig(), END, np.zeros(300, np.int64))
    alone, pair = engine("int8", 1), Scheduler([engine("int8", 2)], 64)
    results = Scheduler([alone], 64).search(rules, tasks)
    search = BeamSearch(alone.decoder(), rules, 12, 64)
    search.add(range(12), tasks)
    search.step()
    search.drop({0, 1})
    assert finish(search) == results[2:]
    assert pair.search(rules, tasks) == results == [pair.search(rules, [task])[0] for task in tasks]
