"""What a model is, without reading its weights."""

import math
from dataclasses import dataclass
from typing import Any

import msgspec

from tolka.backends.cpu.simd.processor import PATH
from tolka.files import PathLike
from tolka.store.int8 import Int8Weights
from tolka.store.load import load_model
from tolka.store.tensors import FileWeights
from tolka.text.languages import describe_routes
from tolka.translation.engines import choose_backend, choose_device


@dataclass(frozen=True)
class ModelInfo:
    family: str
    folder: str
    languages: str
    sources: list[str]
    targets: list[str]
    parameters: int
    stored_precision: str
    stored_bytes: int
    engine: str
    variants: dict[str, object]  # The model's settings that depart from the common Transformers.
    model: dict[str, Any]
    decoding: dict[str, Any]


def info(model: PathLike) -> ModelInfo:
    stored = load_model(model)
    assert isinstance(stored.weights, FileWeights | Int8Weights)
    routes, (backend, precision, _) = stored.manifest.routes, choose_backend([stored.manifest.model], choose_device())
    return ModelInfo(
        family=stored.family,
        folder=str(stored.folder),
        languages=describe_routes(routes) or "not stated",
        sources=list(dict.fromkeys(language.code for route in routes for language in route.sources)),
        targets=list(dict.fromkeys(language.code for route in routes for language in route.targets)),
        parameters=sum(math.prod(parameter.shape) for parameter in stored.transformer.parameters()),
        stored_precision=", ".join(stored.weights.formats),
        stored_bytes=stored.weights.stored_bytes,
        engine=f"{backend}, {precision}" + f", {PATH} kernels" * (backend == "cpu"),
        variants=stored.manifest.model.variants(),
        model=msgspec.to_builtins(stored.manifest.model),
        decoding=msgspec.to_builtins(stored.manifest.decoding),
    )
