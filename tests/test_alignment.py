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
from tolka.store.load import load_model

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
