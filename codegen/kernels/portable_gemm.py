"""library/gpu/gemm.hpp"""

from dataclasses import replace

from codegen.kernels.rules import HAS_MATRIX_UNITS, one_of, takes
from codegen.matrix import Product, find_combination, multiplies
from codegen.model import Instance, Kernel, Rule
from codegen.targets import Target

OCP_AND_WIDER = ("e4m3", "e5m2", "int8", "fp16", "bf16", "fp32", "fp64")
DEEP_INT8 = ("gfx942", "gfx950")


def instruction(target: Target, element: str) -> Product:
    """The one that library/gpu/arch/matrix.hpp takes for a type."""
    depth = {"int8": 32, "fp16": 16, "bf16": 16, "tf32": 8, "fp32": 4, "fp64": 4}[element]
    if target.family == "nvidia":
        return multiplies(element, element, 8 if element == "fp64" else 16, 8, depth)
    return multiplies(
        element, element, 16, 16, depth if target.name in DEEP_INT8 else min(depth, 16)
    )


def matrix_products(instance: Instance) -> list[Product]:
    """FP8 is widened to 16 bits. fp32 and fp64 use dot products where they have no instruction."""
    a, target = instance.types["a"], instance.target
    wide_fp8 = "bf16" if target.name == "gfx90a" else "fp16"
    product = instruction(target, wide_fp8 if a.flag in ("fp8", "bf8") else a.name)
    return [product] if a.size <= 2 or find_combination(target.name, product) else []


def target_takes_types(instance: Instance) -> bool:
    name = instance.types["a"].name
    return name in OCP_AND_WIDER or (name.endswith("fnuz") and instance.target.name == "gfx942")


def element_size(instance: Instance) -> int:
    """In shared memory, where FP8 and the weights of a 16-bit a have been widened."""
    a = instance.types["a"]
    return 1 if a.name == "int8" else max(a.size, 2)


def waves_share_tile(instance: Instance) -> bool:
    tile = instance.tile
    sizes = (tile["rows"] / tile["waves_down"], tile["columns"] / tile["waves_across"])
    return all(size in (16, 32, 64) for size in sizes)


def threads_span_tile(instance: Instance) -> bool:
    tile = instance.tile
    threads = tile["waves_down"] * tile["waves_across"] * instance.target.wave_size
    return max(tile["rows"], tile["columns"]) <= threads <= 512


def steps_suit_instructions(instance: Instance) -> bool:
    return 32 <= instance.tile["depth"] * element_size(instance) <= 256


def fits_shared_memory(instance: Instance) -> bool:
    """Each row has 16 bytes of padding and a scale. One row of waves stores its sums at a time."""
    tile = instance.tile
    size = element_size(instance)
    stage = (tile["rows"] + tile["columns"]) * (tile["depth"] * size + 16 + 4)
    sums = tile["rows"] // tile["waves_down"] * (tile["columns"] * max(size, 4) + 16)
    return max(tile["stages"] * stage, sums + 4 * tile["rows"]) <= instance.target.shared_bytes


RULES = (
    Rule("a is not hif8, and is FNUZ only on gfx942", target_takes_types),
    one_of("depth", 8, 16, 32, 64, 128),
    one_of("waves_down", 1, 2, 4),
    one_of("waves_across", 1, 2, 4, 8),
    one_of("stages", 2, 3, 4, 5, 6),
    Rule("each wave has 16, 32 or 64 of tile.rows and of tile.columns", waves_share_tile),
    Rule("a block has a thread for each row and column, and at most 512", threads_span_tile),
    Rule("tile.depth is from 32 to 256 bytes, with FP8 in 16 bits", steps_suit_instructions),
    Rule("the stages fit in the target's shared memory", fits_shared_memory),
)

PORTABLE = Kernel(
    name="portable",
    header="gpu/gemm.hpp",
    cpp="gpu::Gemm",
    families=("nvidia", "amd"),
    tile_fields=("rows", "columns", "depth", "waves_down", "waves_across", "stages"),
    tile_name="{rows}x{columns}x{depth}_portable",
    rules=(HAS_MATRIX_UNITS, *RULES),
    matrix_products=matrix_products,
)

TF32 = replace(
    PORTABLE,
    name="portable_tf32",
    cpp="gpu::Tf32Gemm",
    tile_name="{rows}x{columns}x{depth}_tf32_portable",
    rules=(takes("a", "fp32"), *RULES),
    matrix_products=lambda instance: [instruction(instance.target, "tf32")],
)

DL = replace(
    PORTABLE,
    name="dl",
    cpp="gpu::DlGemm",
    tile_name="{rows}x{columns}x{depth}_dl",
    rules=RULES,
    is_dl=True,
    matrix_products=None,
)

KERNELS = (PORTABLE, TF32, DL)
