"""INT8 folders: their size, their checks, and what can be done with them."""

import dataclasses
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
from checkpoints import FORMAT_1, checkpoint
from conftest import assert_refused, pair
from random_models import full_pass, make_decoder, random_sentences, spread, stepwise

import tolka
from tolka.backends.cpu.quantisation import quantise
from tolka.compression.rounding import write_int8
from tolka.store.folder import write_folder
from tolka.store.load import load_model

FORMAT_3 = FORMAT_1.with_name("format-3")
PAIR = ["The dog sees a cat."], ["Der Hund sieht eine Katze."]


def logits(model, backend):
    source, target = random_sentences(np.random.default_rng(0), [15, 12], model.target_tokenizer.size)
    if backend is None:
        return full_pass(model.transformer, model.weights, [source], [target])
    return stepwise(make_decoder(model.transformer, model.weights, backend), source, target)


def error(model, exact, backend="int8"):
    return spread(logits(model, backend) - exact) / spread(exact)


def changed(folder, change):
    model = load_model(folder)
    change(weights := dict(model.weights))
    write_folder(folder, dataclasses.replace(model, weights=weights))
    return load_model(folder)


@pytest.mark.parametrize("short_scales", [False, True])
def test_each_weight_is_within_half_a_step(short_scales):
    random = np.random.default_rng(0)
    matrix = (random.normal(3, size=(300, 70)) * 10.0 ** random.uniform(-4, 4, 70)).astype(np.float32)
    matrix[7], matrix[:, 9] = 0, 0
    rounded = quantise(matrix, centred=True, short_scales=short_scales)
    assert np.abs(rounded.values.astype(int)).max() == 127
    assert (np.abs(rounded.floats() - matrix) <= 0.501 * np.outer(rounded.steps, rounded.factors)).all()


@pytest.mark.parametrize(("backend", "precision"), [("cpu", "int8"), ("cpu", "float32"), ("torch", "float32")])
def test_a_folder_of_format_3_gives_its_recorded_score(backend, precision):
    translator = tolka.Translator(FORMAT_3, precision=precision, backend=backend, device="cpu", threads=1)
    assert translator.score(*PAIR) == pytest.approx([-0.754448], abs=0.03 if precision == "int8" else 1e-4)


def test_the_tiny_shape_is_a_quarter_of_its_size_and_the_input_is_untouched(untrained, tmp_path):
    folder = untrained(
        max_length=16, width=128, feed_forward=256, heads=4, encoder={"layers": 4}, decoder={"layers": 4}
    )
    files = {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.iterdir()}
    result, facts = tolka.compress(folder, tmp_path / "out"), tolka.info(tmp_path / "out")
    assert result.after.stored_bytes == facts.stored_bytes < 0.27 * result.before.stored_bytes
    assert (facts.stored_precision, result.wide_layers, result.has_references) == ("int8", [], False)
    assert all(0.002 < each < 0.03 for each in result.layer_errors.values())
    assert {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.iterdir()} == files


def test_the_engine_multiplies_by_the_folders_own_bytes(untrained, tmp_path):
    """Rounding them again would add 40% to the weights' error."""
    original = load_model(untrained(max_length=16, width=64, tie_embeddings=False))
    tolka.compress(original.folder, tmp_path / "out")
    stored, exact = load_model(tmp_path / "out"), logits(original, None)
    decoder = make_decoder(stored.transformer, stored.weights, "int8")
    layer = stored.transformer.output
    start, values = decoder._program.packer.linear(layer).weight, stored.weights.quantised(layer.weight.name).values
    packed = decoder._program.packed[start:][: values.size + 64 * 64]  # With a panel's padding.
    assert np.isin(values.view(np.int32), packed.view(np.int32)).all()
    assert 0 < error(stored, exact) < 1.5 * error(original, exact)
    np.testing.assert_allclose(logits(stored, "float32"), logits(stored, "torch"), atol=2e-4)


def test_a_huge_gain_with_small_weights_to_match_is_rescaled(untrained, tmp_path):
    def unbalance(weights):
        for name in ("gain", "bias"):
            weights[f"decoder.1.feed_forward.norm.{name}"][3] *= 300
        weights["decoder.1.feed_forward.hidden.weight"][:, 3] /= 300

    model = changed(untrained(max_length=16, residual="pre"), unbalance)
    result = tolka.compress(model.folder, tmp_path / "out")
    assert result.wide_layers == []
    assert error(load_model(tmp_path / "out"), logits(model, None)) < 0.05


@pytest.mark.parametrize(
    ("norm", "layer"), [("decoder.1.feed_forward.norm", "decoder.1.feed_forward.hidden"), ("decoder.norm", "output")]
)
def test_a_layer_that_rescaling_cannot_save_stays_wide(untrained, tmp_path, norm, layer):
    def shift(weights):  # The next bias cancels it, so the weights give no hint.
        weights[f"{norm}.bias"][3] += 300
        weights[f"{layer}.bias"] -= 300 * weights[f"{layer}.weight"][:, 3]

    model = changed(untrained(max_length=16, residual="pre", tie_embeddings=False, output_bias=True), shift)
    result, exact = tolka.compress(model.folder, tmp_path / "out"), logits(model, None)
    assert result.wide_layers == [f"{layer}.weight"]
    assert tolka.info(tmp_path / "out").stored_precision == "int8, float32"
    assert error(load_model(tmp_path / "out"), exact) < 0.05 < error(model, exact) / 3
    scores = [
        tolka.Translator(tmp_path / "out", precision=each).score("A dog.", "Ein Hund.") for each in ("int8", "float32")
    ]
    assert scores[0] == pytest.approx(scores[1], abs=0.05)


@pytest.mark.parametrize("settings", [{"encoder.attention": "linear"}, {"positions": "xl", "encoder.groups": 1}])
def test_rarer_models_are_rounded_too(untrained, tmp_path, settings):
    original = load_model(untrained(max_length=16, **settings))
    assert write_int8(original, tmp_path / "out", ["A dog.", "Two cats."], "en", "de", 1).agreement > 0.5
    assert 0 < error(load_model(tmp_path / "out"), logits(original, None), "torch") < 0.1


@pytest.mark.parametrize("name", ["marian untied", "nllb"])
def test_checkpoints_keep_their_languages_and_export_again(name, tmp_path_factory, tmp_path):
    folder = checkpoint(name, tmp_path_factory)
    tolka.compress(folder, tmp_path / "out", floor=0)
    tolka.export(tmp_path / "out", "hf", tmp_path / "hf")
    original, rounded, exported = map(load_model, (folder, tmp_path / "out", tmp_path / "hf"))
    assert rounded.manifest == original.manifest
    for name in rounded.weights:
        np.testing.assert_array_equal(exported.weights[name], rounded.weights[name])


def test_an_int8_folder_can_be_fine_tuned(toy, tmp_path):
    corpus = pair(toy, "dev")
    tolka.train(corpus, corpus, "en", "de", tmp_path / "tuned", init=FORMAT_3, steps=2, threads=1)
    tuned, start = load_model(tmp_path / "tuned"), load_model(FORMAT_3)
    assert tolka.info(tmp_path / "tuned").stored_precision == "float32"
    assert 0 < np.abs(tuned.weights["embedding.weight"] - start.weights["embedding.weight"]).max() < 0.05


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda tensors: tensors.pop("embedding.weight.scales"), "embedding.weight"),
        (lambda tensors: tensors.pop("embedding.weight"), "lack tensor embedding.weight"),
        (lambda tensors: tensors.pop("embedding.weight.centre"), "lack tensor embedding.weight.centre"),
        (lambda tensors: tensors.update({"embedding.weight.scales": np.ones(3, np.uint16)}), "U16 of shape"),
        (lambda tensors: tensors["embedding.weight.scales"].fill(0x7FC0), "out of range"),
        (lambda tensors: tensors["embedding.weight"].fill(-128), "out of range"),
    ],
)
def test_damaged_tensors_are_refused(cli, tmp_path, damage, cause):
    weights = shutil.copytree(FORMAT_3, tmp_path / "model") / "model.safetensors"
    damage(tensors := safetensors.numpy.load(weights.read_bytes()))
    safetensors.numpy.save_file(tensors, weights)
    assert_refused(cli("translate", "-m", weights.parent, "A dog."), cause)


def test_rounding_needs_no_pytorch(tmp_path):
    code = "import sys; sys.modules['torch'] = None; from tolka.cli import main; sys.exit(main(sys.argv[1:]))"
    command = [sys.executable, "-c", code, "compress", "-m", FORMAT_1, "-o", tmp_path / "out"]
    table = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert [line.split()[0] for line in table.splitlines()[:4]] == ["BLEU", "before", "after", "change"]
    assert json.loads((tmp_path / "out/config.json").read_text())["tolka_format"] == 3
