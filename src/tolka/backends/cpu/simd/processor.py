"""The vector instructions that Numba is compiling for, and the tile shape that suits them."""

from llvmlite import binding
from numba.core.registry import cpu_target

_TRIPLE, _NAME, _FEATURE_LIST = cpu_target.target_context.codegen().magic_tuple()
_FEATURES = {feature[1:] for feature in _FEATURE_LIST.split(",") if feature.startswith("+")}

IS_ARM = _TRIPLE.startswith(("aarch64", "arm64"))
IS_X86 = _TRIPLE.startswith("x86_64")


def _has_arm_dot_product() -> bool:
    """LLVM does not list this feature, but knows it from the processor's name: see whether it uses the instruction."""
    sum_of_products = """
        define i32 @f(<16 x i8> %a, <16 x i8> %b) {
            %x = sext <16 x i8> %a to <16 x i32>
            %y = sext <16 x i8> %b to <16 x i32>
            %products = mul <16 x i32> %x, %y
            %sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %products)
            ret i32 %sum
        }
        declare i32 @llvm.vector.reduce.add.v16i32(<16 x i32>)
    """
    machine = binding.Target.from_triple(_TRIPLE).create_target_machine(_NAME, _FEATURE_LIST)
    return "sdot" in machine.emit_assembly(binding.parse_assembly(sum_of_products))


def _best_path() -> tuple[str, int, int]:
    """The integer dot product to use, 32-bit lanes in a vector, and vectors across a tile."""
    if {"avx512vnni", "avx512bw"} <= _FEATURES:
        return "avx512-vnni", 16, 4
    if "avxvnni" in _FEATURES:
        return "avx-vnni", 8, 2
    if "avx2" in _FEATURES:
        return "avx2", 8, 2
    if IS_ARM and _has_arm_dot_product():
        return "arm-dot", 4, 4
    return "portable", 4, 2


PATH, LANES, TILE_VECTORS = _best_path()

PANEL = LANES * TILE_VECTORS  # Output columns of a tile.
SPARSE_PANEL = 4 * PANEL  # Output columns of a product with one sparse row.
TILE_ROWS = 4 if PATH == "avx2" else 6  # As many as leave room in the registers for a row of weights.
ACTIVATION_OFFSET = 128 if PATH.endswith("vnni") else 0  # VNNI multiplies unsigned bytes by signed ones.
