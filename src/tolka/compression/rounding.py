"""Rounding a model to 8 bits, with each layer checked against float32 on sample text."""

import dataclasses
import logging
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tolka.backends.cpu.layer_inputs import layer_inputs
from tolka.backends.cpu.quantisation import Quantised, quantise
from tolka.backends.cpu.recorder import unsupported
from tolka.backends.engine import Sentences
from tolka.model.parts import Floats, Integers, Linear, Parameter, parameters_of, parts_of
from tolka.search.decoder import Rows
from tolka.store.folder import write_folder
from tolka.store.load import load_model
from tolka.store.stored import StoredModel
from tolka.text.languages import choose_direction
from tolka.translation.engines import choose_backend, make_engine
from tolka.translation.framing import Framing
from tolka.translation.translator import Translator

TOLERANCE = 0.05  # Of the error in a layer's output, relative to that output.
_MOST_WIDE = 0.06  # Of the parameters. The folder then is still 68% smaller.
_SENTENCES, _LONGEST = 32, 64  # Of the sample, and its tokens a side.
_ROWS, _OUTPUTS = 256, 2048  # Of a layer's result, that are compared.

logger = logging.getLogger(__name__)


class Rounding(NamedTuple):
    errors: dict[str, float]  # Of each matrix, were it rounded.
    wide: list[str]  # Those that stay in float32.
    agreement: float  # The share of the sample's next tokens on which the folder and float32 agree.


def write_int8(
    model: StoredModel, folder: Path, texts: Sequence[str], source: str | None, target: str | None, threads: int
) -> Rounding:
    sample = _sample(model, texts[:: math.ceil(len(texts) / _SENTENCES)], source, target, threads)
    transformer = model.transformer
    # The torch back end rounds no activations, so there only the weights are judged.
    inputs = {} if unsupported(transformer.config) else layer_inputs(transformer, model.weights, *sample)
    tables = set(parameters_of((transformer.source_embedding, transformer.target_embedding, transformer.output.weight)))
    matrices = [each for each in transformer.parameters() if each.role == "matrix" or each in tables]
    biases = {
        each.weight: model.weights[each.bias.name] / each.scale for each in parts_of(transformer, Linear) if each.bias
    }
    rounded, errors = {}, {}
    for each in matrices:
        matrix = model.weights[each.name]
        rounded[each.name] = quantise(matrix, centred=each.role == "table", short_scales=True)
        errors[each.name] = _layer_error(matrix, rounded[each.name], inputs.pop(each.name, None), biases.get(each))
    wide = _choose_wide(matrices, errors)
    write_folder(folder, model, {name: each for name, each in rounded.items() if name not in wide})
    del rounded
    exact = _choices(model, "float32", sample, threads)
    return Rounding(errors, wide, float(np.mean(_choices(load_model(folder), None, sample, threads) == exact)))


def _layer_error(matrix: Floats, rounded: Quantised, x: Floats | None, bias: Floats | None) -> float:
    """The root mean square over tokens of the output's relative error. Without inputs `x`, over the matrix's rows."""
    some = slice(None, None, math.ceil(len(matrix) / _OUTPUTS))
    exact, near = matrix[some] - rounded.centre, rounded.values[some] * rounded.steps[some, None]
    if x is None:
        near = near * rounded.factors
    else:
        x = x[:: math.ceil(len(x) / _ROWS)]
        scaled = x * rounded.factors
        steps = np.maximum(np.abs(scaled).max(axis=1, keepdims=True), 1e-30) / 127  # As the engine does it.
        added = 0 if bias is None else bias[some]
        exact, near = x @ exact.T + added, (np.rint(scaled / steps) * steps) @ near.T + added
    squares = [np.square(each, dtype=np.float64).sum(axis=1) for each in (near - exact, exact)]
    return math.sqrt(np.mean(squares[0] / np.maximum(squares[1], 1e-60)))


def _choose_wide(matrices: Sequence[Parameter], errors: dict[str, float]) -> list[str]:
    """The worst first, while there is room. A layer that 8 bits would ruin stays wide whatever that costs."""
    room, wide = _MOST_WIDE * sum(math.prod(each.shape) for each in matrices), []
    for each in sorted(matrices, key=lambda each: -errors[each.name]):
        size, error = math.prod(each.shape), errors[each.name]
        if error > (TOLERANCE if size <= room else 4 * TOLERANCE):
            logger.info("%s stays in float32: in 8 bits it is off by %.0f%%", each.name, 100 * error)
            wide.append(each.name)
            room -= size
    return wide


def _sample(
    model: StoredModel, texts: Sequence[str], source: str | None, target: str | None, threads: int
) -> tuple[Sentences, Sentences]:
    """The encoder's inputs and the decoder's, which are the model's own translations."""
    framing = Framing(model.manifest, choose_direction(model.manifest.routes, source, target))
    translator = Translator(model, device="cpu", threads=threads)
    results = translator.translate(texts, source, target, split=False, beam=1, n_best=1, min_length=0)
    sources = [model.source_tokenizer.encode(text)[: min(_LONGEST, framing.source_room)] for text in texts]
    targets = [model.target_tokenizer.encode(each.text)[: min(_LONGEST, framing.target_room)] for each in results]
    return list(map(framing.source, sources)), [(framing.start, *framing.target(each)[:-1]) for each in targets]


def _choices(model: StoredModel, precision: str | None, sample: tuple[Sentences, Sentences], threads: int) -> Integers:
    """The likeliest token after each of the decoder's inputs."""
    (sources, inputs), choice = sample, choose_backend([model.manifest.model], "cpu", precision=precision)
    decoder = make_engine(dataclasses.replace(model, identity=None), choice, threads).decoder()
    decoder.start(range(len(sources)), sources)
    return np.concatenate([decoder.logits(*step).argmax(axis=1) for step in _steps(inputs)])


def _steps(inputs: Sentences) -> Iterator[tuple[Rows, Integers]]:
    slots, lengths = np.arange(len(inputs)), np.array([len(each) for each in inputs])
    for position in range(lengths.max()):
        slots = slots[parents := np.flatnonzero(lengths[slots] > position)]
        tokens = np.array([inputs[slot][position] for slot in slots.tolist()])
        yield Rows(tokens, np.full_like(tokens, position), np.arange(len(slots) + 1), slots), parents
