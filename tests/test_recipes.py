"""The recipes hold the paper's settings, and run."""

import json
from pathlib import Path

import pytest
from conftest import QUICK_MODEL, lines, pair

import tolka

RECIPES = Path(__file__).parent.parent / "recipes"
# Pieces, width, feed-forward, heads, dropout, updates and checkpoints averaged.
PAPER = {
    "wmt14-en-de-base": (37_000, 512, 2048, 8, 0.1, 100_000, 5),
    "wmt14-en-de-big": (37_000, 1024, 4096, 16, 0.3, 300_000, 20),
    "wmt14-en-fr-base": (32_000, 512, 2048, 8, 0.1, 100_000, 5),
    "wmt14-en-fr-big": (32_000, 1024, 4096, 16, 0.1, 300_000, 20),
}
NAMES = sorted({*PAPER, *(path.stem for path in RECIPES.glob("*.toml"))})


@pytest.mark.parametrize("name", NAMES)
def test_a_recipe_has_the_papers_settings(name, toy, tmp_path, monkeypatch):
    monkeypatch.setattr("tolka.training.job.Job.run_alone", lambda job: job.request.stated)
    monkeypatch.setattr("tolka.training.physical_memory", lambda: 2**40)
    settings = tolka.train(pair(toy, "train"), None, "en", "de", tmp_path, config=RECIPES / f"{name}.toml")
    model, train = settings.model, settings.train
    shape = settings.vocabulary.size, model.width, model.feed_forward, model.heads
    assert (*shape, train.dropout, train.steps, train.average_last) == PAPER[name]
    assert (train.batch_tokens, train.warmup_steps, train.label_smoothing) == (25_000, 4000, 0.1)


@pytest.mark.parametrize("name", NAMES)
def test_a_recipe_runs_at_reduced_size(name, toy, tmp_path):
    for path in pair(toy, "train"):
        (tmp_path / path.name).write_text("\n".join(lines(path)[:100]) + "\n", "utf-8")
    options = {"config": RECIPES / f"{name}.toml", "settings": QUICK_MODEL | {"vocabulary.size": 330}, "steps": 3}
    result = tolka.train(pair(tmp_path, "train"), None, "en", "de", tmp_path / "model", **options)
    train = json.loads((result.folder / "training.json").read_text())["settings"]["train"]
    assert (result.steps, train["optimizer"], train["schedule"]) == (3, "adam", "inverse_sqrt")
    assert len(tolka.Translator(result.folder).translate(["The dog."])) == 1
