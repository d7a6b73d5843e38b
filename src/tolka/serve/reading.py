"""A request's fields, from its query string and from a body of JSON, a form or multipart data."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from tolka.errors import TolkaError
from tolka.serve.queue import busy
from tolka.serve.settings import Limits

_MOST_FIELDS = 64
_BODY_SECONDS = 60
_DRAIN_SECONDS = 1
_ARRIVING_BYTES = 2**28  # Of all unfinished bodies together. They hold no place in the queue, and may lack a key.
_SMALL_BYTES = 2**16  # A body that is let in even then.
_NOT_UTF8 = "the request's fields are not UTF-8"


class Upload(NamedTuple):
    name: str
    content: bytes


class Reader:
    def __init__(self, limits: Limits) -> None:
        self._limits, self._arriving = limits, 0

    async def fields(self, request: Request, with_file: bool) -> dict[str, Any]:
        """A field that is null counts as left out, and so does an empty one other than the text."""
        kind, limits = request.headers.get("content-type", "").lower(), self._limits
        multipart = kind.startswith("multipart/")
        file_room = limits.max_file_bytes if with_file and multipart else 0
        large_request = f"past the limit of {limits.max_bytes:,} bytes a request"
        large_file = f"past the limit of {file_room:,} bytes a file"
        body = await self._body(request, limits.max_bytes + file_room, large_file if file_room else large_request)
        fields = _form(request.scope["query_string"])
        if multipart:
            fields |= await _multipart(request, body)
        elif body.startswith(b"{") or (body and "json" in kind):
            fields |= _json(body)
        else:
            fields |= _form(body)
        file_bytes = len(upload.content) if file_room and isinstance(upload := fields.get("file"), Upload) else 0
        if file_bytes > file_room:
            raise HTTPException(413, large_file)
        if len(body) - file_bytes > limits.max_bytes:  # A glossary in the file's room would take a gigabyte to load.
            raise HTTPException(413, large_request)
        return {name: value for name, value in fields.items() if value is not None and (value != "" or name == "q")}

    async def _body(self, request: Request, most_bytes: int, too_large: str) -> bytes:
        body, chunks, refusal = bytearray(), request.stream(), HTTPException(413, too_large)
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                if int(request.headers.get("content-length", 0)) <= most_bytes:
                    async for chunk in chunks:
                        body += chunk
                        self._arriving += len(chunk)
                        if len(body) > most_bytes:
                            break
                        if len(body) > _SMALL_BYTES and self._arriving > _ARRIVING_BYTES:
                            refusal = busy()
                            break
                    else:
                        return bytes(body)
        except TimeoutError:
            raise HTTPException(408, f"the request's body did not arrive within {_BODY_SECONDS} seconds") from None
        finally:
            self._arriving -= len(body)
            body.clear()
        # Many clients see a broken connection, and no reply, unless they could finish sending.
        with suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_SECONDS):
                async for _ in chunks:
                    pass
        raise refusal


def validated[Model: BaseModel](model: type[Model], fields: dict[str, Any]) -> Model:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        first = error.errors(include_url=False, include_input=False)[0]
        name, cause = first["loc"][0], first["msg"]
        if first["type"] == "missing":
            raise TolkaError(f"the field {name} is missing") from error
        if name == "glossary":
            cause = 'it must be a JSON object of terms, such as {"cart": "Warenkorb"}'
        raise TolkaError(f"bad field {name}: {cause[0].lower()}{cause[1:]}") from error


def _named(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    if sum(name == "q" for name, _ in fields) > 1:
        raise TolkaError("the field q is repeated; send several texts as a list, in JSON")
    return dict(fields)


def _form(content: bytes) -> dict[str, Any]:
    try:
        fields = parse_qsl(content.decode(), keep_blank_values=True, errors="strict", max_num_fields=_MOST_FIELDS)
    except UnicodeDecodeError as error:
        raise TolkaError(_NOT_UTF8) from error
    except ValueError as error:
        raise TolkaError(f"the request has more than {_MOST_FIELDS} fields") from error
    return _named(fields)


def _json(body: bytes) -> dict[str, Any]:
    try:
        fields = from_json(body.removeprefix(b"\xef\xbb\xbf"), cache_strings="keys")
    except ValueError as error:
        raise TolkaError(f"the body is not valid JSON: {error}") from error
    if not isinstance(fields, dict):
        raise TolkaError("the body must be a JSON object")
    return fields


async def _multipart(request: Request, body: bytes) -> dict[str, Any]:
    async def whole() -> AsyncGenerator[bytes, None]:
        yield body

    parser = MultiPartParser(request.headers, whole(), max_files=1, max_fields=_MOST_FIELDS, max_part_size=len(body))
    parser.spool_max_size = len(body)  # So that no upload reaches the disk.
    try:
        form = await parser.parse()
    except (MultiPartException, ValueError) as error:
        raise TolkaError(f"the body is not valid multipart data: {error}") from error
    try:
        return _named([(name, await _part(name, value)) for name, value in form.multi_items()])
    finally:
        await form.close()


async def _part(name: str, value: str | UploadFile) -> str | Upload:
    """Any field may come from a file, as with curl's `-F q=@notes.txt`."""
    if isinstance(value, str):
        return value
    content = await value.read()
    if name == "file":
        return Upload(value.filename or "", content)
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise TolkaError(_NOT_UTF8) from error
