"""Translated files, kept in memory under unguessable names until they expire."""

import asyncio
import secrets
from urllib.parse import quote

from starlette.exceptions import HTTPException
from starlette.responses import Response

_MOST_BYTES = 2**28
_ENTRY_BYTES = 4096  # What an empty file counts as.


class Downloads:
    def __init__(self, seconds: int) -> None:
        self._seconds, self._bytes = seconds, 0
        self._files: dict[str, tuple[str, bytes]] = {}

    def require_room(self) -> None:
        if self._bytes >= _MOST_BYTES:
            raise HTTPException(429, "the server holds too many files; try again later", {"Retry-After": "60"})

    def add(self, name: str, content: bytes) -> str:
        token = secrets.token_urlsafe(24)
        self._files[token] = name, content
        self._bytes += len(content) + _ENTRY_BYTES
        asyncio.get_running_loop().call_later(self._seconds, self._expire, token)
        return token

    def reply(self, token: str) -> Response:
        if token not in self._files:
            raise HTTPException(404, "there is no such file, or it has expired")
        name, content = self._files[token]
        # Never as a page: the scripts of an uploaded one would run as the server's own.
        headers = {
            "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}",
            "Content-Security-Policy": "sandbox",
            "Cache-Control": "no-store",
        }
        return Response(content, headers=headers, media_type="application/octet-stream")

    def _expire(self, token: str) -> None:
        self._bytes -= len(self._files.pop(token)[1]) + _ENTRY_BYTES
