"""The kernels, on every vector path that this machine can run."""

import os
import subprocess
import sys
from pathlib import Path

import llvmlite.binding
import numpy as np
import pytest
from random_models import make_decoder, random_model, random_sentences

from tolka.backends.cpu.engine import PRECISIONS, CpuEngine
from tolka.backends.cpu.interpreter import interpret
from tolka.backends.cpu.layout import FRAME, SPARSE, aligned_zeros, round_up
from tolka.backends.cpu.packing import Packer
from tolka.backends.cpu.recorder import Buffer, Recorder, View
from tolka.backends.cpu.simd.processor import PATH
from tolka.model.parts import Linear
from tolka.search.decoder import FREE, Request, Rows

LESSER_PROCESSORS = {
    "avx-vnni": ("alderlake", "+avx,+avx2,+fma,+avxvnni"),
    "avx2": ("haswell", "+avx,+avx2,+fma"),
    "portable": ("x86-64", "+sse2"),
}


def run_linear(weight, bias, x, precision, sparse):
    layer = Linear.named("layer", weight.shape[1], len(weight), bias=True, initial_scales=(1.0,))
    packer = Packer({"layer.weight": weight, "layer.bias": bias}, PRECISIONS[precision])
    recorder = Recorder(packer)
    given, zeros = Buffer(round_up(x.shape[1]), offset=8192), Buffer(round_up(len(weight)), offset=12288)
    result = recorder.linear(layer, View(given, x.shape[1], rectified=sparse), residual=View(zeros, len(weight))).buffer
    packed = packer.finish(None)
    program = recorder.finish(packed.ctypes.data)
    assert (SPARSE in program["operation"]) == (sparse and precision == "int8")
    scratch, local = aligned_zeros(len(x) * 16384, np.float32), aligned_zeros(4096, np.float32)

    def matrix(buffer):
        return scratch[buffer.offset * len(x) :][: buffer.stride * len(x)].reshape(len(x), -1)

    matrix(given)[:, : x.shape[1]] = x
    frames = np.zeros(1, FRAME)
    frames[["scratch", "local", "rows", "team"]] = scratch.ctypes.data, local.ctypes.data, len(x), 1
    interpret(program, 0, len(program), frames, *PRECISIONS[precision])
    return matrix(result)[:, : len(weight)]


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(1, 1, 1), (5, 67, 130), (13, 256, 63), (8, 1000, 64)])
def test_kernel_products_are_exact_on_whole_numbers(precision, rows, inputs, outputs):
    """Half of the values are at the extremes, where 16-bit sums of byte products would saturate."""
    random = np.random.default_rng(rows)
    x, column = (random.integers(-254, 255, shape).clip(-127, 127) for shape in ((rows, inputs), outputs))
    # With equal norms in all columns, and 127 in each row, every scale is 1.
    x[:, 0] = column[0] = 127
    weight = np.stack([np.roll(column, shift) * random.choice([-1, 1], outputs) for shift in range(inputs)], axis=1)
    bias = random.integers(-9, 9, outputs)
    actual = run_linear(*(each.astype(np.float32) for each in (weight, bias, x)), precision, sparse=False)
    np.testing.assert_array_equal(actual, x @ weight.T + bias)


@pytest.mark.parametrize(("inputs", "outputs"), [(1024, 256), (1027, 333), (2048, 5)])
def test_kernel_sparse_products_equal_dense_ones(inputs, outputs):
    random = np.random.default_rng(inputs)
    x = random.random((6, inputs)) * (random.random((6, inputs)) < [[0], [0.001], [0.05], [0.5], [1], [0.05]])
    arrays = [each.astype(np.float32) for each in (random.normal(size=(outputs, inputs)), random.random(outputs), x)]
    np.testing.assert_array_equal(run_linear(*arrays, "int8", sparse=True), run_linear(*arrays, "int8", sparse=False))


def request(count, banned):
    return Request(count, banned, np.full((16, 2), FREE), np.zeros(16, np.int64))


def first_step(decoder, sources):
    decoder.start(range(len(sources)), sources)
    zeros = np.zeros(len(sources), np.int64)
    return Rows(zeros + 5, zeros, np.arange(len(sources) + 1), np.arange(len(sources))), zeros


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("count", [1, 5, 65])
def test_kernel_best_tokens_equal_sorted_log_softmax(precision, count):
    model, weights = random_model(vocabulary_size=1501)
    random = np.random.default_rng(count)
    sources, banned = random_sentences(random, range(1, 15)), (random.random(1501) < 0.3).astype(np.int64)
    one, other = make_decoder(model, weights, precision), make_decoder(model, weights, precision)
    logits = one.logits(*first_step(one, sources)).astype(np.float64)
    expected = np.where(banned, -np.inf, logits - np.log(np.exp(logits).sum(axis=1, keepdims=True)))
    best = other.step(*first_step(other, sources), request(count, banned))
    np.testing.assert_array_equal(best.tokens, np.argsort(-expected, axis=1, kind="stable")[:, :count])
    np.testing.assert_allclose(
        best.log_probabilities, -np.sort(-expected, axis=1)[:, :count], atol=2e-4 if precision == "int8" else 1e-5
    )


@pytest.mark.parametrize("threads", [2, 3, 8])
def test_kernel_results_are_the_same_bits_in_any_team_and_batch(threads):
    model, weights = random_model(vocabulary_size=1501, width=192, heads=6, feed_forward=1100)
    sources, banned = random_sentences(np.random.default_rng(0), [30, 4, 60]), np.zeros(1501, np.int64)
    alone = make_decoder(model, weights, "int8")
    expected = alone.step(*first_step(alone, sources[2:]), request(5, banned))
    engine = CpuEngine(model, weights, "int8", threads)
    with engine.team(team := engine.decoder(), threads):
        actual = team.step(*first_step(team, sources), request(5, banned))
    np.testing.assert_array_equal(actual.tokens[2:], expected.tokens)
    np.testing.assert_array_equal(actual.log_probabilities[2:], expected.log_probabilities)


@pytest.mark.parametrize("path", LESSER_PROCESSORS)
def test_lesser_processors(path):
    name, features = LESSER_PROCESSORS[path]
    if path == PATH or not set(features.split(",")) <= set(
        llvmlite.binding.get_host_cpu_features().flatten().split(",")
    ):
        pytest.skip(f"{path} is this processor's own path, or one that it cannot run")
    script = (
        "import sys, pytest; from tolka.backends.cpu.simd.processor import PATH; "
        f"assert PATH == {path!r}, PATH; sys.exit(pytest.main(sys.argv[1:]))"
    )
    tests = Path(__file__).parent
    chosen = "test_kernel or (odd and not torch) or (autograds and 150 and untied)"
    environment = {**os.environ, "NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features}
    arguments = ["-q", "-p", "no:cacheprovider", __file__, "-k", chosen]
    arguments += [f"{tests}/test_contracts.py", f"{tests}/test_int8_training.py"]
    result = subprocess.run([sys.executable, "-c", script, *arguments], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
