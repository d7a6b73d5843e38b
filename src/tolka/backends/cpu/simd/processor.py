"""The vector instructions that Numba is compiling for, and the tile shape that suits them."""

from numba.core.registry import cpu_target

_TRIPLE, _, _FEATURE_LIST = cpu_target.target_context.codegen().magic_tuple()
_FEATURES = {feature[1:] for feature in _FEATURE_LIST.split(",") if feature.startswith("+")}

IS_ARM = _TRIPLE.startswith(("aarch64", "arm64"))
IS_X86 = _TRIPLE.startswith("x86_64")


def _best_path() -> tuple[str, int, int]:
    """The integer dot product to use, 32-bit lanes in a vector, and vectors across a tile."""
    if {"avx512vnni", "avx512bw"} <= _FEATURES:
        return "avx512-vnni", 16, 4
    if "avxvnni" in _FEATURES:
        return "avx-vnni", 8, 2
    if "avx2" in _FEATURES:
        return "avx2", 8, 2
    if IS_ARM and ("dotprod" in _FEATURES or "apple" in _TRIPLE):  # LLVM lists no features on Apple's processors.
        return "arm-dot", 4, 4
    return "portable", 4, 2


PATH, LANES, TILE_VECTORS = _best_path()

HAS_BFLOAT16_DOT = LANES == 16 and "avx512bf16" in _FEATURES

PANEL = LANES * TILE_VECTORS  # Output columns of a tile.
SPARSE_PANEL = 4 * PANEL  # Output columns of a product with one sparse row.
TILE_ROWS = 4 if PATH == "avx2" else 6  # As many as leave room in the registers for a row of weights.
ACTIVATION_OFFSET = 128 if PATH.endswith("vnni") else 0  # VNNI multiplies unsigned bytes by signed ones.
