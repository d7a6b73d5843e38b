"""Exported models in the hands of transformers and CTranslate2."""

import json
import shutil

import numpy as np
import pytest
from checkpoints import CHECKPOINTS, FORMAT_1, checkpoint, edit_json, languages
from conftest import T5_SMALL, lines, texts
from oracles import SENTENCES, CTranslate2, Marks, Transformers, our_logits

import tolka
from tolka.config.model import StackConfig
from tolka.config.resolve import resolve_settings
from tolka.store.load import load_model

FORMATS = ["hf", "ctranslate2"]
M2M100_LIKE = {"residual": "pre", "sinusoid_layout": "m2m100", "position_offset": 2}
BART_LIKE = {"positions": "learned", "position_offset": 2, "embedding_norm": True, "scale_embeddings": False}
T5_LIKE = {"positions": "t5", "residual": "pre", "norm": "rms", "bias": False}
T5_LIKE |= {"scale_embeddings": False, "scale_attention": False}


@pytest.fixture
def export(tmp_path):
    def run(model, format):
        tolka.export(model, format, tmp_path / format)
        return tmp_path / format

    return run


def sample_pair(model, marks):
    return marks.encode([SENTENCES[2]]).input_ids[0], model.target_tokenizer.encode("Der Hund sieht das Brot.")


def assert_transformers_and_tolka_read_it(original, exported, source=None, target=None):
    ours, again, theirs = load_model(original), load_model(exported), Transformers(exported, source, target)
    source_ids, target_ids = sample_pair(ours, theirs.marks)
    expected = our_logits(ours, source_ids, target_ids)
    np.testing.assert_allclose(theirs.logits(source_ids, target_ids), expected, atol=1e-3)
    np.testing.assert_allclose(our_logits(again, source_ids, target_ids), expected, atol=1e-5)
    assert again.source_tokenizer.encode(SENTENCES[2]) == ours.source_tokenizer.encode(SENTENCES[2])
    assert again.manifest.routes == ours.manifest.routes


def assert_ctranslate2_reads_it(original, exported, source=None, target=None):
    """It gives no logits, so compare each target token's log-probability."""
    ours, theirs = load_model(original), CTranslate2(exported, Marks(exported, source, target))
    tokens, start = ours.manifest.tokens, theirs.marks.generation.get("decoder_start_token_id")
    source_ids, target_ids = sample_pair(ours, theirs.marks)
    logits = our_logits(ours, source_ids, [tokens.start if start is None else start, *target_ids]).astype(np.float64)
    logits[:, list(tokens.banned)] = -np.inf
    logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
    pieces = [ours.target_tokenizer.piece(token) for token in ([] if start is None else [start]) + target_ids]
    (result,) = theirs.translator.score_batch(theirs.pieces([SENTENCES[2]]), [pieces])
    np.testing.assert_allclose(result.log_probs, logits[range(len(logits)), [*target_ids, tokens.end]], atol=1e-3)


READERS = {"hf": assert_transformers_and_tolka_read_it, "ctranslate2": assert_ctranslate2_reads_it}


def translate_with(format, folder, sentences, beam, tasks=None):
    """As docs/export.md shows it."""
    if format == "hf":
        theirs = Transformers(folder, "en", "de")
        return theirs.tokenizer.batch_decode(theirs.generate(sentences, num_beams=beam)[0], skip_special_tokens=True)
    marks = Marks(folder, "en", "de", tasks)
    found = CTranslate2(folder, marks).translate(sentences, beam_size=beam)
    return [marks.tokenizer.convert_tokens_to_string(pieces) for pieces in found]


@pytest.mark.parametrize("format", FORMATS)
def test_a_trained_model_translates_the_same(toy, toy_model, export, format):
    sentences, folder = lines(toy / "test.en")[:60], export(toy_model, format)
    translator = tolka.Translator(toy_model, precision="float32", threads=1)
    for beam in (1, 4):
        assert translate_with(format, folder, sentences, beam) == texts(translator.translate(sentences, beam=beam))


@pytest.mark.parametrize("format", FORMATS)
def test_t5_small_translates_the_same(export, format):
    folder, translator = export(T5_SMALL, format), tolka.Translator(T5_SMALL, precision="float32", threads=1)
    tasks = {"translation_en_to_de": {"prefix": "translate English to German: "}}
    expected = texts(translator.translate(SENTENCES, target="de", raw=True))
    assert translate_with(format, folder, SENTENCES, 4, tasks) == expected


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("preset", ["tiny", "small"])
def test_presets(untrained, export, preset, format):
    config = resolve_settings(preset, {}).model
    folder = untrained(**{name: getattr(config, name) for name in config.__struct_fields__})
    READERS[format](folder, export(folder, format))


SETTINGS = {
    "marian": {"sinusoid_layout": "halves", "activation": "swish", "output_bias": True, "tie_embeddings": False},
    "bart": {**BART_LIKE, "activation": "gelu"},
    "mbart": {**BART_LIKE, "residual": "pre", "activation": "gelu_tanh", "decoder": StackConfig(1, feed_forward=24)},
    "m2m_100": {**M2M100_LIKE, "tie_embeddings": False, "routes": ()},
    "t5": {**T5_LIKE, "gated": True, "activation": "swish", "head_width": 24},
}


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("family", SETTINGS)
def test_settings_choose_the_family(untrained, export, family, format):
    folder = untrained(**SETTINGS[family])
    READERS[format](folder, exported := export(folder, format))
    assert format != "hf" or tolka.info(exported).family == family


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("name", CHECKPOINTS)
def test_imported_models(tmp_path_factory, export, name, format):
    folder = checkpoint(name, tmp_path_factory)
    READERS[format](folder, exported := export(folder, format), *languages(name))
    assert format != "hf" or load_model(exported).manifest == load_model(folder).manifest


@pytest.mark.parametrize("name", ["mbart-25", "mbart-50", "nllb"])
def test_ctranslate2_takes_the_target_language_as_a_prefix(tmp_path_factory, export, name):
    folder, (source, target) = checkpoint(name, tmp_path_factory), languages(name)
    ours, theirs = load_model(folder), CTranslate2(export(folder, "ctranslate2"), Marks(folder, source, target))
    search = {"raw": True, "beam": 1, "max_length": 8, "force_end": False}
    expected = tolka.Translator(ours, precision="float32", threads=1).translate(SENTENCES, source, target, **search)
    found = theirs.translate(SENTENCES, target_prefix=[[target]] * len(SENTENCES), beam_size=1, max_decoding_length=9)
    ids = [[ours.target_tokenizer.token(piece) for piece in pieces if piece != target][:8] for pieces in found]
    assert [ours.target_tokenizer.decode(each) for each in ids] == texts(expected)


def test_transformers_is_told_not_to_end_a_translation_at_once(export):
    assert Transformers(export(FORMAT_1, "hf")).model.generation_config.min_length == 2  # With the start token.


def test_sampling_settings_survive_import_and_export(tmp_path_factory, tmp_path, export):
    folder = shutil.copytree(checkpoint("t5", tmp_path_factory), tmp_path / "copy")
    edit_json(folder / "generation_config.json", do_sample=True, temperature=0.7, top_p=0.9)
    decoding = load_model(export(folder, "hf")).manifest.decoding
    assert (decoding.sample, decoding.temperature, decoding.top_k, decoding.top_p) == (True, 0.7, 50, 0.9)


def test_a_tied_t5_without_output_scaling_has_an_output_tensor(untrained, export):
    """transformers 4 unties such a model, and would fill the output layer with random numbers."""
    folder = export(untrained(**T5_LIKE), "hf")
    assert json.loads((folder / "config.json").read_text())["tie_word_embeddings"] is False
    assert b"lm_head.weight" in (folder / "model.safetensors").read_bytes()


INEXPRESSIBLE = {
    "sinusoid_layout=interleaved": {},
    "norm=rms": {**M2M100_LIKE, "norm": "rms"},
    "bias=False": {**M2M100_LIKE, "bias": False},
    "gated=True": {**M2M100_LIKE, "gated": True},
    "head_width=12": {**M2M100_LIKE, "head_width": 12},
    "norm_epsilon=0.1": {**BART_LIKE, "norm_epsilon": 0.1},
    "scale_output=True": {**BART_LIKE, "scale_output": True, "output_bias": True},
    "residual=post": {**T5_LIKE, "residual": "post"},
    "decoder.feed_forward=24": {**T5_LIKE, "decoder": StackConfig(2, feed_forward=24)},
}


@pytest.mark.parametrize("setting", INEXPRESSIBLE)
def test_what_only_ctranslate2_can_express(untrained, export, tmp_path, setting):
    folder = untrained(**INEXPRESSIBLE[setting])
    with pytest.raises(tolka.TolkaError, match=rf"has model\.{setting};"):
        export(folder, "hf")
    assert list(tmp_path.iterdir()) == [folder]
    assert_ctranslate2_reads_it(folder, export(folder, "ctranslate2"))


def test_heads_that_differ_between_the_stacks(untrained, export):
    folder = untrained(**M2M100_LIKE, decoder=StackConfig(2, heads=4))
    assert_transformers_and_tolka_read_it(folder, export(folder, "hf"))
    with pytest.raises(tolka.TolkaError, match=r"model\.decoder\.heads"):
        export(folder, "ctranslate2")


def test_a_head_width_that_fits_only_one_stack_is_refused(untrained, export):
    with pytest.raises(tolka.TolkaError, match=r"model\.head_width=16"):
        export(untrained(**M2M100_LIKE, head_width=16, decoder=StackConfig(2, heads=4)), "hf")


@pytest.mark.parametrize("format", FORMATS)
def test_the_command_writes_only_to_a_new_folder(cli, untrained, tmp_path, format):
    arguments = "export", "-m", untrained(**M2M100_LIKE), "--format", format, "-o", tmp_path / "out"
    assert cli(*arguments) == (0, f"{tmp_path / 'out'}\n", "")
    written = {path: path.stat().st_mtime_ns for path in (tmp_path / "out").iterdir()}
    status, _, error = cli(*arguments)
    assert (status, error.count("\n")) == (1, 1)
    assert "not an empty folder" in error
    assert {path: path.stat().st_mtime_ns for path in (tmp_path / "out").iterdir()} == written


def test_an_unknown_format_is_refused(export):
    with pytest.raises(tolka.TolkaError, match="unknown format 'onnx'; choose from hf, ctranslate2"):
        export(T5_SMALL, "onnx")
