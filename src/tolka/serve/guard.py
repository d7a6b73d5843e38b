"""What every request passes through: the checks against other sites' pages, the metrics, and the last resort."""

import hmac
import ipaddress
import logging
import time
import traceback
from collections.abc import Sequence

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tolka.serve.metrics import Metrics
from tolka.serve.settings import Access

logger = logging.getLogger(__name__)

_CLIENT_LEFT = 499


def error_reply(status: int, message: str, headers: dict[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"error": message.encode(errors="replace").decode()}, status, headers)


def check_key(keys: Sequence[str], field: object, headers: Headers) -> None:
    if not keys:
        return
    scheme, _, token = headers.get("authorization", "").partition(" ")
    if not (key := field or (token.strip() if scheme.lower() == "bearer" else "")):
        raise HTTPException(400, "this server needs an API key, in the field api_key")
    if not any(hmac.compare_digest(str(key).encode(errors="replace"), each.encode()) for each in keys):
        raise HTTPException(403, "invalid API key")


class Guard:
    def __init__(self, app: ASGIApp, access: Access, metrics: Metrics) -> None:
        self._app, self._access, self._metrics = app, access, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started, status = time.perf_counter(), _CLIENT_LEFT

        async def send_and_note(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-content-type-options", b"nosniff")]
            await send(message)

        refusal = self._refusal(Headers(scope=scope))
        try:
            await (error_reply(403, refusal) if refusal else self._app)(scope, receive, send_and_note)
        except ClientDisconnect:
            pass
        except Exception as error:
            # Without its message, which may quote the user's text.
            logger.error(
                "%s in a request:\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__))
            )
            if status == _CLIENT_LEFT:
                await error_reply(500, "the server failed; see its log")(scope, receive, send_and_note)
        self._metrics.observe(getattr(scope.get("route"), "path", "other"), status, time.perf_counter() - started)

    def _refusal(self, headers: Headers) -> str | None:
        host, origin, access = headers.get("host", "").lower(), headers.get("origin"), self._access
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        if _is_domain(name) and name not in access.hosts and "*" not in access.hosts:
            return "the server does not answer to this name; start it with --allow-host"
        # A browser sends a form anywhere without asking first, so CORS alone would only hide the reply.
        if origin is None or origin in access.origins or "*" in access.origins:
            return None
        if origin.partition("://")[2] == host or headers.get("sec-fetch-site") == "same-origin":
            return None
        return "this site's pages may not use the server; start it with --allow-origin"


def _is_domain(name: str) -> bool:
    """Whether a stranger could own the name, and point it at this machine to pass for the server's own page."""
    if "." not in name or name.endswith(".localhost"):
        return False
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return True
    return False
