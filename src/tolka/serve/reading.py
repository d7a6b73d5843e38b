"""A request's fields, from its query string and from a body of JSON, a form or multipart data."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar
from urllib.parse import parse_qsl

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from tolka.errors import TolkaError

_MOST_FIELDS = 64
_BODY_SECONDS = 60
_DRAIN_SECONDS = 1

_Model = TypeVar("_Model", bound=BaseModel)


class Upload(NamedTuple):
    name: str
    content: bytes


async def read_fields(request: Request, most_bytes: int, refusal: str) -> dict[str, Any]:
    """A field that is null counts as left out, and so does an empty one other than the text."""
    if (body := await _read_body(request, most_bytes)) is None:
        raise HTTPException(413, refusal)
    fields, kind = _form(request.scope["query_string"]), request.headers.get("content-type", "").lower()
    if kind.startswith("multipart/"):
        fields |= await _multipart(request, body)
    elif body.startswith(b"{") or (body and "json" in kind):
        fields |= _json(body)
    else:
        fields |= _form(body)
    return {name: value for name, value in fields.items() if value is not None and (value != "" or name == "q")}


def validated(model: type[_Model], fields: dict[str, Any]) -> _Model:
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


async def _read_body(request: Request, most_bytes: int) -> bytes | None:
    """None if it is too large."""
    body, chunks = bytearray(), request.stream()
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            if int(request.headers.get("content-length", 0)) <= most_bytes:
                async for chunk in chunks:
                    body += chunk
                    if len(body) > most_bytes:
                        break
                else:
                    return bytes(body)
    except TimeoutError:
        raise HTTPException(408, f"the request's body did not arrive within {_BODY_SECONDS} seconds") from None
    # Many clients see a broken connection, and no reply, unless they could finish sending.
    with suppress(TimeoutError):
        async with asyncio.timeout(_DRAIN_SECONDS):
            async for _ in chunks:
                pass
    return None


def _form(content: bytes) -> dict[str, Any]:
    try:
        return dict(parse_qsl(content.decode(), keep_blank_values=True, errors="strict", max_num_fields=_MOST_FIELDS))
    except UnicodeDecodeError as error:
        raise TolkaError("the request's fields are not UTF-8") from error
    except ValueError as error:
        raise TolkaError(f"the request has more than {_MOST_FIELDS} fields") from error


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
        return {
            name: value if isinstance(value, str) else Upload(value.filename or "", await value.read())
            for name, value in form.items()
        }
    finally:
        await form.close()
