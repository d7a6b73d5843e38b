"""`tolka compress` from end to end, on the toy corpus."""

import dataclasses
import json
import math
import shutil
import signal

import pytest
from checkpoints import FORMAT_1, checkpoint
from conftest import QUICK_MODEL, assert_refused, lines, pair

import tolka
from tolka.compression import stages
from tolka.compression.report import Figures
from tolka.compression.texts import Texts, plain_files, translate_into
from tolka.compression.workspace import Workspace
from tolka.training.learner import Learner

STUDENT = QUICK_MODEL | {"model.decoder.layers": 1, "model.encoder.layers": 1}


@pytest.fixture(scope="module")
def few(toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("few")
    for name, count in {"train": 300, "dev": 30}.items():
        for old, new in zip(pair(toy, name), pair(folder, name), strict=True):
            new.write_text("\n".join(lines(old)[:count]) + "\n")
    return {"train": pair(folder, "train"), "dev": pair(folder, "dev"), "threads": 1, "device": "cpu"}


def test_a_student_learns_to_translate_from_sources_alone(toy, toy_model, few, tmp_path):
    (tmp_path / "sources.txt").write_text("\n".join(lines(toy / "train.en")[:1500]))
    options = few | {"train": tmp_path / "sources.txt", "student": "tiny", "settings": STUDENT, "steps": 250}
    result = tolka.compress(toy_model, tmp_path / "out", **options, floor=0.5)
    assert result.after.bleu == tolka.evaluate(tolka.Translator(tmp_path / "out", device="cpu"), few["dev"]).bleu > 40
    assert result.after.stored_bytes < result.before.stored_bytes / 5
    assert {path.name for path in (tmp_path / "out").iterdir()} == {
        *("config.json", "model.safetensors", "sentencepiece.model", "compression.json")
    }


def test_retraining_repairs_what_pruning_breaks(toy, toy_model, few, tmp_path):
    options = few | {"prune_heads": 0.5, "prune_units": 0.25, "floor": 0}
    cut = tolka.compress(toy_model, tmp_path / "cut", **options, steps=0)
    options |= {"train": pair(toy, "train"), "distil": "none", "settings": {"train.batch_tokens": 500}}
    retrained = tolka.compress(toy_model, tmp_path / "out", **options, steps=200)
    assert cut.after.bleu < retrained.after.bleu > 0.8 * retrained.before.bleu
    model = tolka.info(tmp_path / "out").model
    kinds = model["encoder"]["kept_heads"], model["decoder"]["kept_heads"], model["kept_cross_heads"]
    assert sum(len(heads) for kind in kinds for heads in kind or [[0, 1]] * 2) == 6
    assert tolka.Translator(tmp_path / "out").translate("The dog sees a cat.", align=True)[0].alignment


def test_an_interrupted_chain_ends_with_the_same_weights(toy_model, few, tmp_path, monkeypatch):
    options = few | {"student": "tiny", "settings": STUDENT, "distil": "sequence,word,layers", "prune_heads": 0.3}
    options |= {"steps": 3, "floor": 0}
    tolka.compress(toy_model, tmp_path / "whole", **options)
    update, translate, calls = Learner.update, stages.Stages._translate, {"updates": 0, "translated": []}

    def updating(*arguments):
        calls["updates"] += 1
        if calls["updates"] in (2, 4):  # In each of the two trainings.
            signal.raise_signal(signal.SIGINT)
        return update(*arguments)

    def translating(self, translator, texts):
        if len(calls["translated"]) == 32 and not calls.get("stopped"):
            calls["stopped"] = True
            raise KeyboardInterrupt
        calls["translated"] += texts
        return translate(self, translator, texts)

    monkeypatch.setattr(Learner, "update", updating)
    monkeypatch.setattr(stages.Stages, "_translate", translating)
    for _ in range(3):
        with pytest.raises(KeyboardInterrupt):
            tolka.compress(toy_model, tmp_path / "out", **options, resume=True)
    with pytest.raises(tolka.TolkaError, match="--resume"):
        tolka.compress(toy_model, tmp_path / "out", **options)
    with pytest.raises(tolka.TolkaError, match=r"prune_heads was 0\.3 and is now 0\.2"):
        tolka.compress(toy_model, tmp_path / "out", **options | {"prune_heads": 0.2}, resume=True)
    result = tolka.compress(toy_model, tmp_path / "out", **options, resume=True)
    assert (calls["updates"], calls["translated"]) == (6, lines(few["train"][0]))
    assert (tmp_path / "out/model.safetensors").read_bytes() == (tmp_path / "whole/model.safetensors").read_bytes()
    assert tolka.compress(toy_model, tmp_path / "out", **options, resume=True) == result


def test_the_stages_divide_the_minutes(toy_model, few, tmp_path, monkeypatch):
    """On a clock that only training advances."""
    given = []

    def train(*arguments, minutes, **options):
        given.append(minutes)
        return tolka.train(*arguments, **options | {"steps": 1})

    monkeypatch.setattr(stages, "train", train)
    monkeypatch.setattr(Workspace, "seconds", property(lambda self: 60 * sum(given)))
    tolka.compress(
        toy_model, tmp_path / "out", **few, student="tiny", settings=STUDENT, prune_heads=0.3, minutes=100, floor=0
    )
    assert given[0] == pytest.approx(3 * given[1])
    assert 90 < sum(given) < 100


def test_training_before_a_crash_counts_against_the_minutes(few, tmp_path, monkeypatch):
    given = []

    def resumed(*arguments, minutes, **options):  # From a checkpoint that has used up nearly all of its time.
        given.append(minutes)
        return dataclasses.replace(tolka.train(*arguments, **options | {"steps": 1}), seconds=60 * minutes)

    monkeypatch.setattr(stages, "train", resumed)
    options = few | {"student": "tiny", "settings": STUDENT, "prune_heads": 0.3, "distil": "none", "floor": 0}
    tolka.compress(FORMAT_1, tmp_path / "out", **options, minutes=100)
    assert sum(given) < 100


@pytest.mark.parametrize(("chrf", "passes"), [((95, 94), True), ((95, 20), False), ((0, 0), False)])
def test_the_floor_goes_by_chrf_where_bleu_says_nothing(chrf, passes):
    before, after = (Figures(0.0, each, 1.0, 1, 1) for each in chrf)
    result = tolka.CompressionResult("out", before, after, 10, True, 1.0, {}, [], 1.0)
    assert (result.shortfall("bleu", None) is None) == passes


def test_what_the_floor_cannot_see_is_said(cli, tmp_path_factory, tmp_path):
    (corpus := tmp_path / "pairs.tsv").write_text("Where is the station?\tWo ist der Bahnhof?\n" * 3)
    model = checkpoint("marian with targets", tmp_path_factory)
    options = "--train", corpus, "--dev", corpus, "--prune-heads", 0.1, "--steps", 0, "--floor", 0
    outcome = cli("compress", "-m", model, "-o", tmp_path / "out", "--to", "deu", *options)
    assert outcome.status == 0
    assert "the right way round" in outcome.err
    assert "en to deu alone" in outcome.err


def test_a_result_below_the_floor_is_kept_and_shown_and_fails(cli, toy_model, few, tmp_path):
    data = "--train", *few["train"], "--dev", *few["dev"], "--prune-heads", 0.75, "--steps", 0
    outcome = cli("compress", "-m", toy_model, "-o", tmp_path / "out", *data)
    report = json.loads((tmp_path / "out/compression.json").read_text())
    assert outcome.status == 1
    assert outcome.out.splitlines()[2].split()[:2] == ["after", f"{report['after']['bleu']:.2f}"]
    assert "below the quality floor (--floor 0.9): its BLEU of" in outcome.err.splitlines()[-1]
    again = cli("compress", "-m", toy_model, "-o", tmp_path / "out", *data, "--resume", "--floor", 0)
    assert (again.status, again.out) == (0, outcome.out)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--student tiny", "--train"),
        ("--train TRAIN --student huge", "unknown preset"),
        ("--train TRAIN --student tiny --distil soul", "sequence, word, layers"),
        ("--train TRAIN --student tiny --set model.widht=8", "model.width"),
        ("--train TRAIN --student tiny --distil word --set model.norm=batch", "model.norm=batch"),
        ("--source-text SOURCES --student tiny --distil word", "add sequence"),
        ("--train TRAIN --prune-heads 0.5 --set model.width=8", "--student"),
        ("--train TRAIN --student tiny --set finetune.lora_rank=4", "--prune-heads"),
        ("--train TRAIN --prune-heads 50", "fraction"),
        ("--train TRAIN --prune-heads 0.99", "too much"),
        ("--train TRAIN --prune-units nan", "fraction"),
        ("--distil word", "no effect"),
        ("--floor 90", "fraction"),
        ("--to fr", "cannot translate"),
        ("--dev missing.en missing.de", "missing.en"),
    ],
)
def test_bad_requests_are_refused_and_leave_nothing(cli, few, tmp_path, options, cause):
    files = {"TRAIN": few["train"], "SOURCES": few["train"][:1]}
    arguments = [each for word in options.split() for each in files.get(word, [word])]
    assert_refused(cli("compress", "-m", FORMAT_1, "-o", tmp_path / "new/out", *arguments), cause)
    assert not (tmp_path / "new").exists()


def test_too_few_minutes_leave_nothing(few, tmp_path):
    with pytest.raises(tolka.TolkaError, match="no time is left"):
        tolka.compress(FORMAT_1, tmp_path / "out", **few, student="tiny", minutes=0.01)
    assert not (tmp_path / "out").exists()


def test_no_other_folder_is_written_to(cli, tmp_path):
    model = shutil.copytree(FORMAT_1, tmp_path / "model")
    for output, cause in {model: "input model", model / "int8": "input model", tmp_path: "not an empty"}.items():
        assert_refused(cli("compress", "-m", model, "-o", output, "--resume"), cause)
    assert len(list(tmp_path.rglob("*"))) == 4


def test_held_out_text_is_not_learned_from(tmp_path):
    (tmp_path / "corpus.tsv").write_text("".join(f"source {at % 50}\ttarget {at}\n" for at in range(200)))
    (tmp_path / "more.txt").write_text("source 19\n\nnew\n")
    texts = Texts([tmp_path / "corpus.tsv"], tmp_path / "more.txt", [], "en", "de")
    assert texts.dev[0] == ("source 19", "target 19")
    assert len(set(texts.sources())) == 50 - 5 + 1
    assert not {source for source, _ in texts.dev} & set(texts.sources())


def test_most_lines_decide_whether_a_file_holds_pairs(tmp_path):
    (pairs := tmp_path / "pairs.txt").write_text("My corpus\nA dog.\tEin Hund.\nA cat.\tEine Katze.\n")
    (plain := tmp_path / "plain.txt").write_text("1.\tAnimals\nA dog.\nA cat.\n")
    (records := tmp_path / "sources.jsonl").write_text('{"en": "A dog."}\n')
    assert (plain_files([pairs], None), plain_files([plain], None)) == ([], [plain])
    for path in (pairs, records):
        with pytest.raises(tolka.TolkaError, match="takes plain lines"):
            plain_files([], path)


def test_the_teacher_goes_on_after_a_torn_line_and_stops_in_time(tmp_path):
    path, sources = tmp_path / "taught.txt", [f"line {at}" for at in range(500)]
    path.write_text("LINE 0\nLI")

    def shout(texts):
        return [text.upper() for text in texts]

    assert 1 < translate_into(path, iter(sources), shout, 0) < 100
    assert translate_into(path, iter(sources), shout, math.inf) == 500
    assert lines(path) == shout(sources)
