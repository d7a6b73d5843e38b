"""Model folders, the hub, and `tolka info`."""

import json
import os
import shutil
import subprocess
import sys
import threading
from dataclasses import replace
from hashlib import sha1
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from checkpoints import FORMAT_1, checkpoint, edit_json
from conftest import T5_SMALL

import tolka
from tolka.store.folder import write_folder
from tolka.store.load import load_model

COMMIT = "a" * 40
RECORDED = json.loads(FORMAT_1.with_suffix(".json").read_text())


@pytest.mark.parametrize("backend", ["cpu", "torch"])
def test_a_folder_of_format_1_gives_its_recorded_results(backend):
    translator = tolka.Translator(FORMAT_1, precision="float32", backend=backend, threads=1)
    sources, translations, scores = zip(*RECORDED, strict=True)
    assert translator.score(sources, translations) == pytest.approx(scores, abs=1e-4)
    assert tuple(result.text for result in translator.translate(sources, raw=True)) == translations


@pytest.mark.parametrize(("name", "score"), [("format-2-ids", -4.956892), ("format-2-json", -0.271472)])
def test_a_folder_of_format_2_gives_its_recorded_score(name, score):
    translator = tolka.Translator(FORMAT_1.with_name(name), precision="float32", threads=1)
    assert translator.score(["The dog sees a cat."], ["Der Hund sieht eine Katze."]) == pytest.approx([score], abs=1e-4)


def test_saving_keeps_the_model(tmp_path):
    original = load_model(FORMAT_1)
    write_folder(tmp_path, original)
    assert load_model(tmp_path).manifest == original.manifest
    assert (tmp_path / "model.safetensors").read_bytes() == (FORMAT_1 / "model.safetensors").read_bytes()


def test_weights_that_lie_by_columns_are_saved_as_they_are(tmp_path):
    model = load_model(FORMAT_1)
    weights = {name: np.asfortranarray(model.weights[name]) for name in model.weights}
    write_folder(tmp_path, replace(model, weights=weights))
    np.testing.assert_equal(dict(load_model(tmp_path).weights), weights)


def test_a_newer_format_is_refused_before_its_settings_are_read(tmp_path):
    folder = shutil.copytree(FORMAT_1, tmp_path / "model")
    edit_json(folder / "config.json", tolka_format=99, experts=8)
    with pytest.raises(tolka.TolkaError, match=r"in format 99.*upgrade tolka"):
        load_model(folder)


def rows_of(outcome):
    assert outcome.status == 0
    return dict(line.split(maxsplit=1) for line in outcome.out.splitlines())


def test_info(cli):
    rows = rows_of(cli("info", T5_SMALL))
    assert (rows["family"], rows["languages"], rows["precision"]) == ("t5", "en to de, fr, ro", "float32")
    assert rows["shape"] == "6+6 layers, width 512, feed-forward 2048, 8 heads, 32,128 pieces"
    assert rows["size"] == "60,506,624 parameters, 242.0 MB"
    assert rows["engine"].startswith("cpu, int8")


def test_info_shows_both_sides_where_they_differ(cli, tmp_path_factory):
    rows = rows_of(cli("info", checkpoint("marian untied", tmp_path_factory)))
    assert rows["shape"] == "2+3 layers, width 32, feed-forward 48+40, 4 heads, 11+17 pieces"


def test_info_as_json(cli):
    facts = json.loads(cli("info", FORMAT_1, "--json").out)
    assert (facts["family"], facts["sources"], facts["targets"]) == ("tolka", ["en"], ["de"])
    assert facts["parameters"] == sum(tensor.size for tensor in load_model(FORMAT_1).weights.values())
    assert facts["stored_bytes"] == (FORMAT_1 / "model.safetensors").stat().st_size


class RefusingHub(BaseHTTPRequestHandler):
    """Has a gated model and a repository of other things, and drops the connection for `team/model`.

    It supplies `team/whole`, but for the `withheld` file.
    """

    withheld = None

    def do_GET(self):
        if "team/whole" in self.path:
            return self.supply(self.path.partition("?")[0])
        if "team/locked" in self.path:
            return self.answer(401, "", headers={"X-Error-Message": "Invalid credentials in Authorization header"})
        files = {"gated": ["config.json"], "other": ["README.md"]}.get(self.path.partition("team/")[2].split("/")[0])
        if "team/model" in self.path:
            return None
        if files is None:
            return self.answer(404, "RepoNotFound")
        return self.describe(files) if self.path.startswith("/api/") else self.answer(403, "GatedRepo")

    do_HEAD = do_GET

    def supply(self, path):
        files = {each.name: each.read_bytes() for each in FORMAT_1.iterdir()} | {"generation_config.json": b"{}"}
        if "/tree/" in path:
            tree = [{"type": "file", "path": name, "size": len(files[name]), "oid": COMMIT} for name in files]
            return self.answer(200, "", json.dumps(tree).encode())
        if path.startswith("/api/"):
            return self.describe(files)
        if (name := path.rpartition("/")[2]) == self.withheld and self.command == "GET":
            return self.answer(400, "")
        return self.answer(200, "", files[name], {"X-Repo-Commit": COMMIT, "ETag": sha1(files[name]).hexdigest()})

    def describe(self, files):
        model = {"id": "team/any", "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
        self.answer(200, "", json.dumps(model).encode())

    def answer(self, status, error, body=b"", headers=None):
        self.send_response(status)
        for name, value in {"X-Error-Code": error, "Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), RefusingHub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def hub_info(hub, tmp_path):
    """`tolka info` in a new process, because the hub's client reads its settings once."""

    def run(name, offline):
        settings = {"HF_ENDPOINT": hub, "HF_HOME": tmp_path, "HF_HUB_CACHE": tmp_path, "HF_HUB_OFFLINE": int(offline)}
        environment = {**os.environ, **{key: str(value) for key, value in settings.items()}, "HF_TOKEN": ""}
        environment["HF_HUB_ETAG_TIMEOUT"] = str(2**31)
        command = [sys.executable, "-m", "tolka", "info", name]
        return subprocess.run(command, capture_output=True, text=True, env=environment)

    return run


def cache_as_another_program(cache, files):
    """The cache also lists a file that was not fetched, as it does after most downloads."""
    repository, commit = cache / "models--team--model", COMMIT
    for folder in ("refs", "trees", f"snapshots/{commit}"):
        (repository / folder).mkdir(parents=True)
    (repository / "refs" / "main").write_text(commit)
    tree = {"format_version": 1, "files": {"README.md": {"size": 1, "blob_id": commit}}}
    (repository / "trees" / f"{commit}.json").write_text(json.dumps(tree))
    for path in files:
        shutil.copy(path, repository / "snapshots" / commit)


@pytest.mark.parametrize(
    ("name", "offline", "cause"),
    [
        ("team/absent", False, "the hub has no model of that name"),
        ("team/gated", False, "the model is gated"),
        ("team/locked", False, "check HF_TOKEN"),
        ("team/other", False, "has no config.json"),
        ("team/model", False, "the download from the hub failed"),
        ("team/model", True, "HF_HUB_OFFLINE forbids a download"),
    ],
)
def test_a_model_that_the_hub_does_not_supply_is_one_clear_line(hub_info, tmp_path, name, offline, cause):
    cache_as_another_program(tmp_path, [FORMAT_1 / "config.json", FORMAT_1 / "model.safetensors"])  # Cut short.
    result = hub_info(name, offline)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1), result.stderr
    assert name in result.stderr
    assert cause in result.stderr


def test_a_download_that_broke_off_is_not_used_until_it_is_whole(hub_info, monkeypatch):
    """The model would load without its generation settings, and translate differently."""
    monkeypatch.setattr(RefusingHub, "withheld", "generation_config.json")
    assert "the download from the hub failed" in hub_info("team/whole", offline=False).stderr
    assert "HF_HUB_OFFLINE forbids" in hub_info("team/whole", offline=True).stderr
    monkeypatch.undo()
    assert "en to de" in hub_info("team/whole", offline=False).stdout
    assert "en to de" in hub_info("team/whole", offline=True).stdout


def test_a_download_outlasts_another_programs_look_at_a_newer_revision(hub_info, tmp_path):
    hub_info("team/whole", offline=False)
    repository, newer = tmp_path / "models--team--whole", "b" * 40
    (repository / "refs" / "main").write_text(newer)
    (repository / "snapshots" / newer).mkdir()
    shutil.copy(FORMAT_1 / "config.json", repository / "snapshots" / newer)
    assert "en to de" in hub_info("team/whole", offline=True).stdout


@pytest.mark.parametrize("offline", [True, False])
def test_another_programs_download_is_used_when_the_hub_is_out_of_reach(hub_info, tmp_path, offline):
    cache_as_another_program(tmp_path, FORMAT_1.iterdir())
    result = hub_info("team/model", offline)
    assert (result.returncode, result.stderr) == (0, "")
    assert "en to de" in result.stdout
