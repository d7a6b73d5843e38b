"""Runs that survive: resuming, checkpoints, the output folder, divergence, the log and the clock."""

import json
import math
import resource
import shutil
import signal
import sys
import time
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import sacrebleu
from checkpoints import CORPUS, FORMAT_1, checkpoint
from conftest import lines, pair

import tolka
from tolka.store.folder import write_folder
from tolka.store.load import load_model
from tolka.text.tokenizer import pieces_of
from tolka.training import pacing
from tolka.training.checkpoint import load_checkpoint, save_checkpoint
from tolka.training.learner import Learner, Update
from tolka.training.record import CHECKPOINT, claim_folder
from tolka.training.validation import DevScore, Validator
from tolka.translation.translator import Translator

SMALL = {
    "vocabulary.size": 330,
    "model.width": 16,
    "model.heads": 1,
    "model.feed_forward": 32,
    "model.encoder.layers": 1,
    "model.decoder.layers": 1,
}
RECIPE = {
    "train.batch_tokens": 240,
    "train.pass_tokens": 130,
    "train.learning_rate": 0.02,
    "train.dropout": 0.2,
    "train.dropout_ramp_epochs": 0,
    "train.validate_every": 5,
    "train.average_last": 4,
    "train.average_spacing": 0.25,
    "train.precision": "float32",
}
MODEL_FILES = {"config.json", "model.safetensors", "sentencepiece.model"}


@pytest.fixture(scope="module")
def corpus(toy, tmp_path_factory):
    """An epoch takes a few steps."""
    folder = tmp_path_factory.mktemp("few")
    for name, size in {"train": 40, "dev": 6}.items():
        for path in pair(toy, name):
            (folder / path.name).write_text("\n".join(lines(path)[:size]) + "\n", "utf-8")
    return folder


@pytest.fixture(scope="module")
def train(corpus):
    def run(folder, settings=(), corpus=corpus, **options):
        settings = ({} if "init" in options else SMALL) | RECIPE | dict(settings)
        files = pair(corpus, "train"), pair(corpus, "dev")
        return tolka.train(*files, "en", "de", folder, settings=settings, **{"steps": 20, "threads": 1, **options})

    return run


@pytest.fixture(scope="module")
def straight(train, tmp_path_factory):
    folder = tmp_path_factory.mktemp("straight")
    with watching() as updates:
        return train(folder), updates


@pytest.fixture(scope="module")
def paused(train, tmp_path_factory):
    folder = tmp_path_factory.mktemp("paused")
    with watching({7: interrupt}) as updates:
        return train(folder), updates


@pytest.fixture
def stopped(paused, tmp_path):
    return shutil.copytree(paused[0].folder, tmp_path / "stopped")


class Killed(BaseException):
    pass


def interrupt(learner):
    signal.raise_signal(signal.SIGTERM)


def die(learner):
    raise Killed


def poison(learner):
    state = learner.state()
    state["weight/decoder.0.feed_forward.out.weight"][0, 0] = np.inf
    learner.restore(state)


def break_gradient(learner):
    return Update(0.0, 0, math.inf, "encoder.0.attention")


@contextmanager
def watching(events=()):
    """Yields each update's inputs and outcome. An event comes before the update of its number, or replaces it."""
    real, updates = Learner.update, []

    def update(learner, batch, rate, dropout, *rest):
        event = dict(events).get(len(updates) + 1, lambda learner: None)
        outcome = event(learner) or real(learner, batch, rate, dropout, *rest)
        updates.append((batch.target.tokens.tolist(), rate, dropout, outcome))
        return outcome

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Learner, "update", update)
        yield updates


def log_of(folder):
    return [json.loads(line) for line in lines(folder / "log.jsonl")]


def files_of(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != "lock")
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def assert_same_run(one, other):
    def trace(result):
        log = [entry | {"seconds": 0, "tokens_per_second": 0} for entry in log_of(result.folder)]
        return replace(result, folder=None, seconds=0), log, sorted(path.name for path in result.folder.iterdir())

    assert trace(one) == trace(other)
    assert files_of(one.folder)["model.safetensors"] == files_of(other.folder)["model.safetensors"]


def script_scores(monkeypatch, bleu_of):
    """Dev BLEU becomes a function of the learner's number of updates."""

    def score(validator, model):
        return DevScore(bleu_of(validator._learner.state()["updates"].item()), 1.0, {})

    monkeypatch.setattr(Validator, "score", score)


def test_seven_steps_and_thirteen_equal_twenty(train, straight, paused, stopped):
    (whole, all_updates), (first, first_updates) = straight, paused
    assert (first.steps, first.interrupted, first.best_step) == (7, True, 7)
    assert tolka.Translator(stopped).translate("The dog.")
    with watching() as later_updates:
        resumed = train(stopped, resume=True)
    assert first_updates + later_updates == all_updates
    assert_same_run(resumed, whole)
    assert resumed.epochs > 2
    assert log_of(stopped)[-1]["averaged"] == 4


def test_a_run_paused_by_an_earlier_release_goes_on(tmp_path):
    kept = shutil.copytree(FORMAT_1.with_name("paused-run"), tmp_path / "kept")
    files, settings = (pair(kept, "train"), pair(kept, "dev")), json.loads((kept / "settings.json").read_text())
    with watching() as updates:
        result = tolka.train(*files, "en", "de", kept / "run", settings=settings, steps=20, threads=1, resume=True)
    assert (result.steps, len(updates)) == (20, 13)
    first = updates[0][-1]
    assert first.loss / first.tokens == pytest.approx(4.783, abs=0.1)  # From random weights it is over 6.


def test_a_run_in_int8_resumes_exactly_through_reversed_pairs_and_consistency(train, tmp_path):
    settings = {"model.width": 64, "model.feed_forward": 64, "train.precision": "int8", "train.pass_tokens": 400}
    settings |= {"train.batch_tokens": 600, "train.reversed_share": 0.5, "train.consistency": 1.0}
    whole = train(tmp_path / "whole", settings, threads=2)
    with watching({7: interrupt}):
        assert train(tmp_path / "parts", settings, threads=2).steps == 7
    assert_same_run(train(tmp_path / "parts", settings, threads=2, resume=True), whole)


def test_an_open_run_resumes_its_patience_and_cooldown_and_forgets_the_interrupts_validations(
    train, tmp_path, monkeypatch
):
    script_scores(monkeypatch, lambda step: {4: 10.0, 9: 50.0, 13: 60.0}.get(step, 5.0))
    settings = {"train.validate_every": 4, "train.patience": 2, "train.average_last": 1}
    with watching() as all_updates:
        whole = train(tmp_path / "whole", settings, steps=None)
    assert (whole.steps, whole.best_step) == (12 + 4, 4)
    updates = []
    for events, best_step in [({9: interrupt}, 9), ({4: interrupt}, 13), ({}, 4)]:
        with watching(events) as part:
            result = train(tmp_path / "parts", settings, steps=None, resume=True)
        updates += part
        assert result.best_step == best_step
    assert updates == all_updates
    assert_same_run(result, whole)


def test_a_kill_during_any_write_loses_nothing(train, tmp_path, monkeypatch):
    """A copy of the folder just before a file is replaced is what kill -9 would leave there."""
    settings = {"train.checkpoint_minutes": 1e-9, "train.validate_every": 2, "train.average_last": 1}
    real, remains = Path.replace, {}

    def copy_first(partial, path):
        key = path.name, (tmp_path / "whole" / CHECKPOINT).exists()
        if path.name in ("tolka-run.json", "checkpoint.safetensors", "model.safetensors", "training.json"):
            remains[key] = shutil.copytree(tmp_path / "whole", tmp_path / f"killed-{next(numbers)}")
        return real(partial, path)

    with monkeypatch.context() as patch:
        numbers = count()
        patch.setattr(pacing, "_CHECKPOINT_SHARE", math.inf)
        patch.setattr(Path, "replace", copy_first)
        whole = train(tmp_path / "whole", settings, steps=4)
    assert len(remains) == 6
    for folder in remains.values():
        assert_same_run(train(folder, settings, steps=4, resume=True), whole)


def test_a_full_disk_leaves_the_previous_checkpoint(train, straight, stopped, caplog):
    before, limits = (stopped / CHECKPOINT).read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill_disk(learner):
        resource.setrlimit(resource.RLIMIT_FSIZE, ((stopped / "model.safetensors").stat().st_size // 2, limits[1]))
        interrupt(learner)

    try:
        with watching({2: fill_disk}), pytest.raises(OSError, match="too large"):
            train(stopped, resume=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "cannot save a checkpoint" in caplog.text
    assert (stopped / CHECKPOINT).read_bytes() == before
    assert not list(stopped.rglob(".*"))
    assert tolka.Translator(stopped).translate("The dog.")
    assert_same_run(train(stopped, resume=True), straight[0])


def test_a_finished_run_keeps_only_the_model_and_its_record(train, straight):
    (result, updates), before = straight, files_of(straight[0].folder)
    assert {path.name for path in result.folder.iterdir()} == MODEL_FILES | {
        "log.jsonl",
        "training.json",
        "diagnostics.jsonl",
    }
    summary, log = json.loads(before["training.json"]), log_of(result.folder)
    assert (summary["steps"], summary["settings"]["train"]["dropout"]) == (20, 0.2)
    assert log[1]["gradient_norm"] == pytest.approx(np.mean([each[-1].gradient_norm for each in updates[5:10]]))
    with watching({1: die}):
        assert train(result.folder, resume=True) == result
    for options in ({}, {"resume": True, "steps": 30}):
        with pytest.raises(tolka.TolkaError, match=r"not an empty folder|steps was 20 and is now 30"):
            train(result.folder, **options)
    assert files_of(result.folder) == before


def test_a_run_that_died_before_its_first_checkpoint_starts_again(train, straight, tmp_path):
    with watching({7: die}), pytest.raises(Killed):
        train(tmp_path)
    assert (tmp_path / "model.safetensors").exists()
    assert_same_run(train(tmp_path, resume=True), straight[0])


def test_a_run_that_trained_nothing_leaves_nothing(train, tmp_path):
    with watching({2: die}), pytest.raises(Killed):
        train(tmp_path / "new" / "model")
    assert not any(tmp_path.iterdir())


def test_a_run_killed_before_it_trained_blocks_no_other(tmp_path):
    with claim_folder(tmp_path / "live", {"seed": 1}, resume=False):
        (tmp_path / "live/resume/data").mkdir()
        folder = shutil.copytree(tmp_path / "live", tmp_path / "killed")
    (folder / "notes.txt").write_text("mine")
    with claim_folder(folder, {"seed": 2}, resume=False):
        assert not (folder / "resume/data").exists()
    assert files_of(folder) == {"notes.txt": b"mine"}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"resume": False}, "unfinished run; continue it with --resume"),
        ({"seed": 2}, "seed was 1 and is now 2"),
        ({"steps": 21}, "steps was 20 and is now 21"),
        ({"settings": {"train.dropout": 0.1}}, "train.dropout was 0.2 and is now 0.1"),
    ],
)
def test_another_command_is_refused_by_name(train, stopped, changes, cause):
    before = files_of(stopped)
    with pytest.raises(tolka.TolkaError, match=cause):
        train(stopped, **{"resume": True, **changes})
    assert files_of(stopped) == before


def test_other_data_is_refused(train, corpus, stopped, tmp_path):
    other = shutil.copytree(corpus, tmp_path / "other")
    for path in pair(other, "train"):
        path.write_text("\n".join(lines(path)[1:]) + "\n", "utf-8")
    with pytest.raises(tolka.TolkaError, match=r"cannot resume.*train"):
        train(stopped, corpus=other, resume=True)


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize("content", ["model", "shipped", "notes.txt", "resume/letter.txt", "training.json"])
def test_a_folder_with_other_content_is_refused(stopped, tmp_path, content, resume):
    folder = tmp_path / "taken"
    if content == "model":
        shutil.copytree(FORMAT_1, folder)
    elif content == "shipped":
        shutil.copytree(stopped, folder, ignore=shutil.ignore_patterns("resume"))
    else:
        (folder / content).parent.mkdir(parents=True)
        (folder / content).write_text('{"result": 1}')
    before = files_of(folder), sorted(folder.rglob("*"))
    with pytest.raises(tolka.TolkaError, match="not an empty folder"), claim_folder(folder, {}, resume):
        pass
    assert (files_of(folder), sorted(folder.rglob("*"))) == before


def test_a_folder_in_use_is_refused(tmp_path):
    with claim_folder(tmp_path, {}, resume=False):
        with pytest.raises(tolka.TolkaError, match="in use"), claim_folder(tmp_path, {}, resume=True):
            pass
        assert (tmp_path / "resume/tolka-run.json").exists()


def test_a_checkpoint_that_cannot_be_read_is_refused(train, stopped, monkeypatch):
    path = stopped / CHECKPOINT
    with monkeypatch.context() as patch:
        saved = load_checkpoint(path)
        patch.setattr("tolka.training.checkpoint.CHECKPOINT_VERSION", 2)
        save_checkpoint(path, saved)
    with pytest.raises(tolka.TolkaError, match=r"format 2.*upgrade tolka"):
        train(stopped, resume=True)
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(tolka.TolkaError, match="damaged or cut short"):
        train(stopped, resume=True)
    assert (stopped / "model.safetensors").exists()


def test_a_broken_update_is_skipped_named_and_made_up_for(train, tmp_path, caplog):
    with watching(dict.fromkeys([2, 3, 4, 6, 7], break_gradient)) as updates:
        assert train(tmp_path, steps=4).steps == 4
    assert len(updates) == 4 + 5
    assert "not finite in encoder.0.attention; skipping" in caplog.text
    assert "going back" not in caplog.text


def test_a_lasting_fault_rolls_back_also_across_a_resume(train, straight, tmp_path, caplog):
    with watching({8: poison}) as updates:
        whole = train(tmp_path / "whole")
    assert "not finite in decoder.0.feed_forward" in caplog.text
    assert "going back to the weights of step 5" in caplog.text
    assert [outcome.broken is not None for *_, outcome in updates] == [False] * 7 + [True] * 5 + [False] * 13
    assert [rate for _, rate, *_ in updates[12:]] == [rate / 2 for _, rate, *_ in straight[1][7:]]
    assert updates[12][0] == straight[1][12][0] != straight[1][7][0]
    assert whole.best_step == 20
    with watching({8: poison, 9: interrupt}):
        assert train(tmp_path / "parts").best_step == 5
    assert_same_run(train(tmp_path / "parts", resume=True), whole)


def test_a_fault_that_rollbacks_do_not_cure_ends_the_run(train, tmp_path):
    events = dict.fromkeys(range(7, 40, 5), poison)
    with watching(events) as updates, pytest.raises(tolka.TolkaError, match=r"diverged.*decoder\.0.*step 5 is in"):
        train(tmp_path)
    assert len(updates) == 6 + 4 * 5
    assert all(np.isfinite(value).all() for value in load_model(tmp_path).weights.values())


def test_weights_with_no_finite_dev_loss_are_never_kept(train, tmp_path, caplog):
    def ruin(learner):
        poison(learner)
        return Update(1.0, 1, 1.0)

    with watching({5: ruin}):
        train(tmp_path / "later", steps=7)
    assert "dev loss is not finite; going back to the weights of step 0" in caplog.text
    assert {entry["step"] for entry in log_of(tmp_path / "later")} == {7}
    with watching({2: ruin}), pytest.raises(tolka.TolkaError, match="diverged"):
        train(tmp_path / "never", {"train.average_last": 1, "train.checkpoint_minutes": 1e-9}, steps=2)
    assert not (tmp_path / "never").exists()


def test_fine_tuning_counts_its_own_steps_and_scores_the_start(train, straight, tmp_path, caplog):
    start = straight[0]
    with watching() as updates:
        whole = train(tmp_path / "whole", {"finetune.lora_rank": 2}, init=start.folder, steps=8)
    assert len(updates) == whole.steps == 8
    first, kept = log_of(whole.folder)[0], [entry for entry in log_of(start.folder) if entry["kept"]][-1]
    assert (first["step"], first["kept"]) == (0, False)
    assert first["dev_cross_entropy"] == pytest.approx(kept["dev_cross_entropy"])
    with watching({6: interrupt}):
        train(tmp_path / "parts", {"finetune.lora_rank": 2}, init=start.folder, steps=8)
    assert_same_run(
        train(tmp_path / "parts", {"finetune.lora_rank": 2}, init=start.folder, steps=8, resume=True), whole
    )


@pytest.mark.parametrize(("bleu", "warned"), [(20.0, True), (40.0, False)])
def test_ending_below_the_start_is_said(train, straight, tmp_path, monkeypatch, caplog, bleu, warned):
    script_scores(monkeypatch, lambda step: bleu if step else 30.0)
    assert train(tmp_path, init=straight[0].folder, steps=1).start_bleu == 30
    assert ("worse on dev than the one it started from: BLEU 20.00 against 30.00" in caplog.text) == warned


@pytest.mark.parametrize("name", ["marian with two vocabularies", "m2m100", "nllb"])
def test_a_model_is_saved_with_any_tokenizers(name, tmp_path, tmp_path_factory):
    def behaviour(model):
        sides = model.source_tokenizer, model.target_tokenizer
        return model.manifest, [(pieces_of(s), s.encode_many(CORPUS, 1), sorted(s.non_text_tokens())) for s in sides]

    original = load_model(checkpoint(name, tmp_path_factory))
    write_folder(tmp_path, original)
    assert behaviour(load_model(tmp_path)) == behaviour(original)
    for path in tmp_path.glob("token*.json"):
        path.write_bytes(path.read_bytes() + b" ")
    with pytest.raises(tolka.TolkaError, match="checksum differs"):
        load_model(tmp_path)


def test_dev_bleu_is_the_mean_over_the_directions(train, corpus, tmp_path, monkeypatch):
    english, german = map(lines, pair(corpus, "dev"))
    flawed = [" ".join(text.split()[1:]) for text in english]
    answers = {"de": dict(zip(english, german, strict=True)), "en": dict(zip(german, flawed, strict=True))}

    def translate(translator, texts, source, target, **options):
        return [SimpleNamespace(text=answers[target].get(text)) for text in texts]

    monkeypatch.setattr(Translator, "translate", translate)
    result, backwards = train(tmp_path, both_directions=True, steps=1), sacrebleu.corpus_bleu(flawed, [english]).score
    assert log_of(tmp_path)[-1]["dev_bleu_by_direction"] == pytest.approx({"en-de": 100, "de-en": backwards})
    assert backwards < result.dev_bleu == pytest.approx((100 + backwards) / 2)


def test_tensorboard_shows_the_log_of_a_resumed_run(train, tmp_path, monkeypatch):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    settings = {"train.tensorboard": True, "train.validate_every": 2, "train.average_last": 1}
    with watching({2: interrupt}):
        train(tmp_path, settings, steps=6)
    with watching({3: die}), pytest.raises(Killed):  # After it has logged step 4.
        train(tmp_path, settings, steps=6, resume=True)
    train(tmp_path, settings, steps=6, resume=True)
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    for name in ("loss", "gradient_norm", "learning_rate", "dev_bleu"):
        assert [each.step for each in events.Scalars(name)] == [2, 4, 6]
        assert [each.value for each in events.Scalars(name)] == pytest.approx([each[name] for each in log_of(tmp_path)])


def test_tensorboard_is_refused_without_its_library(train, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with pytest.raises(tolka.TolkaError, match="pip install tensorboard"):
        train(tmp_path, {"train.tensorboard": True})
    assert not any(tmp_path.iterdir())


class Clock:
    """Time passes only in updates and in translating, by what they are said to cost."""

    def __init__(self, patch, update, sentence):
        self.now, self.validating, self.rates, self.stop_at = 0.0, 0.0, [], math.inf

        def learn(learner, batch, rate, dropout, hurry, consistency):
            self.now += update
            self.rates.append(rate)
            if self.now >= self.stop_at:
                interrupt(learner)
            return Update(1.0, 1, 1.0)

        def translate(translator, texts, *languages, **options):
            self.now += len(texts) * sentence
            self.validating += len(texts) * sentence
            return [SimpleNamespace(text=text) for text in texts]

        patch.setattr(time, "monotonic", lambda: self.now)
        patch.setattr(Learner, "update", learn)
        patch.setattr(Learner, "cross_entropy", lambda learner, pairs: 1.0)
        patch.setattr(Translator, "translate", translate)


@pytest.mark.parametrize(("minutes", "update", "sentence"), [(2, 0.25, 0.0005), (2, 0.25, 0.01), (15, 3.0, 0.05)])
def test_a_timed_run_spends_its_time_on_updates(train, corpus, toy, tmp_path, monkeypatch, minutes, update, sentence):
    files = shutil.copytree(corpus, tmp_path / "corpus")
    for path in pair(toy, "dev"):
        shutil.copy(path, files)
    clock, settings = Clock(monkeypatch, update, sentence), {"train.validate_every": None, "train.average_last": 1}
    train(tmp_path / "model", settings, corpus=files, steps=None, minutes=minutes)
    assert 0.98 * 60 * minutes < clock.now < 60 * minutes
    assert clock.validating <= 0.03 * 60 * minutes
    assert 4 <= len(log_of(tmp_path / "model")) <= 10


def test_a_timed_run_resumes_with_the_time_that_was_left(train, tmp_path, monkeypatch):
    clock, settings = Clock(monkeypatch, 0.5, 0.001), {"train.validate_every": None, "train.average_last": 1}
    clock.stop_at = 40
    steps = train(tmp_path, settings, steps=None, minutes=1).steps
    clock.now, clock.stop_at = 1000, math.inf
    result = train(tmp_path, settings, steps=None, minutes=1, resume=True)
    assert 1018 < clock.now < 1020
    assert 58 < result.seconds < 60
    falls = -np.diff(clock.rates[steps - 3 :])
    assert falls.min() > 0 and falls.max() < 1.3 * falls.min()
