"""Learning from a teacher's predictions and layers, against the formulas written out sentence by sentence."""

import dataclasses

import numpy as np
import pytest
import torch
from checkpoints import CORPUS, FORMAT_1, checkpoint
from conftest import T5_SMALL
from random_models import batch_of, full_pass
from torch.nn import functional

import tolka
from tolka.backends.torch.module import TransformerModule
from tolka.config.finetuning import FinetuneConfig
from tolka.config.resolve import resolve_settings
from tolka.data.encoding import PairEncoder
from tolka.store.load import load_model
from tolka.text.languages import choose_direction
from tolka.text.tokenizer import pieces_of
from tolka.training.autograd import Autograd
from tolka.training.teacher.gradients import TaughtGradients
from tolka.training.teacher.matching import Matching, Side, Watched, unexplained
from tolka.training.teacher.reading import TeacherReading
from tolka.training.teacher.vocabulary import student_of
from tolka.training.trainable import Trainable
from tolka.translation.framing import Framing

SHAPE = {
    "model.width": 16,
    "model.heads": 2,
    "model.feed_forward": 24,
    "model.encoder.layers": 1,
    "model.decoder.layers": 2,
}
TEXTS = list(zip(CORPUS[:3], CORPUS[3:], strict=True))
SAMPLE = [text for pair in TEXTS for text in pair]


def pieces(tokenizer, text):
    return [tokenizer.piece(token) for token in tokenizer.encode(text)]


def classroom(folder, direction, **changes):
    settings, teacher = resolve_settings("tiny", {**SHAPE, "teacher.model": str(folder), **changes}), load_model(folder)
    student = student_of(teacher, settings, direction, SAMPLE, 1)
    torch.manual_seed(0)
    student = dataclasses.replace(student, weights=TransformerModule(student.transformer).weights())
    return settings, teacher, student, PairEncoder(student, [direction], 1).encode(TEXTS)


def gradients(student, settings, pairs, kind=TaughtGradients, consistency=0.0):
    trainable = Trainable(student, FinetuneConfig(), {})
    arguments = (student, settings) if kind is TaughtGradients else (settings.train, student.manifest.tokens.start)
    engine = kind(trainable, *arguments, torch.float32)
    engine.clear()
    loss = engine.accumulate(pairs, 0.2 * bool(consistency), 0.5, 7, consistency)
    return loss, {each.name: value.grad for each, value in trainable.trained.items()}


@pytest.mark.parametrize("model", [T5_SMALL, FORMAT_1], ids=["unigram", "bpe"])
def test_a_student_cuts_its_corpus_as_the_teacher_does_and_can_spell_other_text(model):
    teacher, sample = load_model(model), ["The young dog must call the clever bird.", "Der Hund malt die große Katze."]
    student = student_of(teacher, resolve_settings("tiny", {}), ("en", "de"), sample, 1)
    ours, theirs, other = student.target_tokenizer, teacher.target_tokenizer, "Quiet kings love my horses!"
    assert [pieces(ours, text) for text in sample] == [pieces(theirs, text) for text in sample]
    assert ours.size < theirs.size - 20
    assert ours.decode(ours.encode(other)) == other
    assert len(ours.encode(other)) > len(theirs.encode(other))
    limited = resolve_settings("tiny", {"vocabulary.size": max(270, ours.size - 3)})
    assert student_of(teacher, limited, ("en", "de"), sample, 1).target_tokenizer.size <= limited.vocabulary.size


@pytest.mark.parametrize("name", ["t5", "marian", "m2m100", "mbart-25", "nllb"])
def test_the_word_level_loss_and_its_gradient(name, tmp_path_factory):
    folder = checkpoint(name, tmp_path_factory)
    routes = load_model(folder).manifest.routes
    direction = routes[0].sources[0].code, routes[0].targets[-1].code
    settings, teacher, student, pairs = classroom(folder, direction, **{"teacher.word": 0.7})
    assert len(pairs) == len(TEXTS)
    framing = Framing(teacher.manifest, choose_direction(routes, *direction))
    module, end, expected = (
        TransformerModule(student.transformer, student.weights).eval(),
        student.manifest.tokens.end,
        0,
    )
    columns = [teacher.target_tokenizer.token(piece) for piece in pieces_of(student.target_tokenizer)]
    for source, target in TEXTS:
        read, written = framing.source(teacher.source_tokenizer.encode(source)), teacher.target_tokenizer.encode(target)
        theirs = full_pass(teacher.transformer, teacher.weights, [read], [[framing.start, *framing.opening, *written]])
        theirs = [[-np.inf if at is None else row[at] for at in columns] for row in theirs[len(framing.opening) :]]
        read, written = student.source_tokenizer.encode(source), student.target_tokenizer.encode(target)
        ours = module.logits(batch_of([[*read, end]]), batch_of([[end, *written]]))
        hard = functional.cross_entropy(ours, torch.tensor([*written, end]), reduction="sum", label_smoothing=0.1)
        expected += 0.3 * hard + 0.7 * functional.cross_entropy(
            ours, torch.tensor(theirs).float().softmax(1), reduction="sum"
        )
    (0.5 * expected).backward()
    loss, found = gradients(student, settings, pairs)
    assert loss == pytest.approx(expected.item(), rel=1e-4)
    for name, value in module.named_parameters():
        torch.testing.assert_close(found[name], value.grad, atol=1e-3, rtol=1e-3)


def test_without_the_teachers_terms_it_is_the_ordinary_loss_with_dropout_and_consistency():
    settings, _, student, pairs = classroom(FORMAT_1, ("en", "de"), **{"teacher.word": 0})
    (loss, found), (usual, expected) = (
        gradients(student, settings, pairs, kind, 2.0) for kind in (TaughtGradients, Autograd)
    )
    assert loss == pytest.approx(usual, rel=1e-4)
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=1e-3)


def test_unexplained_variance_is_that_of_least_squares():
    torch.manual_seed(0)
    ours, noise = functional.layer_norm(torch.randn(4000, 8), (8,)), torch.randn(4000, 64)
    signal = ours @ torch.randn(8, 64)
    signal /= signal.std(dim=0)
    assert unexplained(ours, signal) < 0.06
    assert unexplained(ours, signal + noise).item() == pytest.approx(0.5, abs=0.03)
    assert unexplained(ours, noise) > 0.99


def test_matching_layers_pulls_on_a_student_but_hardly_on_the_teacher_itself(tmp_path_factory):
    folder = checkpoint("t5", tmp_path_factory)
    settings, teacher, student, pairs = classroom(folder, ("en", "de"))
    matching = resolve_settings("tiny", {"teacher.model": str(folder), "teacher.layers": 1})

    def pull(model, pairs):
        plain, matched = (gradients(model, each, pairs)[1] for each in (settings, matching))
        return {name: float((matched[name] - plain[name]).norm() / plain[name].norm()) for name in plain}

    pulls, own = pull(student, pairs), pull(teacher, PairEncoder(teacher, [("en", "de")], 1).encode(TEXTS))
    assert pulls["decoder.norm.gain"] == 0
    for name in "encoder.0.self_attention.query_key_value.weight", "decoder.1.cross_attention.query.weight":
        assert pulls[name] > 2 * own[name], (pulls[name], own[name])


def test_attention_is_compared_behind_the_teachers_prefix():
    """Two sentences of 3 and 2 tokens, each behind 2 of the teacher's."""
    config, random = resolve_settings("tiny", SHAPE).model, torch.Generator().manual_seed(0)
    name, real = "encoder.0.self_attention", torch.tensor([[True, True, True], [True, True, False]])
    ours, theirs = Watched(None, set()), Watched(None, set())
    theirs.attention[name] = torch.randn(2, 5, 5, generator=random).softmax(dim=2)
    ours.attention[name] = torch.randn(2, 3, 3, generator=random).masked_fill(~real[:, None], -1e9).softmax(dim=2)
    expected = 0
    for sentence, length in enumerate([3, 2]):
        label = functional.normalize(theirs.attention[name][sentence, 2 : 2 + length, 2 : 2 + length], p=1)
        expected += functional.kl_div(ours.attention[name][sentence, :length, :length].log(), label, reduction="sum")
    side = Side(real, torch.tensor([2, 3, 4, 7, 8]), lead=2)
    assert list(map(float, Matching(config, config)._divergences(ours, theirs, {"encoder": side}))) == [
        pytest.approx(expected.item() / 5, rel=1e-4)
    ]


def test_a_model_with_other_pieces_cannot_learn_from_the_teachers_predictions(tmp_path_factory):
    settings = resolve_settings("tiny", {"teacher.model": str(checkpoint("t5", tmp_path_factory))})
    with pytest.raises(tolka.TolkaError, match="its teacher's pieces"):
        gradients(load_model(FORMAT_1), settings, None)


def test_a_teacher_with_a_vocabulary_for_each_side_reads_its_students_pairs(tmp_path_factory):
    _, teacher, student, _ = classroom(checkpoint("marian with two vocabularies", tmp_path_factory), ("en", "de"))
    words = list(zip(CORPUS[0].split(), CORPUS[3].split(), strict=False))
    theirs, ours = (PairEncoder(model, [("en", "de")], 1) for model in (teacher, student))
    spelled = [pair for pair in words if len(theirs.encode([pair]))]
    read, expected = TeacherReading(teacher, student).pairs(ours.encode(spelled)), theirs.encode(spelled)
    assert spelled
    np.testing.assert_array_equal(read.source.tokens, expected.source.tokens)
    np.testing.assert_array_equal(read.target.tokens, expected.target.tokens)
