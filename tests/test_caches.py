"""What the CPU engine keeps: packed weights and kernels on disk, keys and values in memory."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import lines, texts
from random_models import full_pass, make_decoder, random_model, random_sentences, spread, stepwise

import tolka
from tolka.backends.cpu import packing
from tolka.backends.cpu.caches import Caches
from tolka.backends.cpu.engine import PRECISIONS
from tolka.backends.cpu.program import Program
from tolka.store.tensors import TensorFiles


@pytest.fixture
def cached_model(toy_model, tmp_path, monkeypatch):
    monkeypatch.setenv("TOLKA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(packing, "_WORTH_CACHING", 0)
    return shutil.copytree(toy_model, tmp_path / "model")


def translated(model):
    return tolka.Translator(model).translate("The dog sees a cat.")


def test_a_second_start_reads_no_weights(cached_model, monkeypatch):
    first = translated(cached_model)
    monkeypatch.delattr(TensorFiles, "read")
    assert translated(cached_model) == first


def test_changed_weights_are_packed_again(cached_model):
    first, path = translated(cached_model), cached_model / "model.safetensors"
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 8 * 4].ljust(len(content), b"\0"))
    assert translated(cached_model) != first


def test_a_truncated_entry_is_replaced(cached_model, tmp_path):
    first, (entry,) = translated(cached_model), (tmp_path / "cache").iterdir()
    size = entry.stat().st_size
    os.truncate(entry, size // 2)
    assert translated(cached_model) == first
    assert entry.stat().st_size == size


def test_translating_needs_no_writable_folder(toy_model, toy_translator, tmp_path):
    """Files stand where the cache folders would go, which stops the superuser too."""
    package = shutil.copytree(Path(tolka.__file__).parent, tmp_path / "tolka", ignore=lambda *_: ["__pycache__"])
    for folder in [package, *(path for path in package.rglob("*") if path.is_dir())]:
        (folder / "__pycache__").touch()
    blocked = str(package / "__pycache__" / "below")
    environment = os.environ | dict.fromkeys(["HOME", "XDG_CACHE_HOME", "TOLKA_CACHE", "NUMBA_CACHE_DIR"], blocked)
    command = [sys.executable, "-m", "tolka", "translate", "-m", toy_model, "The dog sees a cat."]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.stdout.splitlines() == texts(toy_translator.translate("The dog sees a cat.")), result.stderr
    assert "compiling" in result.stderr


def test_sources_never_overlap_and_their_memory_is_reused():
    program = Program(*random_model(width=256, max_length=512), PRECISIONS["int8"], None)
    caches, random, live, addresses = Caches(program), np.random.default_rng(0), set(), set()
    for slot in random.integers(64, size=3000).tolist():
        if slot in live:
            caches.release([slot])
        else:
            caches.start(slot, int(random.integers(1, 512)))
        live ^= {slot}
        spans = sorted(caches.sources[list(live)].tolist())
        ends = [address + length * program.source_width for address, length in spans]
        assert all(end <= following for end, (following, _) in zip(ends, spans[1:], strict=False))
        addresses |= {address >> 20 for address, _ in spans}
    assert len(addresses) < 2 * 64 * 512 * program.source_width >> 20


def test_even_attention_to_a_long_source_does_not_overflow():
    """With no queries every key weighs the same, and one rare token puts the others at the end of the range."""
    model, weights = random_model(max_length=2048, positions="t5")
    weights = {name: value * ("cross_attention.query" not in name) for name, value in weights.items()}
    source, (target,) = [3] * 2000 + [4], random_sentences(np.random.default_rng(0), [5])
    expected = full_pass(model, weights, [source], [target])
    error = stepwise(make_decoder(model, weights, "int8"), source, target) - expected
    assert spread(error) < 0.08 * expected.std()


def test_int8_is_unharmed_by_what_all_output_rows_share():
    model, weights = random_model(tie_embeddings=False)
    source, target = random_sentences(np.random.default_rng(0), [9, 9])
    expected = full_pass(model, weights, [source], [target])
    weights["output.weight"] += 100 * weights["output.weight"][0]
    assert spread(stepwise(make_decoder(model, weights, "int8"), source, target) - expected) < 0.08 * expected.std()


def test_what_a_translator_did_before_leaves_no_trace(toy, toy_model, toy_translator):
    sentences = lines(toy / "test.en")[:40]
    toy_translator.translate([" ".join(sentences[start : start + 9]) for start in range(30)], split=False)
    assert toy_translator.translate(sentences) == tolka.Translator(toy_model).translate(sentences)
