"""Real servers on loopback."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import requests
import uvicorn

from tolka.serve.app import create_app
from tolka.serve.settings import KEYS_VARIABLE, Access, Limits

TINY = Path(__file__).parent / "fixtures/format-1"
PATIENCE = 600  # Seconds. Any wait may include compiling kernels on a busy machine.


def tiny_model(folder, sources, targets):
    """One that claims these languages."""
    shutil.copytree(TINY, folder)
    config = json.loads((folder / "config.json").read_text())
    route = {"sources": [{"code": each} for each in sources], "targets": [{"code": each} for each in targets]}
    (folder / "config.json").write_text(json.dumps(config | {"routes": [route] if sources else []}))
    return folder


class Client:
    def __init__(self, port):
        self.port, self.url = port, f"http://127.0.0.1:{port}/"

    def get(self, path, **options):
        return requests.get(self.url + path, timeout=PATIENCE, **options)

    def post(self, path, **options):
        return requests.post(self.url + path, timeout=PATIENCE, **options)

    def translate(self, q="Good morning.", headers=None, **fields):
        return self.post("translate", json={"q": q, "source": "en", "target": "de", **fields}, headers=headers)

    def upload(self, name, content, **fields):
        fields = {"source": "en", "target": "de", **fields}
        return self.post("translate_file", files={"file": (name, content)}, data=fields)

    def send(self, content):
        connection = socket.create_connection(("127.0.0.1", self.port), PATIENCE)
        connection.sendall(content)
        return connection

    def metric(self, name):
        found = re.search(rf"^{re.escape(name)} (\S+)", self.get("metrics").text, re.MULTILINE)
        return float(found[1]) if found else 0


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@contextmanager
def in_thread(models, access=None, **limits):
    app = create_app(models, access or Access(), Limits(**limits))
    server = uvicorn.Server(uvicorn.Config(app, http="h11", lifespan="off", access_log=False, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        try:
            yield Client(listener.getsockname()[1])
        finally:
            server.should_exit = True
            thread.join(PATIENCE)


@contextmanager
def in_process(*arguments, keys=""):
    """The command, where PyTorch cannot be imported."""
    script = "import sys; sys.modules['torch'] = None; from tolka.cli import main; sys.exit(main())"
    command = [sys.executable, "-c", script, "serve", "--port", "0", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, env=os.environ | {KEYS_VARIABLE: keys}, **pipes) as process:
        try:
            lines = ""
            while not (found := re.search(r"serving at http://127\.0\.0\.1:(\d+)", lines)):
                lines += (line := process.stdout.readline())
                assert line, lines
            yield process, Client(int(found[1]))
        finally:
            process.kill()
