"""The README and docs/: their examples work, and they leave out no setting."""

import dataclasses
import re
import shlex
import shutil
import tomllib
from pathlib import Path

import pytest
from conftest import QUICK_MODEL, T5_SMALL
from random_models import random_model
from test_contracts import check_isolation, check_stepwise

import tolka
from tolka.cli import build_parser
from tolka.config.decoding import DecodingConfig
from tolka.config.finetuning import FinetuneConfig
from tolka.config.resolve import flatten, resolve_settings, setting_types
from tolka.config.training import Settings
from tolka.model.positions import SCHEMES

ROOT = Path(__file__).parent.parent
PAGES = {path.name: path.read_text("utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def blocks(page, language):
    return re.findall(rf"^```(?:{language})\n(.*?)^```", PAGES[page], re.MULTILINE | re.DOTALL)


def commands(page):
    """The arguments of each `tolka ...` in a shell block, up to a pipe, a redirection or a comment."""
    script = "".join(blocks(page, "bash|sh|shell|console")).replace("\\\n", " ")
    return [shlex.split(found) for found in re.findall(r"(?:^|[|&;$] |bin/)tolka ([^\n|&;<>#]+)", script, re.MULTILINE)]


def needs_another_model(code):
    names = re.findall(r'"([\w-]+/[\w.-]+)"', code)
    return any(name != T5_SMALL and not Path(name).parent.exists() for name in names)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_python_examples_run(page, toy, toy_model, tmp_path, monkeypatch):
    """A page's examples share their names, and start with the corpus and the model of the first run."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(toy, "toy")
    shutil.copytree(toy_model, "toy-model")
    train = tolka.train
    monkeypatch.setitem(SCHEMES, "logarithmic", None)  # So that the walk-through's entry is removed again.

    def train_briefly(*arguments, settings=(), **options):
        return train(*arguments, **{**options, "minutes": None, "steps": 1}, settings=QUICK_MODEL | dict(settings))

    monkeypatch.setattr(tolka, "train", train_briefly)
    names = {}
    for code in blocks(page, "python"):
        compiled = compile(code, page, "exec")
        if not needs_another_model(code):
            exec(compiled, names)
    assert names, "no example on this page can be run"


def test_the_walk_throughs_scheme_acts_and_passes_the_contracts(monkeypatch):
    exec(blocks("variants.md", "python")[0], names := {})
    monkeypatch.setitem(SCHEMES, "logarithmic", names["logarithmic"])
    model, weights = random_model(positions="logarithmic")
    check_stepwise(model, weights)
    check_isolation(model, weights, training=True)
    with pytest.raises(tolka.TolkaError, match=r"linear cannot be combined with model\.positions=logarithmic"):
        random_model(positions="logarithmic", encoder={"attention": "linear"})


def test_the_code_that_the_variants_page_names_exists():
    source = {path.relative_to(ROOT / "src/tolka").as_posix(): path.read_text() for path in ROOT.glob("src/**/*.py")}
    text = PAGES["variants.md"].split("## Adding")[0]
    assert [
        each for each in re.findall(r"`([\w/]+\.py)`", text) if not any(path.endswith(each) for path in source)
    ] == []
    names = re.findall(r"`(?:[A-Z]\w+\.(\w+)|(\w+_attention)|(\w+)(?=` in\s`))`", text)
    code = "".join(source.values())
    assert len(names) > 10
    assert [name for name in map("".join, names) if not re.search(rf"(def|class) {name}\b", code)] == []


@pytest.mark.parametrize(("page", "arguments"), [(page, each) for page in PAGES for each in commands(page)])
def test_command_lines_parse(page, arguments):
    try:
        assert build_parser().parse_args(arguments).run
    except SystemExit as stop:  # As after --help.
        assert stop.code == 0


def test_the_example_config_is_valid():
    (config,) = blocks("train.md", "toml")
    assert resolve_settings("tiny", dict(flatten(tomllib.loads(config)))).train.clip_norm is None


@pytest.mark.parametrize(
    ("page", "names"),
    [
        (
            "train.md variants.md compress.md",
            [name for name, _ in setting_types(Settings) if not name.startswith(("decoding.", "finetune."))],
        ),
        ("finetune.md", [name for name, _ in setting_types(FinetuneConfig, "finetune.")]),
        ("translate.md", [name for name, _ in setting_types(DecodingConfig)]),
        ("translate.md", [field.name for field in dataclasses.fields(tolka.Translation)]),
        ("compress.md", [field.name for field in dataclasses.fields(tolka.CompressionResult)]),
        ("inspect.md", tolka.Report.__struct_fields__),
        ("evaluate.md", [field.name for field in dataclasses.fields(tolka.Evaluation)]),
    ],
)
def test_every_setting_and_field_has_a_row_in_a_table(page, names):
    first_cells = "".join(re.findall(r"^\|([^|]*)", "\n".join(map(PAGES.get, page.split())), re.MULTILINE))
    assert [name for name in names if f"`{name}`" not in first_cells] == []


@pytest.mark.parametrize("command", ["translate", "serve", "train", "evaluate", "score", "compress", "inspect"])
def test_every_option_is_documented(cli, command):
    text = "".join(PAGES.values())
    options = set(re.findall(r"--[a-z][a-z-]+", cli(command, "--help").out.split("\n\n")[0])) - {"--help"}
    assert [each for each in options if each not in text and f"`{each[2:].replace('-', '_')}`" not in text] == []
