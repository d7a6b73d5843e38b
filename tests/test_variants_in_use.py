"""Variants from the user's side: they train, resume, save and translate, and what cannot work is refused."""

import signal
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch
from checkpoints import FORMAT_1
from conftest import QUICK_MODEL, assert_refused, lines, pair
from random_models import full_pass, random_model
from test_contracts import MODELS, each_model
from test_export import M2M100_LIKE, assert_ctranslate2_reads_it
from test_learner import copied, make_learner, one_thread, random_pairs, step, stored  # noqa: F401

import tolka
from tolka.config.resolve import flatten
from tolka.store.load import load_model
from tolka.training.defaults import Facts, choose_defaults
from tolka.training.learner import Learner
from tolka.training.start.parts import select


@each_model
def test_every_weight_learns_and_a_restored_learner_goes_on_exactly(settings):
    model, pairs = stored(**settings), random_pairs(6)
    first, second = (make_learner(model, precision="bfloat16", attention_dropout=0.1) for _ in range(2))
    step(first, pairs, dropout=0.1)
    second.restore(first.state())
    np.testing.assert_equal(*([step(each, pairs, dropout=0.1), copied(each.weights())] for each in (first, second)))
    assert [name for name, value in first.weights().items() if np.array_equal(value, model.weights[name])] == []


@pytest.mark.parametrize("name", ["batch norm", "reversible", "segments", "albert"])
@pytest.mark.parametrize("finetune", [{}, {"lora_rank": 2}, {"freeze": "encoder,embeddings"}], ids=str)
def test_checkpointing_and_fine_tuning_work_with_them(name, finetune):
    results = []
    for checkpointing in (False, True):
        torch.manual_seed(0)
        learner = make_learner(stored(**MODELS[name]), finetune, gradient_checkpointing=checkpointing)
        results.append([step(learner, dropout=0.1) for _ in range(3)])
    np.testing.assert_allclose(*([update[:3] for update in updates] for updates in results), rtol=1e-4)


@each_model
def test_compressed_activations_give_nearly_the_same_update(settings):
    pairs, updates = random_pairs(4, longest=30), []
    for compress in (False, True):
        torch.manual_seed(0)
        fresh = replace(stored(**settings), weights={})
        updates.append(step(make_learner(fresh, compress_activations=compress), pairs))
    assert updates[1].gradient_norm == pytest.approx(updates[0].gradient_norm, rel=0.05)


@each_model
def test_saving_and_loading_keep_the_logits(settings, untrained):
    loaded, sentence = load_model(untrained(**settings)), [[3, 1, 4, 1, 5, 9, 2, 6, 5, 3]]
    original = random_model(**settings | {"vocabulary_size": loaded.target_tokenizer.size})
    expected = full_pass(*original, sentence, sentence)
    np.testing.assert_array_equal(full_pass(loaded.transformer, loaded.weights, sentence, sentence), expected)


def test_a_frozen_group_keeps_its_batch_norm_statistics():
    model = stored(norm="batch", **{"encoder.layers": 4, "encoder.groups": 2})
    learner = make_learner(model, {"freeze": "encoder.1"})
    step(learner)
    kept = {name for name, value in learner.weights().items() if np.array_equal(value, model.weights[name])}
    assert kept == select(model.transformer, "encoder.1")
    assert {name.split(".")[1] for name in kept if name.endswith(".mean")} == {"2", "3"}
    with pytest.raises(tolka.TolkaError, match=r"encoder\.0 to encoder\.1 "):
        select(model.transformer, "encoder.3")


@pytest.mark.parametrize(
    ("settings", "refusal"),
    [
        ({"model.encoder.attention": "window", "model.decoder.global_tokens": 2}, None),
        ({"model.key_value_heads": 3, "finetune.carry": "embeddings,feed_forward"}, None),
        ({"model.encoder.groups": 6, "finetune.carry": "embeddings,decoder"}, None),
        ({"model.encoder.attention": "linear"}, "model.encoder.attention=linear contradicts encoder.0.self_attention"),
        ({"model.encoder.layers": 6}, "model.encoder.layers=6 contradicts encoder.6"),
        ({"model.activation": "swiglu", "model.gated": "false"}, "cannot be combined"),
    ],
)
def test_settings_apply_to_the_starting_models_shape(settings, refusal, untrained, toy, tmp_path):
    start = untrained(heads=6, head_width=4, encoder={"layers": 7})
    for side in pair(toy, "dev"):
        (tmp_path / side.name).write_text("\n".join(lines(side)[:4]) + "\n")
    corpus = pair(tmp_path, "dev")
    with pytest.raises(tolka.TolkaError, match=refusal) if refusal else nullcontext():
        tolka.train(corpus, corpus, "en", "de", tmp_path / "tuned", init=start, steps=1, settings=settings)
        changed = {name.removeprefix("model."): value for name, value in settings.items() if "model." in name}
        assert changed.items() <= dict(flatten(tolka.info(tmp_path / "tuned").model)).items()


def test_a_new_post_norm_model_starts_more_gently_the_deeper_it_is():
    def chosen(residual, layers):
        settings = {"model.residual": residual, "model.encoder.layers": layers}
        return choose_defaults(Facts(30_000, 4_000_000, 10, 2, None, settings, None, True))[1]

    assert 1 > chosen("post", 4)["model.init_scale"] > chosen("post", 24)["model.init_scale"]
    assert chosen("post", 4)["train.warmup_share"] > 0.1
    assert not {"model.init_scale", "train.warmup_share"} & chosen("pre", 24).keys()


def test_settings_that_change_nothing_are_no_variants():
    assert random_model(key_value_heads=2, encoder={"layers": 2, "groups": 2})[0].config.variants() == {}


def test_an_update_that_is_skipped_leaves_batch_norms_statistics_alone():
    model = stored(norm="batch")
    model.weights["decoder.1.feed_forward.out.weight"][0, 0] = np.inf
    learner = make_learner(model)
    assert step(learner).broken == "decoder.1.feed_forward"
    np.testing.assert_equal(learner.weights(), model.weights)


ON_THE_FAST_ENGINE = (
    "positions=rope norm=batch reversible=true encoder.attention=window decoder.local_window=2 key_value_heads=1 "
    "encoder.groups=1 embedding_width=48 activation=swiglu"
)
ON_TORCH = "encoder.attention=lsh lsh_chunk=4 decoder.attention=linear cross_attention=additive residual=deepnorm"


@pytest.mark.parametrize(("settings", "engine"), [(ON_THE_FAST_ENGINE, "cpu, int8"), (ON_TORCH, "torch, float32")])
def test_the_command_line_trains_resumes_and_translates(settings, engine, cli, toy, tmp_path, monkeypatch):
    for side in pair(toy, "dev"):
        (tmp_path / side.name).write_text("\n".join(lines(side)[:8]) + "\n")
    changes = [f"{key}={value}" for key, value in QUICK_MODEL.items()] + [f"model.{each}" for each in settings.split()]
    command = ["train", "--train", *pair(toy, "train"), "--dev", *pair(tmp_path, "dev"), "--from", "en", "--to", "de"]
    command += ["-o", tmp_path / "model", "--steps", 6, *(word for each in changes for word in ("--set", each))]
    with monkeypatch.context() as patch:
        update = Learner.update
        patch.setattr(Learner, "update", lambda *each: (signal.raise_signal(signal.SIGTERM), update(*each))[1])
        cli(*command)
    assert (tmp_path / "model" / "resume").exists()
    assert cli(*command, "--resume").status == 0
    assert not (tmp_path / "model" / "resume").exists()
    outcome = cli("translate", "-m", tmp_path / "model", "--max-length", 6, stdin=b"The dog sees a cat.\n\n")
    assert (outcome.status, [bool(line) for line in outcome.out.splitlines()]) == (0, [True, False])
    assert tolka.info(tmp_path / "model").engine.startswith(engine)
    assert "encoder.attention=" in cli("info", tmp_path / "model").out
    assert load_model(tmp_path / "model").manifest.model.gated == ("swiglu" in settings)


@pytest.mark.parametrize(
    "settings",
    [
        "decoder.attention=linear positions=t5",
        "encoder.attention=linear positions=alibi",
        "encoder.attention=linear positions=xl",
        "encoder.attention=additive positions=rope",
        "decoder.attention=additive positions=xl",
        "encoder.attention=lsh key_value_heads=2",
        "encoder.attention=lsh encoder.segment=8",
        "reversible=true residual=post",
        "heads=4 key_value_heads=3",
        "encoder.layers=2 encoder.groups=3",
        "decoder.attention=lsh",
        "cross_attention=window",
        "encoder.attention=sparse",
    ],
)
def test_what_cannot_work_is_refused_before_any_data_is_read(settings, cli, tmp_path):
    changes = [word for each in settings.split() for word in ("--set", f"model.{each}")]
    outcome = cli("train", "--train", "absent.tsv", "--from", "en", "--to", "de", "-o", tmp_path / "model", *changes)
    assert_refused(outcome, *(f"model.{each.split('=')[0]}" for each in settings.split()))


def test_a_torch_only_model_refuses_the_fast_engine_and_names_what_it_needs(untrained, monkeypatch):
    folder = untrained(decoder={"layers": 1, "attention": "linear"})
    for options in ({"precision": "int8"}, {"backend": "cpu"}):
        with pytest.raises(tolka.TolkaError, match=r"lacks model\.decoder\.attention=linear"):
            tolka.Translator(folder, **options)
    monkeypatch.setattr("tolka.errors.find_spec", lambda name: None)
    with pytest.raises(tolka.TolkaError, match=r"model\.decoder\.attention=linear needs PyTorch"):
        tolka.Translator(folder)


@pytest.mark.parametrize("name", [name for name in MODELS if random_model(**MODELS[name])[0].config.variants()])
@pytest.mark.parametrize("format", ["hf", "ctranslate2"])
def test_no_export_drops_a_variant_in_silence(name, format, untrained, tmp_path):
    with pytest.raises(tolka.TolkaError, match=r"model\.\S+="):
        tolka.export(untrained(**M2M100_LIKE | MODELS[name]), format, tmp_path / "exported")


def test_shared_layers_export_to_ctranslate2(untrained, tmp_path):
    tolka.export(folder := untrained(**M2M100_LIKE, **{"encoder.groups": 1}), "ctranslate2", tmp_path / "exported")
    assert_ctranslate2_reads_it(folder, tmp_path / "exported")


@pytest.mark.parametrize(("name", "score"), [("variants-cpu", -9.645201), ("variants-torch", -6.542700)])
def test_saved_variants_give_their_recorded_scores(name, score):
    translator = tolka.Translator(FORMAT_1.with_name(name), precision="float32", threads=1)
    assert translator.score(["The dog sees a cat."], ["Der Hund sieht eine Katze."]) == pytest.approx([score], abs=1e-4)
