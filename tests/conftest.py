import io
import os
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

import tolka
from tolka.cli import main
from tolka.config.manifest import Manifest
from tolka.store.folder import write_folder
from tolka.store.load import load_model
from tolka.store.locate import LONGEST_WAIT
from tolka.store.stored import StoredModel

# Read when PyTorch loads. On a busy machine its spinning threads make training many times slower.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
# transformers downloads too, and its client overflows on a huge timeout.
os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 10)), LONGEST_WAIT))

T5_SMALL = "google-t5/t5-small"
# The tests are of the CPU, whatever the machine has. There Triton's interpreter runs the GPU's kernels.
ON_GPU = bool(os.environ.get("TOLKA_TEST_GPU"))
if not ON_GPU:
    os.environ |= {"CUDA_VISIBLE_DEVICES": "", "TRITON_INTERPRET": "1"}
QUICK_MODEL = {
    "model.width": 64,
    "model.heads": 2,
    "model.feed_forward": 128,
    "model.encoder.layers": 2,
    "model.decoder.layers": 2,
    "train.batch_tokens": 700,
}


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not ON_GPU:
        pytest.skip("needs an NVIDIA GPU: run benchmarks/gpu.sh on a machine that has one")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps the packed weights of throwaway models out of the user's cache, in subprocesses too."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TOLKA_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("TOLKA_TEST_DATA"):
        pytest.skip("TOLKA_TEST_DATA does not name the folder of public corpora")
    return Path(os.environ["TOLKA_TEST_DATA"])


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus") / "toy"
    tolka.write_toy_corpus(folder, pairs=6000)
    return folder


@pytest.fixture(scope="session")
def toy_model(toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model") / "toy"
    tolka.train(pair(toy, "train"), pair(toy, "dev"), "en", "de", folder, steps=500, settings=QUICK_MODEL)
    return folder


@pytest.fixture(scope="session")
def toy_translator(toy_model):
    return tolka.Translator(toy_model)


@pytest.fixture(scope="session")
def t5():
    return tolka.Translator(T5_SMALL)


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def untrained(tmp_path):
    """Makes a tolka folder with a toy vocabulary, and random weights for these settings."""

    def make(routes=None, **settings):
        from checkpoints import FORMAT_1  # These load PyTorch, which must see the setting above.
        from random_models import random_model

        toy = load_model(FORMAT_1)
        model, weights = random_model(**{**settings, "vocabulary_size": toy.target_tokenizer.size})
        manifest = Manifest(model.config, toy.manifest.tokens, toy.manifest.routes if routes is None else routes)
        write_folder(tmp_path / "model", StoredModel(manifest, toy.source_tokenizer, toy.target_tokenizer, weights))
        return tmp_path / "model"

    return make


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsysbinary, monkeypatch):
    def run(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        capsysbinary.readouterr()
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        out, err = capsysbinary.readouterr()
        return Outcome(status, out.decode(), err.decode())

    return run


def assert_refused(outcome, *causes):
    assert outcome.status != 0
    assert outcome.out == ""
    (message,) = outcome.err.splitlines()
    assert message.startswith("tolka: error: ")
    assert all(str(cause) in message for cause in causes), message


def pair(folder, name):
    return folder / f"{name}.en", folder / f"{name}.de"


def lines(path):
    return path.read_bytes().decode().removesuffix("\n").split("\n")


def texts(results):
    return [result.text for result in results]
