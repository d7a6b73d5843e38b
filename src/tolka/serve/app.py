"""The routes."""

from collections.abc import Awaitable, Callable
from functools import partial
from importlib.resources import files

from fastapi import FastAPI, Request
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import JSONResponse, Response
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

import tolka
from tolka.errors import TolkaError
from tolka.serve import schemas
from tolka.serve.downloads import Downloads
from tolka.serve.guard import Guard, check_key, error_reply
from tolka.serve.metrics import Metrics
from tolka.serve.models import Models
from tolka.serve.queue import Queue
from tolka.serve.reading import Reader, Upload, validated
from tolka.serve.schemas import operation
from tolka.serve.service import EXTENSIONS, Service
from tolka.serve.settings import Access, Limits

_PAGE = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
    "/icon.svg": ("icon.svg", "image/svg+xml"),
}
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-cache",
}


def create_app(models: Models, access: Access, limits: Limits) -> FastAPI:
    metrics, service, languages = Metrics(), Service(models, limits), models.languages()
    reader, queue, downloads = Reader(limits), Queue(limits.max_queue, models.threads), Downloads(limits.file_seconds)
    metrics.accepted.set_function(lambda: queue.accepted)
    app = _empty_app(access, metrics)

    async def read[Kind: schemas.Fields](request: Request, kind: type[Kind]) -> Kind:
        fields = await reader.fields(request, with_file=kind is schemas.FileFields)
        check_key(access.keys, fields.get("api_key"), request.headers)
        return validated(kind, fields)

    @app.post("/translate", **operation(schemas.TranslateFields, schemas.Translated))
    async def translate(request: Request) -> Response:
        """Translate a text, or a list of them. Fields may also come in the query string."""
        fields = await read(request, schemas.TranslateFields)
        size = len(fields.q) if isinstance(fields.q, str) else sum(map(len, fields.q))
        reply = await queue.run(request, size, partial(service.translate, fields))
        metrics.characters.inc(size)
        return JSONResponse(reply)

    @app.post("/translate_file", **operation(schemas.FileFields, schemas.TranslatedFile))
    async def translate_file(request: Request) -> Response:
        """Translate plain text, HTML, Markdown, a gettext catalogue or subtitles, by the file's extension."""
        fields = await read(request, schemas.FileFields)
        if not isinstance(upload := fields.file, Upload):
            raise TolkaError("the field file must be an uploaded file, in multipart data")
        downloads.require_room()
        result, warnings = await queue.run(
            request, len(upload.content), partial(service.translate_file, upload, fields)
        )
        metrics.characters.inc(len(upload.content))
        url = str(request.url_for("download_file", token=downloads.add(*result)))
        return JSONResponse({"translatedFileUrl": url} | ({"warnings": warnings} if fields.warnings else {}))

    @app.get("/download_file/{token}", response_class=Response)
    async def download_file(token: str) -> Response:
        """A translated file, until it expires."""
        return downloads.reply(token)

    @app.post("/detect", **operation(schemas.DetectFields, list[schemas.Detected]))
    async def detect(request: Request) -> Response:
        """The language of a text."""
        fields = await read(request, schemas.DetectFields)
        return JSONResponse(await queue.run(request, 0, lambda _: service.detect(fields.q)))

    @app.get("/languages", response_model=list[schemas.Language])
    async def list_languages() -> Response:
        """Each language, and those into which it can be translated."""
        return JSONResponse(languages)

    @app.get("/frontend/settings")
    async def settings() -> dict[str, object]:
        """What a user interface needs to know."""
        return {
            "keyRequired": bool(access.keys),
            "supportedFilesFormat": EXTENSIONS,
            "maxAlternatives": limits.max_alternatives,
            "maxFileBytes": limits.max_file_bytes,
        }

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/metrics", response_class=Response)
    async def prometheus_metrics(request: Request) -> Response:
        """If the server has keys, one must come as a bearer token or as `api_key`."""
        check_key(access.keys, request.query_params.get("api_key"), request.headers)
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    for path, (name, kind) in _PAGE.items():
        app.get(path, include_in_schema=False)(_page_file(name, kind))
    return app


def _empty_app(access: Access, metrics: Metrics) -> FastAPI:
    app: FastAPI = FastAPIOffline(
        title="tolka",
        version=tolka.__version__,
        summary="Machine translation, with LibreTranslate's protocol",
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
        telemetry={"tracing": False, "metrics": False, "logs": False},  # Traces would hold query strings.
    )
    if access.origins:
        app.add_middleware(CORSMiddleware, allow_origins=access.origins, allow_methods=["*"], allow_headers=["*"])
    app.add_middleware(Guard, access=access, metrics=metrics)

    @app.exception_handler(TolkaError)
    async def bad_request(_: Request, error: TolkaError) -> Response:
        return error_reply(400, str(error))

    @app.exception_handler(HTTPException)
    async def refused(_: Request, error: HTTPException) -> Response:
        return error_reply(error.status_code, error.detail, dict(error.headers or {}))

    return app


def _page_file(name: str, kind: str) -> Callable[[], Awaitable[Response]]:
    content = (files(__package__) / "page" / name).read_bytes()

    async def reply() -> Response:
        return Response(content, headers=_PAGE_HEADERS, media_type=kind)

    return reply
