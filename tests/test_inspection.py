"""What `tolka inspect` measures of a model, and its command."""

import dataclasses
import json
import math
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from checkpoints import FORMAT_1, checkpoint, languages
from conftest import T5_SMALL, assert_refused
from random_models import full_pass, random_model, random_sentences
from test_contracts import each_model

import tolka
from tolka.data.pairs import Sequences, TokenPairs
from tolka.inspection.architecture import describe, position_patterns
from tolka.inspection.findings import model_findings
from tolka.inspection.probe import Probe
from tolka.store.folder import write_folder
from tolka.store.load import load_model

ANIMAL = "The animal didn't cross the street because it was too tired"
DOG = "The small dog sees a cat."


def pairs_of(sources, targets):
    return TokenPairs(Sequences.of(sources), Sequences.of(targets))


def random_pairs(lengths=((23, 17), (5, 30), (12, 2))):
    random = np.random.default_rng(1)
    return [random_sentences(random, side) for side in zip(*lengths, strict=True)]


def assert_same_as_transformers(name, report, start):
    (sentence,), model = report.sentences, load_model(name)
    source = [model.source_tokenizer.token(each.piece) for each in sentence.source]
    target = [model.target_tokenizer.token(each.piece) for each in sentence.target]
    reference = transformers.AutoModelForSeq2SeqLM.from_pretrained(name, attn_implementation="eager").eval()
    inputs = {"input_ids": torch.tensor([source]), "decoder_input_ids": torch.tensor([[start, *target[:-1]]])}
    with torch.no_grad():
        found = reference(**inputs, output_attentions=True, output_hidden_states=True)
    layers = {"encoder": found.encoder_attentions, "causal": found.decoder_attentions, "cross": found.cross_attentions}
    for kind, expected in layers.items():
        ours = [each.weights for each in sentence.maps if each.kind == kind]
        np.testing.assert_allclose(ours, torch.cat(expected), atol=2e-5)
    chances = found.logits[0].softmax(dim=1)
    ours = [each.probability for each in sentence.predictions]
    np.testing.assert_allclose(ours, chances[range(len(target)), target], atol=1e-4)
    chances[range(len(target)), target] = 0
    runners_up = [[chance for _, chance in each.runners_up] for each in sentence.predictions]
    np.testing.assert_allclose(runners_up, chances.topk(4).values, atol=1e-4)
    layer = {each.layer: each for each in report.measures.activations}["decoder.0"]
    expected = found.decoder_hidden_states[1].numpy()
    assert (layer.mean, layer.variance) == pytest.approx((expected.mean(), expected.var()), rel=1e-3, abs=1e-4)
    return reference


def test_t5_small_against_transformers(t5):
    report = tolka.inspect(T5_SMALL, ANIMAL, target="de", threads=1)
    reference = assert_same_as_transformers(T5_SMALL, report, start=0)
    assert report.architecture.parameters == reference.num_parameters()
    (sentence,) = report.sentences
    assert sentence.translation == t5.translate(ANIMAL, target="de")[0].text
    words = {(ANIMAL[a:b], sentence.translation[c:d]) for a, b, c, d in sentence.alignment}
    assert {("animal", "Tier"), ("street", "Straße"), ("tired", "müde")} <= words
    first_layer = report.measures.attention[0].heads
    assert {head.offset for head in first_layer if head.role == "positional"} >= {-1, 1}
    assert report.findings == []
    assert len(report.to_html().encode()) < 500_000


@pytest.mark.parametrize("name", ["marian", "nllb"])
def test_other_families_against_transformers(name, tmp_path_factory):
    folder = checkpoint(name, tmp_path_factory)
    report = tolka.inspect(folder, "Where is the dog?", *languages(name), translations="Wo ist der Hund?", threads=1)
    assert_same_as_transformers(folder, report, load_model(folder).manifest.tokens.start)


@each_model
def test_every_variant_is_watched_without_being_changed(settings):
    (model, weights), (sources, targets) = random_model(**settings), random_pairs()
    probe = Probe(model, weights, start_token=1)
    logits = full_pass(model, weights, sources, [[1, *each[:-1]] for each in targets])
    expected = torch.tensor(logits).log_softmax(dim=1)[range(len(logits)), np.concatenate(targets)].numpy()
    traces = [probe.trace(pairs_of([source], [target])) for source, target in zip(sources, targets, strict=True)]
    np.testing.assert_allclose(np.concatenate([each.probabilities for each in traces]), np.exp(expected), 2e-3, 1e-9)
    measures = probe.measure(pairs_of(sources, targets))
    assert measures.loss == pytest.approx(-expected.mean(), rel=1e-3)
    assert [len(each.heads) for each in measures.attention] == [site.heads for site in traces[0].weights]
    assert all(0 <= each <= 1 for each in measures.entropies())
    assert len(measures.activations) == 2 + model.config.encoder.layers + model.config.decoder.layers
    shape = describe(model)
    assert {site: len(heads) for site, heads in shape.heads.items()} == {s.name: s.heads for s in traces[0].weights}
    drawn = sum(
        max(1, group.layers) * each.parameters for group in shape.encoder + shape.decoder for each in group.blocks
    )
    assert drawn == shape.parameters == sum(each.size for each in weights.values())
    assert bool(position_patterns(model.config, weights)) == (model.config.positions != "none")


def test_entropy_counts_only_the_keys_that_a_query_may_see():
    model, weights = random_model(**{"encoder.attention": "window", "encoder.window": 3, "encoder.global_tokens": 0})
    probe, (sources, targets) = Probe(model, weights, 1), random_pairs()
    traces = [probe.trace(pairs_of([source], [target])) for source, target in zip(sources, targets, strict=True)]
    for site, measured in zip(traces[0].weights, probe.measure(pairs_of(sources, targets)).attention, strict=True):
        for index, head in enumerate(measured.heads):
            rows = [row[row > 0] for each in traces for row in each.weights[site][index]]
            expected = sum(-row @ np.log(row) for row in rows) / sum(math.log(len(row)) for row in rows)
            assert head.entropy == pytest.approx(expected, abs=1e-3)


def test_heads_that_are_built_for_a_role_get_it():
    model, weights = random_model(positions="t5", heads=4)
    for name in weights:
        weights[name] *= "query" not in name
    table = weights["decoder.position_bias"]
    table[:] = 0
    table[2, 0] = 30  # Two tokens back.
    table[:, 1] = 30 * np.arange(len(table))  # As far back as it can: the first token.
    measures = Probe(model, weights, 1).measure(pairs_of(*random_pairs([(9, 12), (4, 15)])))
    heads = next(each for each in measures.attention if each.kind == "causal").heads
    assert [each.role for each in heads] == ["positional", "collapsed", "diffuse", "diffuse"]
    assert (heads[0].offset, heads[2].entropy) == (-2, 1)
    assert [each.name for each in model_findings(measures, model.config)] == ["uniform-attention"]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, as the engine rounds these weights.
def test_the_first_layer_that_overflows_is_named_though_the_model_cannot_translate(tmp_path):
    model = load_model(FORMAT_1)
    huge = {name: 1e20 * model.weights[name] for name in model.weights if name.startswith("decoder.0.feed_forward")}
    write_folder(tmp_path, dataclasses.replace(model, weights={**model.weights, **huge}))
    report = tolka.inspect(tmp_path, DOG, threads=1)
    assert [each.name for each in report.findings] == ["not-finite"]
    assert "decoder.0" in report.findings[0].evidence
    assert json.loads(report.to_json())["sentences"][0]["translation"] == ""


def test_quality_by_length_and_input_that_is_too_long(toy, tmp_path):
    rows = list(zip(*((toy / f"dev.{side}").read_text().splitlines()[:40] for side in ("en", "de")), strict=True))
    rows += [tuple(map(" ".join, zip(*rows[first : first + 9], strict=True))) for first in range(8)]
    (tmp_path / "test.tsv").write_text("".join(f"{source}\t{target}\n" for source, target in rows))
    report = tolka.inspect(FORMAT_1, test=tmp_path / "test.tsv", beam=1, threads=1)
    shortest, *_, longest = report.quality
    assert sum(band.sentences for band in report.quality) == len(rows)
    assert shortest.chrf > longest.chrf + 20
    (finding,) = report.findings
    assert finding.name == "long-input"
    assert f"8 of 48 sources are too long, with up to {longest.longest} tokens" in finding.evidence


def test_the_command_writes_the_page_and_the_same_figures_as_python(cli, tmp_path):
    outcome = cli("inspect", "-m", FORMAT_1, DOG, "-o", tmp_path / "report.html", "--json", "--threads", 1)
    figures, (sentence,) = json.loads(outcome.out), tolka.inspect(FORMAT_1, DOG, threads=1).sentences
    assert figures["sentences"][0]["translation"] == sentence.translation
    np.testing.assert_allclose(figures["sentences"][0]["maps"][0]["weights"], sentence.maps[0].weights, atol=1e-5)
    assert sentence.translation in (tmp_path / "report.html").read_text()
    assert cli("inspect", "-m", FORMAT_1).out == "No findings.\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([DOG, " "], "text 2 is empty"),
        (["dog " * 600], "past the model's limit"),
        ([DOG, DOG, "--translation", "Ein Hund."], "each text needs one translation"),
        ([DOG, "--to", "fr"], "fr"),
        ([DOG, "--beam", "0"], "beam"),
        (["-o", FORMAT_1 / "config.json"], "should end in .html"),
        (["-o", "nowhere/report.html"], "there is no folder"),
    ],
)
def test_bad_input_is_refused(cli, arguments, cause):
    assert_refused(cli("inspect", "-m", FORMAT_1, *arguments), cause)


def test_only_sentences_need_pytorch(tmp_path):
    def run(*arguments):
        code = "import sys; sys.modules['torch'] = None; from tolka.cli import main; sys.exit(main())"
        return subprocess.run([sys.executable, "-c", code, "inspect", "-m", *arguments], capture_output=True, text=True)

    assert run(FORMAT_1.with_name("paused-run") / "run", "-o", tmp_path / "run.html").returncode == 0
    assert "dev_bleu" in (tmp_path / "run.html").read_text()
    assert "inspecting sentences needs PyTorch, the extra tolka[train]" in run(FORMAT_1, DOG).stderr
