"""From a request's fields to its reply's, with no HTTP. Any thread may call."""

import io
import threading
from collections import defaultdict
from pathlib import Path, PureWindowsPath
from typing import Any

from tolka.documents import FORMATS, choose_format, translate_stream, translate_text
from tolka.errors import TolkaError, require_count
from tolka.serve.detection import Detection, Detector
from tolka.serve.models import Choice, Models
from tolka.serve.reading import Upload
from tolka.serve.schemas import Choices, TranslateFields
from tolka.serve.settings import Limits
from tolka.translation.glossary import load_glossary
from tolka.translation.results import Translation

EXTENSIONS = [extension for _, extensions in FORMATS.values() for extension in extensions]
_NAME_LENGTH = 100


class Service:
    def __init__(self, models: Models, limits: Limits) -> None:
        self._models, self._limits, self._detector = models, limits, Detector()

    def detect(self, text: str) -> list[dict[str, Any]]:
        return [self._detector.detect(text, self._models.codes)._asdict()]

    def translate(self, fields: TranslateFields, cancel: threading.Event) -> dict[str, Any]:
        texts = [fields.q] if isinstance(fields.q, str) else fields.q
        if len(texts) > self._limits.max_texts:
            raise TolkaError(f"the request has {len(texts):,} texts, past the limit of {self._limits.max_texts:,}")
        require_count("alternatives", fields.alternatives, 0, self._limits.max_alternatives)
        options, sources = self._options(fields, cancel), [self._source(text, fields) for text in texts]
        places: defaultdict[Choice | None, list[int]] = defaultdict(list)
        for at, source in enumerate(sources):
            places[self._choose(source, fields)].append(at)
        results = [Translation(text, 0, []) for text in texts]
        for choice, group in places.items():
            if choice:
                translated = _translate(choice, [texts[at] for at in group], fields, options)
                for at, result in zip(group, translated, strict=True):
                    results[at] = result
        reply: dict[str, list[Any]] = {"translatedText": [result.text for result in results]}
        if fields.source == "auto":
            reply["detectedLanguage"] = [source._asdict() for source in sources]
        if fields.alternatives:
            reply["alternatives"] = [list(dict.fromkeys(other.text for other in each.n_best))[1:] for each in results]
        if fields.warnings:
            reply["warnings"] = [result.warnings for result in results]
        return {name: values[0] for name, values in reply.items()} if isinstance(fields.q, str) else reply

    def translate_file(self, upload: Upload, fields: Choices, cancel: threading.Event) -> tuple[Upload, list[str]]:
        """The translated file and the warnings."""
        path = Path(PureWindowsPath(upload.name).name[-_NAME_LENGTH:])  # Some browsers send folders too.
        if not (format := choose_format(None, path, None)):
            raise TolkaError(f"the file's name must end in one of {', '.join(EXTENSIONS)}")
        options, name = self._options(fields, cancel), f"{path.stem}.{fields.target}{path.suffix}"
        if not (choice := self._choose(self._source(upload.content.decode(errors="ignore"), fields), fields)):
            return Upload(name, upload.content), []
        translator, source, target = choice
        parts = list(
            translate_stream(translator, io.BytesIO(upload.content), path.name, format, source, target, **options)
        )
        content = "".join(part.text for part in parts).encode()
        return Upload(name, content), [warning for part in parts for warning in part.warnings]

    def _options(self, fields: Choices, cancel: threading.Event) -> dict[str, Any]:
        if fields.beam is not None:
            require_count("beam", fields.beam, 1, self._limits.max_beam)
        glossary = load_glossary(fields.glossary) if fields.glossary else None  # A dict, so never a path.
        return {"beam": fields.beam, "glossary": glossary, "cancel": cancel}

    def _source(self, text: str, fields: Choices) -> Detection:
        if fields.source != "auto":
            return Detection(100, fields.source)
        return self._detector.detect(text, self._models.sources_for(fields.target))

    def _choose(self, source: Detection, fields: Choices) -> Choice | None:
        try:
            return self._models.choose(source.language, fields.target)
        except TolkaError as error:
            if fields.source != "auto":
                raise
            raise TolkaError(f"the text seems to be in {source.language!r}, and {error}") from error


def _translate(choice: Choice, texts: list[str], fields: TranslateFields, options: dict[str, Any]) -> list[Translation]:
    translator, source, target = choice
    if fields.format == "html":
        documents = (translate_text(translator, text, "html", source, target, **options) for text in texts)
        return [Translation(text, 0, warnings) for text, warnings in documents]
    return translator.translate(texts, source, target, n_best=fields.alternatives + 1, **options)
