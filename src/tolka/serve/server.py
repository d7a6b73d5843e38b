"""Running the server until a signal ends it."""

import gc
import ipaddress
import logging
import signal
import socket
import sys
from collections.abc import Sequence
from dataclasses import replace
from types import FrameType
from typing import Any

import uvicorn

from tolka.errors import TolkaError, require_count
from tolka.files import PathLike
from tolka.hardware import set_allocator
from tolka.serve.app import create_app
from tolka.serve.models import Models
from tolka.serve.settings import KEYS_VARIABLE, Access, Limits

logger = logging.getLogger(__name__)

_HEAD_BYTES = 2**16  # The request line and headers. Some clients put the text in the query string.
# Workers need the interpreter several times a step, and would wait 5 ms each time while a document is parsed.
_SWITCH_SECONDS = 0.0005
_UNREAD_MILLISECONDS = 60_000


class _Server(uvicorn.Server):
    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """A further Ctrl-C ends the process. uvicorn's own forced exit logs a traceback for each request."""
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        self.should_exit = True


def serve(
    models: Sequence[PathLike],
    host: str = "127.0.0.1",
    port: int = 5000,
    *,
    access: Access | None = None,
    limits: Limits | None = None,
    require_key: bool = True,
    **options: Any,
) -> None:
    """Serve until SIGTERM or Ctrl-C, then finish the accepted requests. Call it on the main thread.

    Args:
        require_key: whether an address other than loopback is refused without API keys.
        options: `source` and `target`, and those of `Translator`.
    """
    access = access or Access()
    family, address = _resolve(host, port)
    if not ipaddress.ip_address(address[0]).is_loopback:
        if access.keys:
            access = replace(access, hosts=access.hosts or ("*",))  # A page that passes for ours still lacks a key.
        elif require_key:
            raise TolkaError(
                f"other machines could use a server on {host}: give API keys in {KEYS_VARIABLE} or with "
                "--api-key-file, or pass --no-api-key"
            )
    with _listen(family, address) as listener:
        # glibc would give threads heaps of their own, and each would keep the caches of the largest batch that it ran.
        set_allocator(mapped_from=2**20, kept=2**24, arenas=1)
        app = create_app(Models(models, **options), access, limits or Limits())
        # No access log, as query strings hold texts and keys. Unlike httptools, h11 bounds the size of headers.
        config = uvicorn.Config(
            app,
            http="h11",
            ws="none",
            lifespan="off",
            h11_max_incomplete_event_size=_HEAD_BYTES,
            access_log=False,
            log_level="error",
            server_header=False,
        )
        server = _Server(config)
        logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # It quotes malformed bodies.
        sys.setswitchinterval(_SWITCH_SECONDS)
        gc.freeze()  # Or each full collection would walk through all that is loaded, and stall every request.
        # A signal may follow the message at once, before uvicorn handles any.
        previous = {each: signal.signal(each, server.handle_exit) for each in (signal.SIGINT, signal.SIGTERM)}
        name = f"[{address[0]}]" if family == socket.AF_INET6 else address[0]
        logger.info("serving at http://%s:%d", name, listener.getsockname()[1])
        try:
            server.run([listener])
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)


def _resolve(host: str, port: int) -> tuple[socket.AddressFamily, Any]:
    require_count("--port", port, 0, 65535)
    try:
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))  # IPv4 first.
    except (OSError, UnicodeError) as error:
        raise TolkaError(f"cannot listen on {host!r}: it is not a known name or address") from error
    return family, address


def _listen(family: socket.AddressFamily, address: Any) -> socket.socket:
    try:
        listener = socket.create_server(address, family=family)
    except OSError as error:
        raise TolkaError(f"cannot listen on port {address[1]} of {address[0]}: {error.strerror}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or a reply's body waits 40 ms behind its head.
    if sys.platform == "linux":  # A client that never reads its reply would hold memory, and hold up SIGTERM, forever.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _UNREAD_MILLISECONDS)
    return listener
