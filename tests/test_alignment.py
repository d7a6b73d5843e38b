"""Cross-attention against transformers, and the word alignment that is read from it."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers
from checkpoints import checkpoint
from random_models import random_model, random_sentences

from tolka.backends.cpu.engine import CpuEngine
from tolka.backends.torch.decoder import TorchEngine
from tolka.search.beam import Hypothesis, Task
from tolka.store.load import load_model
from tolka.translation.alignment import align_tokens, combine_heads, word_links

LENGTHS = [1, 7, 33, 2, 18]


def engine_for(model, weights, backend):
    return TorchEngine(model, weights, 1) if backend == "torch" else CpuEngine(model, weights, backend, 1)


@pytest.mark.parametrize("name", ["marian", "t5"])
@pytest.mark.parametrize(("backend", "tolerance"), [("torch", 1e-4), ("float32", 1e-4), ("int8", 0.1)])
def test_cross_attention_matches_transformers(name, backend, tolerance, tmp_path_factory):
    folder, random = checkpoint(name, tmp_path_factory), np.random.default_rng(0)
    ours = load_model(folder)
    theirs = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder, attn_implementation="eager").eval()
    sources, targets = random_sentences(random, LENGTHS, 11), random_sentences(random, LENGTHS[::-1], 11)
    found = engine_for(ours.transformer, ours.weights, backend).cross_attention(sources, targets)
    for weights, source, target in zip(found, sources, targets, strict=True):
        with torch.no_grad():
            output = theirs(torch.tensor([source]), decoder_input_ids=torch.tensor([target]), output_attentions=True)
        np.testing.assert_allclose(weights, torch.cat(output.cross_attentions), atol=tolerance)


def test_cross_attention_depends_on_neither_batch_nor_other_threads():
    engine, random = engine_for(*random_model(), "int8"), np.random.default_rng(1)
    sources, targets = (random_sentences(random, random.integers(1, 96, 30)) for _ in range(2))
    with ThreadPoolExecutor(3) as pool:
        alone = pool.map(lambda source, target: next(engine.cross_attention([source], [target])), sources, targets)
        for together, single in zip(engine.cross_attention(sources, targets), alone, strict=True):
            np.testing.assert_array_equal(together, single)
    assert list(engine.cross_attention([], [])) == []


@pytest.mark.parametrize("seed", range(5))
def test_useful_heads_are_found_among_the_rest(seed):
    """The last source token is the end mark. Only the first layer is never wrong, and it is one step late."""
    random, tokens = np.random.default_rng(seed), 12
    truth = random.permutation(tokens)
    looks_at = np.full((3, 4, tokens + 1), tokens)
    looks_at[0, :2, 1:] = truth
    looks_at[1] = random.integers(tokens, size=looks_at.shape[1:])
    looks_at[2, 0, :-1] = np.where(np.arange(tokens) % 4, truth, np.roll(truth, -1))
    attention = (0.9 * np.eye(tokens + 1)[looks_at] + 0.1 / (tokens + 1)).astype(np.float32)
    assert combine_heads(attention, tokens).argmax(axis=1).tolist() == truth.tolist()


@pytest.mark.parametrize(("opening", "tokens"), [((), 0), ((), 5), ((7,), 5), ((7,), 95)])
def test_each_written_token_has_a_row_that_sums_to_one(opening, tokens):
    pair = Task((4, 5, 6), 2, 96, opening), Hypothesis([9] * tokens, 0.0, tokens < 95)
    (strengths,) = align_tokens(engine_for(*random_model(), "int8"), [pair])
    assert strengths.shape == (tokens, 3)
    np.testing.assert_allclose(strengths.sum(axis=1), 1, rtol=1e-5)


def test_tokens_become_words():
    source, target = "Ann's 猫狗 door key", "Türschlüssel Ann"
    source_spans = [(0, 0), (0, 3), (3, 5), (6, 8), (9, 13), (14, 17), (0, 0)]
    strengths = np.array([[0, 0, 0, 0, 9, 1, 0], [5, 0, 0, 0, 0, 5, 0], [0, 3, 0, 0, 0, 4, 3]], np.float32) / 10
    links = word_links(strengths, source_spans, [(0, 3), (3, 12), (13, 16)], source, target)
    words = [(source[a:b], target[c:d]) for a, b, c, d in links]
    assert words == [("door", "Türschlüssel"), ("key", "Türschlüssel"), ("Ann", "Ann")]
    assert word_links(strengths, [(0, 0)] * 7, [(0, 3), (3, 12), (13, 16)], source, target) == []


def test_a_real_model_links_words_that_change_places(t5):
    source = "Yesterday I had bought a small house."
    (result,) = t5.translate(source, "en", "de", align=True)
    links = {(source[a:b], result.text[c:d]) for a, b, c, d in result.alignment}
    assert {("I", "ich"), ("bought", "gekauft"), ("small", "kleines"), ("house", "Haus")} <= links
