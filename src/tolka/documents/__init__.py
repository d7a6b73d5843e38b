"""Translating documents. Each format is a module, which is imported on first use: see `contract`."""

import io
from collections.abc import Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tolka.documents.contract import MAX_BYTES
from tolka.errors import TolkaError, require_choice
from tolka.files import PathLike, atomic_write, require_other_file
from tolka.text.lines import decode, naming, open_input, read_chunks

if TYPE_CHECKING:
    from tolka.text.spans import Annotated
    from tolka.translation.results import Translation
    from tolka.translation.translator import Translator

# Each format's module and extensions.
FORMATS = {
    "text": ("plain", [".txt"]),
    "html": ("html", [".html", ".htm", ".xhtml"]),
    "markdown": ("markdown", [".md", ".markdown"]),
    "po": ("po", [".po", ".pot"]),
    "srt": ("srt", [".srt"]),
    "vtt": ("vtt", [".vtt"]),
}
_BOM = "\ufeff"


class Document(NamedTuple):
    text: str
    warnings: list[str]  # Each starts with its place, such as `line 12: `.


def translate_document(
    translator: "Translator",
    input: PathLike,
    output: PathLike,
    source: str | None = None,
    target: str | None = None,
    *,
    format: str | None = None,
    **options: Any,
) -> list[str]:
    """Translate a file, and return the warnings. `output` is replaced only once all of it is translated.

    Args:
        format: one of `FORMATS`. By default the input's extension chooses, then the output's; else plain text.
        options: those of `Translator.translate`, such as `glossary` or `beam`.
    """
    input, output, warnings = Path(input), Path(output), []
    format = choose_format(format, input, output) or "text"
    with open_input(input) as stream:
        require_other_file(output, stream)
        with atomic_write(output) as written:
            for part in translate_stream(translator, stream, str(input), format, source, target, **options):
                written.write(part.text.encode())
                warnings += part.warnings
    return warnings


def translate_text(
    translator: "Translator",
    text: str,
    format: str,
    source: str | None = None,
    target: str | None = None,
    **options: Any,
) -> Document:
    """Translate a document that is in memory."""
    if not isinstance(text, str):
        raise TolkaError(f"the document is {type(text).__name__}, not a string")
    stream, name = io.BytesIO(text.encode(errors="surrogatepass")), "the document"
    job = _Job(translator, format, source, target, options)
    return job.run(decode(_read_whole(stream, name), name), name)


def translate_stream(
    translator: "Translator",
    stream: io.BufferedIOBase,
    name: str,
    format: str,
    source: str | None = None,
    target: str | None = None,
    **options: Any,
) -> Iterator[Document]:
    """The translation in parts: plain text as its lines arrive, and any other format at once."""
    job = _Job(translator, format, source, target, options)
    if format == "text":
        yield from (job.run(chunk, name) for chunk in read_chunks(stream, name))
        return
    content = _read_whole(stream, name)
    encoding = job.module.encoding_of(content) if hasattr(job.module, "encoding_of") else "UTF-8"
    text = decode(content, name, encoding=encoding)
    del content
    yield job.run(text, name)


def choose_format(format: str | None, input: Path | None, output: Path | None) -> str | None:
    """The format that is named, or else that of the input's extension, or else the output's."""
    if format is not None:
        return _known(format)
    read, written = map(_format_of, (input, output))
    if read != written and not {read, written} & {None, "text"}:
        raise TolkaError(f"{input} is {read} but {output} would be {written}; a translation keeps its format")
    return read or (written if written != "text" else None)


def check_options(format: str, options: dict[str, Any]) -> None:
    refused = {"align": options.get("align"), "n_best": options.get("n_best") not in (None, 1)}
    if format != "text":
        refused |= {"raw": options.get("raw"), "prefix": options.get("prefix")}
    for name, given in refused.items():
        if given:
            raise TolkaError(f"--{name.replace('_', '-')} ({name}=) is for lines of text, not for {format} documents")


def prepare_options(translator: "Translator", options: dict[str, Any]) -> dict[str, Any]:
    """For many calls: a bad option fails before any input is awaited, and the glossary is read once."""
    if options.get("glossary") is not None and not options.get("raw"):
        from tolka.translation.glossary import load_glossary

        codes = translator.languages(options["source"], options["target"])
        options = options | {"glossary": load_glossary(options["glossary"], *(each for each in codes if each != "und"))}
    translator.translate([], **options)
    return options


def _known(format: str) -> str:
    """`markdown` for `Markdown` or `md`."""
    name = _format_of(Path(f"name.{format}")) or str(format).lower()
    require_choice("format", name, FORMATS)
    return name


def _format_of(path: Path | None) -> str | None:
    return next((name for name, (_, endings) in FORMATS.items() if path and path.suffix.lower() in endings), None)


def _read_whole(stream: io.BufferedIOBase, name: str) -> bytes:
    content = stream.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise TolkaError(f"{name} is larger than the limit of {MAX_BYTES >> 20} MiB a document; divide it")
    return content


class _Job:
    """One document's `Translate`."""

    def __init__(
        self, translator: "Translator", format: str, source: str | None, target: str | None, options: dict[str, Any]
    ) -> None:
        format = _known(format)
        check_options(format, options)
        self.module = import_module(f"{__name__}.{FORMATS[format][0]}")
        self._translator = translator
        self._options = prepare_options(translator, {**options, "source": source, "target": target})
        self._options.pop("align", None)
        codes = ("und", "und") if options.get("raw") else translator.languages(source, target)
        self.source, self.target = source or codes[0], target or codes[1]  # The caller's may name a region.
        self._lines_before = 0
        self._warnings: list[tuple[int, str]] = []

    def __call__(
        self, texts: "Sequence[str | Annotated]", lines: Sequence[int], align: bool = False
    ) -> "list[Translation]":
        results = self._translator.translate(texts, align=align, **self._options)
        for line, result in zip(lines, results, strict=True):
            for warning in result.warnings:
                self.warn(line, warning)
        return results

    def warn(self, line: int | None, message: str) -> None:
        self._warnings.append((line or 0, f"line {self._lines_before + line}: {message}" if line else message))

    def run(self, text: str, name: str) -> Document:
        """Translate the document, or its next lines."""
        mark = _BOM if text.startswith(_BOM) else ""
        with naming(name):
            translated = mark + self.module.translate(text.removeprefix(_BOM), self)
        warnings, self._warnings = sorted(self._warnings, key=lambda each: each[0]), []
        self._lines_before += text.count("\n")
        return Document(translated, list(dict.fromkeys(message for _, message in warnings)))
