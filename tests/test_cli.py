"""The commands, and how they fail: one line that names the cause, a non-zero status, nothing overwritten."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
from conftest import T5_SMALL, assert_refused, pair

SENTENCE, TRANSLATION = "The small dog sees a cat.", "Der kleine Hund sieht eine Katze."


def modules_after(*arguments):
    script = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); import tolka.__main__"
    command = [sys.executable, "-c", script, *arguments]
    return set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())


def test_help_imports_nothing_heavy():
    assert not {"numpy", "numba", "torch", "sentencepiece", "huggingface_hub"} & modules_after("--help")


def test_translation_imports_neither_torch_nor_transformers():
    printed = modules_after("translate", "-m", T5_SMALL, "--to", "de", "Thank you.")
    assert "Vielen" in printed
    assert not {"torch", "transformers"} & printed


def test_one_line_out_for_each_line_in(cli, toy_model):
    given = f"\ufeff{SENTENCE}\r\n\r\n \n{SENTENCE}\u2028{SENTENCE}\n31"
    expected = f"{TRANSLATION}\n\n \n{TRANSLATION}\u2028{TRANSLATION}\n31\n"
    assert cli("translate", "-m", toy_model, stdin=given.encode())[:2] == (0, expected)


def test_arguments_files_and_json(cli, toy_model, tmp_path):
    assert cli("translate", "-m", toy_model, SENTENCE, "", SENTENCE).out == f"{TRANSLATION}\n\n{TRANSLATION}\n"
    (tmp_path / "in").write_text(SENTENCE)
    assert cli("translate", "-m", toy_model, "-i", tmp_path / "in", "-o", tmp_path / "out", "--jsonl").status == 0
    result = json.loads((tmp_path / "out").read_text())
    assert (result["text"], result["warnings"]) == (TRANSLATION, [])
    assert -1 < result["score"] < 0


def test_a_pipe_is_answered_line_by_line(toy_model):
    command = [sys.executable, "-m", "tolka", "translate", "-m", toy_model]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        for _ in range(2):
            print(SENTENCE, file=process.stdin, flush=True)
            assert process.stdout.readline() == f"{TRANSLATION}\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--to", "xx", "Hi"], "en to de"),
        (["--from", "fr", "Hi"], "'fr'"),
        (["--beam", "0", "Hi"], "beam"),
        (["--beam", "many"], "--beam"),
        (["--threads", "0", "Hi"], "threads"),
        (["--precision", "int3", "Hi"], "int8, float32"),
        (["--device", "tpu", "Hi"], "'tpu'"),
        (["--colour"], "--colour"),
        (["-i", "absent.txt"], "absent.txt"),
        (["-i", "latin1.txt"], "line 2"),
        (["-i", "kept.txt"], "is the input file"),
        (["-i", "latin1.txt", "Hi"], "not both"),
    ],
)
def test_bad_translate_arguments(cli, toy_model, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "kept.txt").write_text("precious")
    (tmp_path / "latin1.txt").write_bytes(b"fine\nGr\xfc\xdfe\n")
    assert_refused(cli("translate", "-m", toy_model, "-o", "kept.txt", *arguments), cause)
    assert (tmp_path / "kept.txt").read_text() == "precious"
    assert len(list(tmp_path.iterdir())) == 2


def test_a_model_with_several_targets_needs_one(cli):
    assert_refused(cli("translate", "-m", T5_SMALL, "Hi"), "--to", "de, fr, ro")


@pytest.mark.parametrize("name", ["./absent", "nobody/nothing"])
def test_unknown_model(name):
    command = [sys.executable, "-m", "tolka", "translate", "-m", name, "Hi"]
    result = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "HF_HUB_OFFLINE": "1"})
    assert result.returncode == 1
    assert result.stderr.count("\n") == 1
    assert f"{name!r}: there is no such folder" in result.stderr


def truncate(name):
    return lambda folder: (folder / name).write_bytes((folder / name).read_bytes()[:-40])


def edit_config(old, new):
    return lambda folder: (folder / "config.json").write_text((folder / "config.json").read_text().replace(old, new))


def edit_weights(change):
    def edit(folder):
        weights = safetensors.numpy.load_file(folder / "model.safetensors")
        change(weights)
        safetensors.numpy.save_file(weights, folder / "model.safetensors")

    return edit


DAMAGE = {
    "has no config.json": lambda folder: (folder / "config.json").unlink(),
    "has no model.safetensors": lambda folder: (folder / "model.safetensors").unlink(),
    "has no sentencepiece.model": lambda folder: (folder / "sentencepiece.model").unlink(),
    "config.json is invalid": truncate("config.json"),
    "model.safetensors is damaged": truncate("model.safetensors"),
    "sentencepiece.model is damaged": truncate("sentencepiece.model"),
    "upgrade tolka": edit_config('"tolka_format": 1', '"tolka_format": 99'),
    "unknown field `wdith`": edit_config('"width"', '"wdith"'),
    "the config implies": edit_config('"feed_forward": 128', '"feed_forward": 256'),
    "lack tensor encoder.norm.gain": edit_weights(lambda weights: weights.pop("encoder.norm.gain")),
    "have tensor extra": edit_weights(lambda weights: weights.update(extra=np.ones(1, np.float32))),
    "holds NaN": edit_weights(lambda weights: weights["decoder.norm.bias"].fill(np.nan)),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_damaged_model_folder(cli, toy_model, tmp_path, cause):
    folder = shutil.copytree(toy_model, tmp_path / "model")
    DAMAGE[cause](folder)
    assert_refused(cli("translate", "-m", folder, "Hi"), cause, folder)


@pytest.mark.parametrize(
    ("arguments", "causes"),
    [
        (["--train", "absent.en", "dev.de"], ["absent.en"]),
        (["--train", "train.en", "dev.de"], ["train.en has 6000 lines", "dev.de has 500"]),
        (["--train", "train.en", "dev.de", "dev.en"], ["not 3 files"]),
        (["--dev", "empty", "empty"], ["empty holds no text"]),
        (["--dev", "en:fr", "dev.en", "dev.de"], ["dev.en is en:fr", "en:de"]),
        (["--weights", "1", "2"], ["one weight for each"]),
        (["--weights", "0"], ["weight", "0.0"]),
        (["--weights", "nan"], ["weight", "nan"]),
        (["--init", "./absent"], ["absent"]),
        (["--init", "./absent", "--preset", "tiny"], ["--init", "--preset"]),
        (["--set", "finetune.lora_rank=4"], ["finetune.lora_rank", "--init"]),
        (["--preset", "huge"], ["tiny, small, base, big"]),
        (["--set", "model.widht=8"], ["'model.widht'", "model.width"]),
        (["--set", "model.width=wide"], ["model.width"]),
        (["--set", "model.width=-4"], ["model.width"]),
        (["--set", "model.heads=5"], ["model.width", "model.heads"]),
        (["--set", "model.residual=both"], ["post, pre"]),
        (["--set", "dropout"], ["KEY=VALUE"]),
        (["--config", "absent.toml"], ["absent.toml"]),
        (["--config", "dev.en"], ["not valid TOML"]),
        (["--minutes", "-1"], ["minutes"]),
        (["--to", "?"], ["language code"]),
        (["-o", "."], ["not an empty folder"]),
        (["-o", "dev.en"], ["not an empty folder"]),
        (["-o", ".", "--resume"], ["not an empty folder"]),
    ],
)
def test_bad_train_arguments(cli, toy, tmp_path, monkeypatch, arguments, causes):
    folder = shutil.copytree(toy, tmp_path / "toy")
    (folder / "empty").touch()
    monkeypatch.chdir(folder)
    before = {path: path.is_file() and path.read_bytes() for path in folder.iterdir()}
    usual = ["--train", "train.en", "train.de", "--dev", "dev.en", "dev.de", "--from", "en", "--to", "de", "-o", "out"]
    assert_refused(cli("train", *usual, *arguments), *causes)
    assert {path: path.is_file() and path.read_bytes() for path in folder.iterdir()} == before


def test_a_corpus_needs_its_languages(cli, toy, tmp_path):
    assert_refused(
        cli("train", "--train", *pair(toy, "dev"), "--to", "de", "-o", tmp_path), "dev.en", "--from", "en:de"
    )


def test_a_refusal_after_the_audit_leaves_no_folder(cli, toy, tmp_path):
    corpus = ["--train", "en:de", *pair(toy, "dev")]
    status, _, err = cli("train", *corpus, "-o", tmp_path / "model", "--set", "vocabulary.size=270")
    assert status == 1
    assert err.splitlines()[-1].startswith("tolka: error: vocabulary.size=270")
    assert not any(tmp_path.iterdir())


def test_settings_apply_in_order(cli, toy, tmp_path):
    (tmp_path / "run.toml").write_bytes(b"\xef\xbb\xbf[model]\r\nwidth = 32\r\nheads = 8\r\nencoder.layers = 1\r\n")
    corpora = ["--train", *pair(toy, "dev"), "--dev", *pair(toy, "test"), "--from", "en", "--to", "de"]
    choices = ["--preset", "small", "--config", tmp_path / "run.toml", "--set", "model.heads=2", "model.bias=false"]
    assert cli("train", *corpora, "-o", tmp_path / "model", "--steps", 1, *choices).status == 0
    model = json.loads((tmp_path / "model" / "config.json").read_text())["model"]
    assert (model["decoder"]["layers"], model["encoder"]["layers"], model["heads"], model["bias"]) == (3, 1, 2, False)
