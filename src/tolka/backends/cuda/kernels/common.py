"""What several kernels need."""

from typing import TYPE_CHECKING, Any

import torch
import triton
import triton.language as tl

# Triton evaluates annotations, and accepts only its own types there.
if TYPE_CHECKING:
    type Pointer = Any
    type Number = Any
    type Block = Any
else:
    Pointer = Number = Block = tl.tensor


def new_seed(rate: float) -> int:
    """From the CPU's generator, which checkpointing and reversible layers rewind."""
    return int(torch.randint(2**31, ())) if rate else 0


def padded(size: int) -> int:
    """Blocks are powers of two, and those of a product are at least 16."""
    return max(16, 1 << (size - 1).bit_length())


@triton.jit
def drop(x: Block, places: Block, seed: Number, rate: Number) -> Block:
    """The mask is a hash of each number's place, so the backward pass needs no copy of it."""
    bits = (places.to(tl.uint32) * 0x2C1B3C6D) ^ seed.to(tl.uint32)
    bits = (bits ^ (bits >> 16)) * 0x21F0AAAD
    bits = (bits ^ (bits >> 15)) * 0x735A2D97
    return tl.where((bits >> 8).to(tl.float32) >= rate * 16777216.0, x / (1.0 - rate), 0.0)
