"""A report's figures, and their two written forms."""

import base64
import hashlib
import zlib
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

import msgspec
import numpy as np

from tolka.files import PathLike, write_atomically
from tolka.inspection.architecture import Architecture, Pattern
from tolka.inspection.findings import Finding
from tolka.inspection.history import Run
from tolka.inspection.measures import Measures
from tolka.model.parts import Floats

_WEIGHTS_ON_A_PAGE = 5_000_000  # About 3 MB. Sentences that would pass this show each layer's mean head.


class Token(msgspec.Struct, frozen=True):
    piece: str
    start: int  # Its characters in the text. A mark has none.
    end: int


class Prediction(msgspec.Struct, frozen=True):
    probability: float
    runners_up: list[tuple[str, float]]  # The likeliest other pieces.


class Map(msgspec.Struct, frozen=True):
    site: str
    kind: str
    weights: Floats  # [heads, queries, keys]. In the decoder, query i is the step that writes target token i.


class Sentence(msgspec.Struct, frozen=True):
    text: str
    translation: str
    source: list[Token]
    target: list[Token]
    start: str  # The piece that the decoder reads first. It then reads each that it has written.
    predictions: list[Prediction]  # One for each target token.
    alignment: list[tuple[int, int, int, int]]  # As in `Translation`.
    maps: list[Map]


class LengthBand(msgspec.Struct, frozen=True):
    """The test sentences whose sources have from `shortest` to `longest` tokens."""

    shortest: int
    longest: int
    sentences: int
    bleu: float
    chrf: float
    length_ratio: float  # The translations' characters over the references'.


class Report(msgspec.Struct):
    model: str
    architecture: Architecture
    positions: list[Pattern]
    run: Run | None
    findings: list[Finding] = []
    sentences: list[Sentence] = []
    measures: Measures | None = None  # On the texts and some test pairs; without either, the run's latest.
    long_measures: Measures | None = None  # On the same, joined into one long input.
    quality: list[LengthBand] = []
    input_lengths: list[int] = []  # In tokens, of the texts and the test set's sources.

    def to_json(self) -> str:
        """A number that is not finite becomes null."""
        return msgspec.json.encode(self, enc_hook=lambda array: array.astype(float).round(5).tolist()).decode()

    def to_html(self) -> str:
        page = files("tolka.inspection") / "page"
        parts = {name: (page / f"page.{name}").read_text("utf-8") for name in ("html", "css", "js")}
        digest = base64.b64encode(hashlib.sha256(parts["js"].encode()).digest()).decode()
        # Without a `<`, no text can end the script element that holds it.
        figures = msgspec.json.encode(self._for_the_page()).decode().replace("<", "\\u003c")
        return Template(parts["html"]).substitute(parts, digest=digest, figures=figures)

    def save(self, path: PathLike) -> None:
        """Write the page."""
        write_atomically(Path(path), self.to_html().encode())

    def _for_the_page(self) -> dict[str, Any]:
        """Each weight takes a byte, in one compressed block. Its square root is kept, to resolve the small ones."""
        block = bytearray()

        def packed(weights: Floats) -> dict[str, object]:
            place = {"shape": weights.shape, "offset": len(block)}
            block.extend(np.rint(255 * np.sqrt(np.nan_to_num(weights).clip(0, 1))).astype(np.uint8).tobytes())
            return place

        figures: dict[str, Any] = msgspec.to_builtins(msgspec.structs.replace(self, sentences=[]))
        for sentence in self.sentences:
            fits = len(block) + sum(each.weights.size for each in sentence.maps) <= _WEIGHTS_ON_A_PAGE
            maps = [
                {"site": each.site, "kind": each.kind}
                | packed(each.weights if fits else each.weights.mean(axis=0, keepdims=True))
                for each in sentence.maps
            ]
            figures["sentences"].append(msgspec.structs.asdict(sentence) | {"maps": maps, "averaged": not fits})
        for finding, shown in zip(self.findings, figures["findings"], strict=True):
            shown["option"] = finding.option
        return figures | {"weights": base64.b64encode(zlib.compress(block)).decode()}
