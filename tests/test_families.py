"""Each Hugging Face family against transformers, on small random checkpoints."""

import functools
import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
from checkpoints import CHECKPOINTS, checkpoint, edit_json, languages, write_json
from oracles import (
    BACK_ENDS,
    SENTENCES,
    Transformers,
    assert_same_beam_output,
    assert_same_logits,
    assert_same_tokens,
    our_logits,
)
from random_models import spread

import tolka
from tolka.store.load import load_model

each_checkpoint = pytest.mark.parametrize("name", CHECKPOINTS)
each_back_end = pytest.mark.parametrize("backend", BACK_ENDS)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    @functools.cache
    def build(name):
        folder = checkpoint(name, tmp_path_factory)
        return folder, Transformers(folder, *languages(name))

    return build


@pytest.fixture
def copy(tmp_path_factory, tmp_path):
    return lambda name: shutil.copytree(checkpoint(name, tmp_path_factory), tmp_path / "copy")


def edit_weights(folder, change):
    weights = {name: each.clone() for name, each in safetensors.torch.load_file(folder / "model.safetensors").items()}
    safetensors.torch.save_file(change(weights) or weights, folder / "model.safetensors")


def without(name):
    return lambda weights: {key: value for key, value in weights.items() if key != name}


@each_checkpoint
def test_token_ids(built, name):
    assert_same_tokens(*built(name))


@each_checkpoint
@each_back_end
def test_logits(built, name, backend):
    assert_same_logits(*built(name), backend)


@each_checkpoint
@each_back_end
def test_beam_output(built, name, backend):
    assert_same_beam_output(*built(name), backend, *languages(name))


@pytest.mark.parametrize("name", ["marian", "bart", "mbart-25", "mbart-50"])
@pytest.mark.parametrize(
    ("end_bias", "settings"),
    [
        (20, {"min_length": 7}),
        (20, {"min_new_tokens": 7}),
        (-20, {"max_new_tokens": 9, "max_length": None, "forced_eos_token_id": None}),
        (2.5, {"early_stopping": False, "length_penalty": 0.6, "min_length": 0}),
        (2.5, {"early_stopping": "never", "length_penalty": 1.4, "min_length": 0}),
    ],
)
def test_generation_settings(copy, name, end_bias, settings):
    """A forced language or start mark counts towards the lengths in transformers, but not in tolka."""
    folder = copy(name)
    end = load_model(folder).manifest.tokens.end
    edit_weights(folder, lambda weights: weights["final_logits_bias"].__setitem__((0, end), end_bias))
    edit_json(folder / "generation_config.json", **settings)
    assert_same_beam_output(folder, Transformers(folder, *languages(name)), "cpu", *languages(name))


def test_generation_settings_of_an_older_checkpoint_are_in_its_config(built, copy):
    folder = copy("bart")
    edit_json(folder / "config.json", **json.loads((folder / "generation_config.json").read_text()))
    (folder / "generation_config.json").unlink()
    assert load_model(folder).manifest == load_model(built("bart")[0]).manifest


@pytest.mark.parametrize("setting", [{"repetition_penalty": 1.2}, {"bad_words_ids": [[5, 6]]}, {"min_p": 0.1}])
def test_generation_settings_that_are_not_applied_are_named(copy, caplog, setting):
    folder = copy("bart")
    edit_json(folder / "generation_config.json", **setting)
    load_model(folder)
    assert next(iter(setting)) in caplog.text


def test_marian_never_writes_its_pad(copy):
    folder = copy("marian")
    edit_json(folder / "generation_config.json", bad_words_ids=None)
    edit_weights(folder, lambda weights: weights["final_logits_bias"].__setitem__((0, -1), 20))
    assert tolka.Translator(folder, threads=1).translate(SENTENCES, raw=True)[0].text


def test_only_marks_are_left_out_of_the_text(copy):
    folder = copy("marian with targets")
    ids = json.loads((folder / "vocab.json").read_text())
    lookalikes = dict(zip(list(ids)[2:], ["_____", "en_US", ""], strict=False))
    write_json(folder / "vocab.json", {lookalikes.get(piece, piece): token for piece, token in ids.items()})
    assert load_model(folder).target_tokenizer.decode([ids[">>deu<<"], 2, 3, ids["</s>"]]) == "_____en_US"


@each_checkpoint
def test_marks_in_a_text_stay_text(built, name):
    tokenizer = load_model(built(name)[0]).source_tokenizer
    ids = tokenizer.encode(">>deu<< Type </s> or <pad>, de_DE, deu_Latn, __de__ or <extra_id_0>.")
    assert set(ids) & set(tokenizer.non_text_tokens()) <= {tokenizer.unknown}


@pytest.mark.parametrize("name", [name for name in CHECKPOINTS if languages(name)[0]])
def test_plain_language_codes_find_the_models_own(built, name):
    assert tolka.Translator(built(name)[0], threads=1).languages("en", "de") == languages(name)


NLLB_CODES = {
    "zh": "zho_Hans",
    "zh-TW": "zho_Hant",
    "pt-BR": "por_Latn",
    "ar": "arb_Arab",
    "fa": "pes_Arab",
    "fa-AF": "prs_Arab",
    "ko": "kor_Hang",
    "no": "nob_Latn",
    "ms": "zsm_Latn",
    "tl": "tgl_Latn",
    "ak": "aka_Latn",
    "tw": "twi_Latn",
    "ps": "pbt_Arab",
    "qu": "quy_Latn",
    "ace-Latn": "ace_Latn",
}


def test_nllb_language_codes(built):
    translator = tolka.Translator(built("nllb")[0], threads=1)
    assert {code: translator.languages("en", code)[1] for code in NLLB_CODES} == NLLB_CODES
    own = tolka.info(built("nllb")[0]).targets
    assert len(own) > 200
    assert [translator.languages(code, code) for code in own] == [(code, code) for code in own]
    with pytest.raises(tolka.TolkaError, match=r"cannot translate.*'tlh'.*deu_Latn"):
        translator.languages("en", "tlh")


def test_marian_language_codes(tmp_path):
    CHECKPOINTS["marian"][0](tmp_path, marks=[f">>{code}<<" for code in ("pt", "pt_BR", "pt_br", "cmn", "cmn_Hans")])
    edit_json(tmp_path / "tokenizer_config.json", source_lang="ROMANCE")
    translator = tolka.Translator(tmp_path, threads=1)
    assert [translator.languages("fr", code)[1] for code in ("pt", "pt_BR", "pt_br")] == ["pt", "pt_BR", "pt_br"]
    with pytest.raises(tolka.TolkaError, match=r"--to.*'zh' fits cmn, cmn_Hans$"):
        translator.languages("fr", "zh")


def as_shards(folder, model):
    model.save_pretrained(folder, max_shard_size="30kB")
    assert len(list(folder.glob("model-*.safetensors"))) > 2


def as_pickle(folder, model):
    torch.save(model.state_dict(), folder / "pytorch_model.bin")  # With every tied copy, and Marian's sinusoids.


def as_old_pickle(folder, model):
    torch.save(model.state_dict(), folder / "pytorch_model.bin", _use_new_zipfile_serialization=False)


def as_pickled_shards(folder, model):
    places = {name: f"pytorch_model-{number % 2}-of-2.bin" for number, name in enumerate(model.state_dict())}
    for shard in set(places.values()):
        torch.save({name: each for name, each in model.state_dict().items() if places[name] == shard}, folder / shard)
    write_json(folder / "pytorch_model.bin.index.json", {"weight_map": places})


@pytest.mark.parametrize("name", ["marian", "marian with two vocabularies", "m2m100", "gated t5 json"])
@pytest.mark.parametrize("save", [as_shards, as_pickle, as_old_pickle, as_pickled_shards])
def test_weight_files(built, copy, name, save):
    folder, (original, theirs) = copy(name), built(name)
    (folder / "model.safetensors").unlink()
    save(folder, theirs.model)
    assert load_model(folder).manifest == load_model(original).manifest
    assert_same_logits(folder, theirs, "cpu")


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_half_precision_weights(copy, precision):
    folder = copy("gated t5 json")
    edit_weights(folder, lambda weights: {name: each.to(getattr(torch, precision)) for name, each in weights.items()})
    assert tolka.info(folder).stored_precision == precision
    assert_same_logits(folder, Transformers(folder), "cpu")


def test_weights_saved_without_the_output_layer(built, copy):
    """As BART's pretrained checkpoints are: their names lack the leading `model.`."""
    folder = copy("bart")
    safetensors.torch.save_model(built("bart")[1].model.model, folder / "model.safetensors")
    assert_same_logits(folder, Transformers(folder), "cpu")


def test_untied_marian_has_every_table_and_its_bias(built):
    shapes = {name: value.shape for name, value in load_model(built("marian untied")[0]).weights.items()}
    names = "source_embedding.weight", "embedding.weight", "output.weight", "output.bias"
    assert [shapes[name] for name in names] == [(11, 32), (17, 32), (17, 32), (17,)]


@pytest.mark.parametrize(
    ("name", "tensor"),
    [
        ("marian untied", "lm_head.weight"),
        ("marian untied", "model.decoder.embed_tokens.weight"),
        ("marian untied", "model.encoder.embed_tokens.weight"),
        ("marian untied", "model.decoder.layers.2.encoder_attn.k_proj.bias"),
        ("bart", "model.encoder.embed_positions.weight"),
        ("t5", "decoder.final_layer_norm.weight"),
    ],
)
def test_a_missing_tensor_is_an_error(copy, name, tensor):
    edit_weights(folder := copy(name), without(tensor))
    with pytest.raises(tolka.TolkaError, match=f"lack tensor {tensor}"):
        load_model(folder)


@pytest.mark.parametrize(
    ("name", "tensor"), [("marian untied", "model.encoder.layer_norm.weight"), ("m2m100", "final_logits_bias")]
)
def test_an_unused_tensor_is_an_error(copy, name, tensor):
    edit_weights(folder := copy(name), lambda weights: weights | {tensor: torch.ones(32)})
    with pytest.raises(tolka.TolkaError, match=f"have tensor {tensor}"):
        load_model(folder)


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pickle_that_holds_code_is_refused_unrun(copy, zipped):
    folder = copy("marian")
    (folder / "model.safetensors").unlink()
    torch.save({"weight": Payload(folder / "ran")}, folder / "pytorch_model.bin", _use_new_zipfile_serialization=zipped)
    with pytest.raises(tolka.TolkaError, match="holds more than weights"):
        load_model(folder)
    assert not (folder / "ran").exists()


@pytest.mark.parametrize(
    ("save", "pattern"),
    [(None, "model.safetensors"), (as_shards, "model-00002*"), (as_pickle, "*.bin"), (as_old_pickle, "*.bin")],
)
def test_truncated_weights_are_refused(built, copy, save, pattern):
    folder = copy("marian")
    if save:
        (folder / "model.safetensors").unlink()
        save(folder, built("marian")[1].model)
    (path,) = folder.glob(pattern)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(tolka.TolkaError, match=f"{path.name} is damaged"):
        load_model(folder)


@pytest.mark.parametrize(
    ("name", "file", "changes", "cause"),
    [
        ("t5", "config.json", {"model_type": "mt5"}, "unknown model_type 'mt5'"),
        ("t5", "config.json", {"d_model": None}, "lacks d_model"),
        ("t5", "config.json", {"d_ff": 64}, "the config implies"),
        ("bart", "config.json", {"activation_function": "mish"}, "unknown activation_function 'mish'"),
        ("bart", "config.json", {"encoder_layers": 1}, "has no place for"),
        ("bart", "generation_config.json", {"eos_token_id": [2, 5]}, "several end tokens"),
        ("bart", "generation_config.json", {"eos_token_id": []}, "eos_token_id"),
        ("bart", "generation_config.json", {"num_beams": "many"}, "num_beams"),
        ("bart", "generation_config.json", {"forced_bos_token_id": 9999}, "outside the vocabulary"),
        ("m2m100", "config.json", {"pad_token_id": 0}, "pad_token_id"),
        ("m2m100", "tokenizer_config.json", {"language_codes": "wmt21"}, "language_codes='wmt21'"),
        ("nllb", "tokenizer_config.json", {"legacy_behaviour": True}, "legacy_behaviour"),
    ],
)
def test_settings_that_cannot_be_honoured_are_refused(copy, name, file, changes, cause):
    path = copy(name) / file
    path.exists() or write_json(path, {})
    edit_json(path, **changes)
    with pytest.raises(tolka.TolkaError, match=cause):
        load_model(path.parent)


def test_int8_is_unharmed_by_a_huge_gain_that_the_next_weights_undo(built, copy):
    def inflate(weights):
        for norm, readers in {
            "encoder.block.0.layer.0": [f"SelfAttention.{block}" for block in "qkv"],
            "decoder.block.1.layer.2": ["DenseReluDense.wi_0", "DenseReluDense.wi_1"],
        }.items():
            weights[f"{norm}.layer_norm.weight"][5] *= 300
            for reader in readers:
                weights[f"{norm}.{reader}.weight"][:, 5] /= 300

    edit_weights(folder := copy("gated t5 json"), inflate)
    plain, inflated = load_model(built("gated t5 json")[0]), load_model(folder)
    source, target = map(plain.source_tokenizer.encode, SENTENCES[:2])
    exact = our_logits(plain, source, target)
    np.testing.assert_allclose(our_logits(inflated, source, target), exact, atol=1e-3)
    usual, actual = (spread(our_logits(model, source, target, "int8") - exact) for model in (plain, inflated))
    assert actual < 1.5 * usual < 0.15 * exact.std()
