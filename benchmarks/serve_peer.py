"""The baseline server, which calls CTranslate2 once for each request.

serve_peer.py FOLDER PREFIX WORKERS THREADS OPTIONS
"""

import json
import socket
import sys
from pathlib import Path

import uvicorn
from fastapi import FastAPI
from peer import Peer

folder, prefix, workers, threads, options = sys.argv[1:]
peer, app = Peer(Path(folder), prefix, int(workers), int(threads)), FastAPI()


@app.post("/translate")
def translate(fields: dict[str, str]) -> dict[str, str]:
    return {"translatedText": peer.translate([fields["q"]], **json.loads(options))[0]}


listener = socket.create_server(("127.0.0.1", 0))
listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
print(f"serving at http://127.0.0.1:{listener.getsockname()[1]}", file=sys.stderr, flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="error", access_log=False)).run([listener])
