"""Time and peak memory of a forward and backward pass on one long sentence, by kind of attention and by depth.

Each figure comes from a process of its own, in float32 on one thread. Memory is the growth of the resident set during
the pass, so the weights are not counted. Linux only.
"""

import argparse
import multiprocessing
import re
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch

from tolka.backends.torch.batch import PackedBatch
from tolka.backends.torch.module import TransformerModule
from tolka.backends.torch.operations import TorchOperations
from tolka.config.resolve import resolve_settings
from tolka.model.assembly import assemble
from tolka.training.process import torch_setup

ATTENTION = {
    "dot": ("encoder", {}),
    "dot, causal": ("decoder", {}),
    "window": ("encoder", {"encoder.attention": "window"}),
    "window, causal": ("decoder", {"decoder.attention": "window"}),
    "lsh": ("encoder", {"encoder.attention": "lsh"}),
    "linear": ("encoder", {"encoder.attention": "linear"}),
    "linear, causal": ("decoder", {"decoder.attention": "linear"}),
    "segments of 128, causal": ("decoder", {"decoder.segment": 128}),
}
STACKS = {"plain": {}, "reversible": {"reversible": True}}


def prepare(settings: dict[str, object], length: int) -> tuple[TransformerModule, PackedBatch]:
    changes = {f"model.{name}": value for name, value in {**settings, "max_length": length}.items()}
    module = TransformerModule(assemble(resolve_settings("tiny", changes).model))
    return module, PackedBatch.build(np.arange(length) % 100, np.array([0, length]))


def sublayer(name: str, length: int):
    """One self-attention sublayer, with its norm and its projections."""
    stack, settings = ATTENTION[name]
    module, batch = prepare(settings, length)
    layer, ops = getattr(module.model, f"{stack}_layers")[0][0], TorchOperations(module.tensors())
    x = torch.randn(length, module.model.config.width, requires_grad=True)
    return lambda: layer(ops, x, x, batch)


def whole_model(name: str, layers: int):
    module, batch = prepare({**STACKS[name], "encoder.layers": layers, "decoder.layers": layers}, 1024)
    return lambda: module(batch, batch)


def megabytes(field: str) -> float:
    (size,) = re.findall(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())
    return int(size) * 1024 / 1e6


def measure(make, name: str, size: int) -> str:
    with torch_setup(1, 1, frugal=True):
        forward = make(name, size)
        forward().sum().backward()
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        before, started = megabytes("VmRSS"), time.perf_counter()
        forward().sum().backward()
        return f"{1000 * (time.perf_counter() - started):,.0f} ms, {megabytes('VmHWM') - before:,.0f} MB"


def table(heading: str, make, names, sizes: list[int]) -> None:
    print(f"| {heading} | {' | '.join(f'{size:,}' for size in sizes)} |\n{'|---' * (len(sizes) + 1)}|")
    for name in names:
        cells = []
        for size in sizes:
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
                cells.append(process.submit(measure, make, name, size).result())
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lengths", type=int, nargs="+", default=[512, 2048, 4096, 8192, 16384])
    parser.add_argument("--depths", type=int, nargs="+", default=[2, 4, 8, 16])
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    table("Tokens", sublayer, ATTENTION, arguments.lengths)
    table("Layers in each stack", whole_model, STACKS, arguments.depths)


if __name__ == "__main__":
    main()
