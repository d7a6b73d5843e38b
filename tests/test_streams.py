"""`tolka translate` as a process whose streams a shell has redirected."""

import subprocess
import sys
import time


def command(model, *arguments):
    return [sys.executable, "-m", "tolka", "translate", "-m", model, *arguments]


def test_output_that_is_standard_output_keeps_what_was_there(toy_model, tmp_path):
    (log := tmp_path / "log").write_text("earlier\n")
    with log.open("a") as stream:
        subprocess.run(command(toy_model, "-o", log, "31"), stdout=stream, check=True)
    assert log.read_text() == "earlier\n31\n"


def test_output_that_is_standard_input_is_refused(toy_model, tmp_path):
    (source := tmp_path / "source").write_text("The dog sees a cat.\n")
    with source.open() as stream:
        result = subprocess.run(command(toy_model, "-o", source), stdin=stream, capture_output=True, text=True)
    assert result.returncode == 1 and "is the input file" in result.stderr
    assert source.read_text() == "The dog sees a cat.\n"


def test_termination_leaves_no_partial_file(toy_model, tmp_path):
    with subprocess.Popen(command(toy_model, "-o", tmp_path / "out"), stdin=subprocess.PIPE) as process:
        while process.poll() is None and not any(tmp_path.iterdir()):
            time.sleep(0.05)
        time.sleep(0.2)
        process.terminate()
        assert process.wait() == 130
    assert not any(tmp_path.iterdir())


def test_termination_inside_generated_code_gives_the_same_status(tmp_path):
    (tmp_path / "terminated.py").write_text(
        "import signal, sys, tolka.cli\n"
        "tolka.cli.info.run = lambda _: exec('signal.raise_signal(signal.SIGTERM)')\n"
        "sys.exit(tolka.cli.main(['info', 'model']))\n"
    )
    assert subprocess.run([sys.executable, "-m", "terminated"], cwd=tmp_path).returncode == 130
