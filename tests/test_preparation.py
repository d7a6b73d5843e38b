"""From the arguments of a run to its batches."""

import logging
import random
import shutil
import tracemalloc
from collections import Counter
from itertools import islice, pairwise, takewhile

import numpy as np
import pytest
from checkpoints import CORPUS, FORMAT_1, checkpoint, languages
from conftest import lines, pair
from oracles import Marks

import tolka
from tolka.config.model import ModelConfig
from tolka.config.resolve import resolve_settings
from tolka.data.batches import Stretch, split_batch, training_batches
from tolka.data.pairs import Sequences, TokenPairs
from tolka.data.token_files import map_pairs, write_pairs
from tolka.data.vocabulary import sample_texts
from tolka.store.load import load_model
from tolka.text.languages import choose_direction, describe_routes
from tolka.training import preparation
from tolka.training.defaults import Facts, choose_defaults
from tolka.training.request import Request, read_corpora


@pytest.fixture
def prepare(tmp_path_factory):
    def run(train, dev=None, codes=("en", "de"), weights=None, both=False, init=None, folder=None, **settings):
        train, dev = read_corpora(train, dev, *codes)
        settings = {name.replace("__", "."): value for name, value in settings.items()}
        init = init and str(init)
        request = Request(train, dev, weights or [1] * len(train), both, init, None, None, None, settings, seed=1)
        return preparation.prepare(request, folder or tmp_path_factory.mktemp("run") / "data", threads=1)

    return run


@pytest.fixture
def write(tmp_path):
    def run(name, pairs):
        (tmp_path / name).write_text("".join(f"{source}\t{target}\n" for source, target in pairs), "utf-8")
        return tmp_path / name

    return run


def toy_pairs(toy, name="dev"):
    return list(zip(*map(lines, pair(toy, name)), strict=True))


def ids(sequences):
    return [sequences.tokens[start:end].tolist() for start, end in pairwise(sequences.offsets)]


def decoded(prepared, pairs=None):
    pairs, model = pairs or prepared.train, prepared.model
    sides = map(model.source_tokenizer.decode, ids(pairs.source)), map(model.target_tokenizer.decode, ids(pairs.target))
    return list(zip(*sides, strict=True))


def numbered_pairs(count, seed=0):
    """Each token is the number of its pair."""
    lengths = np.random.default_rng(seed).integers(1, 30, (2, count))
    return TokenPairs(*(Sequences(np.arange(count).repeat(side), np.cumsum([0, *side])) for side in lengths))


def numbers(batch):
    return batch.source.tokens[batch.source.offsets[:-1]].tolist()


def first_epochs(batches, epochs=1):
    return [batch for _, batch in takewhile(lambda each: each[0] <= epochs, batches)]


def test_an_epoch_holds_every_pair_once_in_batches_of_steady_size():
    both = first_epochs(training_batches(numbered_pairs(2000), 1000, seed=1), 2)
    first, second = ([n for batch in epoch for n in numbers(batch)] for epoch in np.array_split(both, 2))
    assert sorted(first) == sorted(second) == list(range(2000))
    assert first != second
    assert all(900 < (len(batch.source.tokens) + len(batch.target.tokens)) / 2 < 1100 for batch in both)
    assert all(set(batch.target.tokens) == set(numbers(batch)) for batch in both)


@pytest.mark.parametrize("seed", range(20))
def test_any_budget_loses_no_pair_and_skipping_equals_reading(seed):
    chance = random.Random(seed)
    pairs, tokens, skip = numbered_pairs(chance.randint(1, 90), seed), chance.choice([1, 20, 70, 5000]), seed * 7
    for parts in (first_epochs(training_batches(pairs, tokens, seed)), split_batch(pairs, tokens)):
        assert all(map(len, parts))
        assert sorted(n for part in parts for n in numbers(part)) == list(range(len(pairs)))
    read = islice(training_batches(pairs, tokens, seed), skip, skip + 30)
    skipped = islice(training_batches(pairs, tokens, seed, skip), 30)
    assert [(epochs, numbers(batch)) for epochs, batch in read] == [(e, numbers(batch)) for e, batch in skipped]


def test_weights_set_how_often_a_pair_is_drawn():
    batches = training_batches(numbered_pairs(1100), 500, 1, stretches=[Stretch(100, 5), Stretch(1000, 0.6)])
    drawn = Counter(n for batch in first_epochs(batches, 20) for n in numbers(batch))
    assert {drawn[n] for n in range(100)} == {20 * 5}
    assert sum(drawn[n] for n in range(100, 1100)) == 20 * 600
    assert min(drawn[n] for n in range(100, 1100)) > 0


@pytest.mark.parametrize(("size", "width"), [(65_536, 2), (65_537, 4)])
def test_token_files_are_narrow_and_exact(tmp_path, size, width):
    blocks = [[[size - 1, 0], [7]], [], [[1, 2, size - 2]]]
    model = ModelConfig(vocabulary_size=300, source_vocabulary_size=size)
    write_pairs(tmp_path, (TokenPairs(Sequences.of(each), Sequences.of(each[::-1])) for each in blocks), model)
    pairs = map_pairs(tmp_path, model).select(np.array([2, 0, 1]))
    assert ids(pairs.source) == [[1, 2, size - 2], [size - 1, 0], [7]]
    assert ids(pairs.target) == [[1, 2, size - 2], [7], [size - 1, 0]]
    assert (tmp_path / "source.tokens").stat().st_size == 6 * width


def test_a_large_corpus_costs_a_few_bytes_a_pair(tmp_path):
    block, model = numbered_pairs(10_000), ModelConfig()
    tracemalloc.start()
    write_pairs(tmp_path, [block] * 50, model)
    epochs, _ = next(training_batches(map_pairs(tmp_path, model), 2000, seed=1, skip=10**9))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert epochs > 200_000
    assert peak < 30 * 500_000


def test_the_vocabularys_sample_is_bounded_and_spans_the_corpus():
    sample, characters = sample_texts(((f"{n:05}", "x" * 5) for n in range(50_000)), limit=2000)
    assert characters == 500_000
    assert 1000 <= sum(map(len, sample)) <= 2000
    assert Counter(text[0] for text in sample[::2]).keys() == set("01234")


@pytest.mark.parametrize("both", [False, True])
def test_held_out_sources_are_not_trained_on(prepare, write, toy, both):
    pairs = toy_pairs(toy)
    shouted = [(source.upper() + " ", f"{target} Ja.") for source, target in pairs]
    recut = [(f"{source} Yes.", target) for source, target in pairs]
    corpora = [[write(f"{name}.tsv", each)] for name, each in {"a": pairs, "b": shouted, "c": recut}.items()]
    prepared, again = prepare(corpora, both=both), prepare(corpora, both=both)
    assert [(dev.source, dev.target) for dev in prepared.dev] == [("en", "de"), ("de", "en")][: 1 + both]
    assert 20 <= len(prepared.dev[0].texts) <= 25
    assert set(prepared.dev[0].texts) < set(pairs)
    held_out = {source.lower() for dev in prepared.dev for source, _ in dev.texts}
    assert not held_out & {text.lower() for each in decoded(prepared) for text in each}
    assert len(prepared.train) >= 1400 * (1 + both)
    assert (again.dev[0].texts, again.fingerprint) == (prepared.dev[0].texts, prepared.fingerprint)


def test_one_pair_leaves_nothing_to_hold_out(prepare, write):
    with pytest.raises(tolka.TolkaError, match=r"too few .* give --dev"):
        prepare(write("one.tsv", [("A dog.", "Ein Hund.")] * 9))


@pytest.mark.parametrize("clean", [True, False])
def test_the_audit_is_logged_and_decides_what_is_trained_on(prepare, write, toy, caplog, clean):
    copied, long = ("the dog sees the small cat", "the dog sees the small cat"), ("a dog " * 40, "ein Hund " * 40)
    corpus = write("corpus.tsv", [*toy_pairs(toy), copied, ("The dog.", " "), long])
    with caplog.at_level(logging.INFO):
        prepared = prepare(corpus, pair(toy, "test"), data__clean=clean, model__max_length=40)
    assert decoded(prepared) == toy_pairs(toy) + [copied] * (not clean)
    assert "copies the source" in caplog.text
    assert "left out 1 pairs longer than model.max_length (40 tokens)" in caplog.text


def test_each_pair_carries_its_targets_mark_and_text_never_does(prepare, write, toy):
    pairs = [*toy_pairs(toy), *[(">>fr<< The dog.", ">>de<< Der Hund.")] * 30]
    french = [(source, target.upper()) for source, target in pairs[:100]]
    corpora = [[write("a.tsv", pairs[:200])], ["EN:fr", write("b.tsv", french)], ["en:DE", write("c.tsv", pairs[200:])]]
    prepared = prepare(corpora, [pair(toy, "test"), ["en:fr", *pair(toy, "test")]], weights=[1, 2, 3])
    routes, tokenizer = prepared.model.manifest.routes, prepared.model.source_tokenizer
    assert describe_routes(routes) == "en to de, fr"
    (german_mark,), (french_mark,) = (choose_direction(routes, "en", code).target.before for code in ("de", "fr"))
    sources = ids(prepared.train.source)
    assert [source[0] for source in sources] == [german_mark] * 200 + [french_mark] * 100 + [german_mark] * 330
    assert not {german_mark, french_mark} & {*prepared.train.target.tokens, *(t for each in sources for t in each[1:])}
    assert decoded(prepared) == pairs[:200] + french + pairs[200:]
    assert {german_mark, french_mark} <= set(tokenizer.non_text_tokens())
    assert prepared.stretches == [(200, 1), (100, 2), (330, 3)]


def test_one_target_needs_no_mark(prepare, toy):
    prepared = prepare([["pt:de", *pair(toy, "dev")], ["pt-BR:de", *pair(toy, "test")]], codes=(None, None))
    routes = prepared.model.manifest.routes
    assert describe_routes(routes) == "pt, pt-BR to de"
    assert choose_direction(routes, "pt", None).target.before == ()


def test_a_dev_set_serves_both_directions_unless_each_has_its_own(prepare, toy):
    test, backwards = toy_pairs(toy, "test"), ["de:en", *pair(toy, "dev")[::-1]]
    shared = prepare(pair(toy, "dev"), pair(toy, "test"), both=True)
    assert [dev.texts for dev in shared.dev] == [test, [each[::-1] for each in test]]
    assert decoded(shared, shared.dev[1].pairs) == shared.dev[1].texts
    assert sorted(decoded(shared)) == sorted(toy_pairs(toy) + [each[::-1] for each in toy_pairs(toy)])
    own = prepare(pair(toy, "dev"), [backwards, pair(toy, "test")], both=True)
    assert [dev.texts for dev in own.dev] == [test, [each[::-1] for each in toy_pairs(toy)]]


@pytest.mark.parametrize("name", ["marian with targets", "bart", "mbart-25", "mbart-50 json", "m2m100", "nllb", "t5"])
def test_an_imported_model_is_fed_what_transformers_would_feed_it(prepare, write, tmp_path_factory, name):
    folder, codes = checkpoint(name, tmp_path_factory), languages(name)
    pairs = list(zip(CORPUS[:3], CORPUS[3:], strict=True))
    corpus = write("corpus.tsv", pairs)
    prepared = prepare(corpus, corpus, ("en", "de") if None in codes else codes, init=folder)
    tasks = {"translation_en_to_de": {"prefix": "say it in de, "}} if name == "t5" else None
    theirs, (sources, targets) = Marks(folder, *codes, tasks), map(list, zip(*pairs, strict=True))
    assert ids(prepared.train.source) == theirs.encode(sources).input_ids
    labels, start = theirs.tokenizer(text_target=targets).input_ids, load_model(folder).manifest.tokens.start
    if name == "mbart-25":  # Its labels end with the language's mark, which transformers moves to the front.
        labels, start = [each[:-1] for each in labels], labels[0][-1]
    assert ids(prepared.train.target) == labels
    assert prepared.model.manifest.tokens.start == start
    assert prepared.settings.model == load_model(folder).manifest.model


def test_separate_vocabularies_each_cut_their_side_in_both_directions(prepare, write, tmp_path_factory):
    pairs = list(zip(CORPUS[:3], CORPUS[3:], strict=True))
    corpus, init = write("corpus.tsv", pairs), checkpoint("marian with two vocabularies", tmp_path_factory)
    prepared = prepare(corpus, corpus, both=True, init=init)
    assert decoded(prepared) == pairs + [each[::-1] for each in pairs]


def test_a_decoder_that_starts_with_the_language_learns_one_target(prepare, toy, tmp_path_factory):
    with pytest.raises(tolka.TolkaError, match="only one target"):
        prepare(pair(toy, "dev"), both=True, init=checkpoint("mbart-25", tmp_path_factory))


def test_defaults_follow_the_facts_and_yield_to_the_user(prepare, toy, monkeypatch):
    def choose(facts):
        seen.append(facts)
        return "small", {"train.dropout": 0.2, "train.batch_tokens": 77}

    seen = []
    monkeypatch.setattr(preparation, "choose_defaults", choose)
    settings = prepare(pair(toy, "dev"), pair(toy, "test"), both=True, train__dropout=0.05, train__steps="9").settings
    assert (settings.model.width, settings.train.batch_tokens, settings.train.dropout) == (256, 77, 0.05)
    characters = sum(len(text) for each in toy_pairs(toy) for text in each)
    overrides = {"train.dropout": 0.05, "train.steps": 9}
    assert seen == [preparation.Facts(1000, 2 * characters, None, 1, None, overrides, None, False)]


def test_what_was_prepared_is_used_again_without_its_sources(prepare, toy, tmp_path, monkeypatch):
    corpus = [shutil.copy(path, tmp_path) for path in pair(toy, "dev")]
    arguments = {"init": shutil.copytree(FORMAT_1, tmp_path / "init"), "finetune__carry": "attention"}
    first = prepare(corpus, folder=tmp_path / "data", **arguments)
    shutil.rmtree(tmp_path / "init")
    (tmp_path / "dev.en").unlink()
    monkeypatch.setattr(preparation, "choose_defaults", None)
    again = prepare(corpus, folder=tmp_path / "data", **arguments)
    assert (again.settings, again.fingerprint, decoded(again)) == (first.settings, first.fingerprint, decoded(first))
    original = load_model(FORMAT_1).weights
    np.testing.assert_equal(dict(again.model.weights), {n: original[n] for n in original if "_attention." in n})
    (tmp_path / "data" / "target.tokens").write_bytes(b"\0\0")
    with pytest.raises(tolka.TolkaError, match="damaged"):
        prepare(corpus, folder=tmp_path / "data", **arguments)


def defaults_for(pairs, minutes=None, steps=None, threads=2, preset=None, reversible=True, overrides=()):
    overrides = dict(overrides) | ({"train.steps": steps} if steps else {})
    preset, defaults = choose_defaults(Facts(pairs, 140 * pairs, minutes, threads, preset, overrides, None, reversible))
    return resolve_settings(preset, defaults | overrides)


def test_defaults_take_account_of_the_users_settings():
    assert defaults_for(30_000, minutes=45).train.consistency > 0
    large = defaults_for(30_000, minutes=45, overrides={"model.width": 512})
    assert (large.train.consistency, large.model.feed_forward) == (0, 256)
    assert defaults_for(30_000, minutes=2, steps=100_000).train.dropout == defaults_for(30_000, minutes=2).train.dropout
    assert defaults_for(200_000, steps=5000) == defaults_for(200_000, steps=5000, preset="small")
    assert defaults_for(500, minutes=10, threads=64).train.batch_tokens == 1000


def test_defaults_are_valid_for_any_run_and_regularise_more_the_longer_it_is():
    random = np.random.default_rng(0)
    for _ in range(200):
        pairs, threads = int(10 ** random.uniform(0, 8)), int(2 ** random.uniform(0, 8))
        steps, minutes = int(10 ** random.uniform(0, 6)), 10 ** random.uniform(-2, 4)
        for length in ({}, {"steps": steps}, {"minutes": minutes}):
            train = defaults_for(pairs, threads=threads, **length).train
            assert train.learning_rate * train.weight_decay < 0.01
            assert train.batch_tokens >= 1000
        short, long = (defaults_for(pairs, each, preset="tiny").train for each in (minutes, 10 * minutes))
        assert short.dropout <= long.dropout
        assert short.consistency <= long.consistency


def test_only_a_long_run_of_one_direction_reverses_pairs_and_the_papers_recipe_is_left_alone():
    assert defaults_for(1000, minutes=30).train.reversed_share > 0
    assert defaults_for(1000, minutes=30, reversible=False).train.reversed_share == 0
    assert defaults_for(10**7, minutes=30).train.reversed_share == 0
    assert defaults_for(1000, minutes=30, preset="base") == resolve_settings("base", {})


def test_half_reversed_swaps_every_second_pair():
    sides = [[1], [2, 3], [4]], [[5, 6], [7], [8, 9]]
    mixed = TokenPairs(*map(Sequences.of, sides)).half_reversed()
    found = [
        [each.tolist() for each in np.split(side.tokens, side.offsets[1:-1])] for side in (mixed.source, mixed.target)
    ]
    assert found == [[[1], [4], [7]], [[5, 6], [8, 9], [2, 3]]]
