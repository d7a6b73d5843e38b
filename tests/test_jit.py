"""Compiled code on disk: it is used again, unless it is out of date or damaged."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tolka

MODULES = {
    "constants": "STEP = 1",
    "inner": """
from tolka.jit import kernel
from tolka.probe.constants import STEP

@kernel
def step(x):
    return x + STEP
""",
    "outer": """
from tolka.jit import entry_point
from tolka.probe import (
    inner,
)

@entry_point
def call(x):
    return inner.step(x)
""",
}
REPORT = """
from tolka.probe.outer import call
print(call(1), call(0.5), "cached" if len(call.stats.cache_hits) == 2 else "compiled")
"""


@pytest.fixture
def probe(tmp_path):
    """A package within a copy of tolka."""
    folder = shutil.copytree(Path(tolka.__file__).parent, tmp_path / "tolka", ignore=lambda *_: ["__pycache__"])
    (folder / "probe").mkdir()
    for name, source in MODULES.items():
        (folder / "probe" / f"{name}.py").write_text(source)
    return folder / "probe"


def run(probe, first="", **environment):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(probe / "cache"), **environment}
    command = [sys.executable, "-c", first + REPORT]
    result = subprocess.run(command, cwd=probe.parents[1], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def test_an_upgrade_of_an_imported_module_is_compiled_even_on_a_full_disk(probe):
    assert [run(probe), run(probe)] == ["2 1.5 compiled", "2 1.5 cached"]
    (probe / "constants.py").write_text("STEP = 10")
    full_disk = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2048, 2048))"
    assert run(probe, full_disk, PYTHONDONTWRITEBYTECODE="1") == "11 10.5 compiled"
    assert [run(probe), run(probe)] == ["11 10.5 compiled", "11 10.5 cached"]


def test_damaged_code_is_compiled_again(probe):
    run(probe)
    for path in probe.glob("cache/*/*"):
        os.truncate(path, path.stat().st_size // 2)
    assert [run(probe), run(probe)] == ["2 1.5 compiled", "2 1.5 cached"]


def test_processors_that_share_a_folder_keep_their_own_code(probe):
    assert [run(probe), run(probe, NUMBA_CPU_NAME="generic")] == ["2 1.5 compiled"] * 2
    assert run(probe) == "2 1.5 cached"
