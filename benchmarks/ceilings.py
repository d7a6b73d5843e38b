"""Measure this machine's INT8 and memory ceilings, and the share of them that tolka reaches with a model.

The arithmetic ceiling is the engine's tile on data that never leaves the first-level cache. The memory ceiling is a
plain read of 1 GB. The engine's work is what the model needs on paper: every matrix, dense, once for each
source token and each hypothesis token in a batch, and read once for each step of a single sentence.
"""

import argparse
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np

import tolka
from tolka.backends.cpu.layout import aligned_zeros
from tolka.backends.cpu.simd.pointers import pointer
from tolka.backends.cpu.simd.processor import PANEL, TILE_ROWS
from tolka.backends.cpu.simd.tile import multiply_tile
from tolka.hardware import resolve_threads
from tolka.model.parts import parameters_of
from tolka.store.load import load_model
from tolka.text.lines import read_lines

DEPTH, REPEATS, MEMORY_BYTES = 64, 500_000, 2**30


@numba.njit(nogil=True)
def multiply(memory: np.ndarray) -> None:
    x = pointer(memory.ctypes.data, np.float32)
    panel, sums = x + TILE_ROWS * DEPTH, x + (TILE_ROWS + PANEL) * DEPTH
    for _ in range(REPEATS):
        multiply_tile(TILE_ROWS, x, DEPTH, pointer(panel, np.int8), DEPTH, x, sums, x)


@numba.njit(nogil=True)
def read(memory: np.ndarray) -> int:
    return int(memory.sum())


def fastest(work: Callable[[], object]) -> float:
    seconds = []
    for _ in range(4):
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    return min(seconds)


def matrix_size(*parts: object) -> int:
    return sum(math.prod(parameter.shape) for parameter in parameters_of(parts) if len(parameter.shape) == 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("-m", "--model", default="google-t5/t5-small")
    parser.add_argument("--to", dest="target")
    arguments, threads = parser.parse_args(), resolve_threads(None)
    tiles = [aligned_zeros(2**16, np.uint8) for _ in range(threads)]
    parts = np.array_split(np.ones(MEMORY_BYTES // 8, np.int64), threads)
    with ThreadPoolExecutor(threads) as pool:
        products = threads * REPEATS * TILE_ROWS * PANEL * 4 * DEPTH / fastest(lambda: list(pool.map(multiply, tiles)))
        bandwidth = MEMORY_BYTES / fastest(lambda: list(pool.map(read, parts)))
    print(f"{threads} threads: {products / 1e9:.0f} G multiply-adds a second, {bandwidth / 1e9:.1f} GB a second")

    stored, texts = load_model(arguments.model), list(read_lines(arguments.source))[:600]
    model, translator = stored.transformer, tolka.Translator(stored)
    remembered = matrix_size(*(cross_attention.key_value for _, cross_attention, _ in model.decoder_layers))
    for_source = matrix_size(model.encoder_layers) + remembered
    for_target = matrix_size(model.decoder_layers, model.output) - remembered
    options = {"target": arguments.target, "split": False}
    sources = sum(len(stored.source_tokenizer.encode(text)) + 1 for text in texts)
    for beam in (1, 4):
        results = translator.translate(texts, beam=beam, **options)
        steps = [len(stored.target_tokenizer.encode(result.text)) + 1 for result in results]
        batch = fastest(lambda beam=beam: translator.translate(texts, beam=beam, **options))
        single = fastest(lambda beam=beam: [translator.translate(text, beam=beam, **options) for text in texts[:50]])
        arithmetic = (sources * for_source + beam * sum(steps) * for_target) / batch / products
        memory = (50 * for_source + sum(steps[:50]) * for_target) / single / bandwidth
        print(
            f"beam {beam}: a batch reaches {arithmetic:.0%} of the first, single sentences {memory:.0%} of the second"
        )


if __name__ == "__main__":
    main()
