"""library/gpu/portable/gemm/gemm.hpp"""

from dataclasses import replace

from codegen.dtypes import DTYPES
from codegen.kernels.lowering import (
    Instruction,
    dot_products,
    fnuz_is_native,
    instruction_for,
    is_native,
    with_and_without_matrix_units,
)
from codegen.kernels.rules import one_of, takes
from codegen.model import Instance, Kernel, Rule


def elements(instance: Instance) -> tuple[str, str]:
    """The types that are multiplied, and that shared memory holds."""
    a, b, target = instance.types["a"].name, instance.types["b"].name, instance.target
    if not DTYPES[a].is_fp8:
        return a, a
    if not instance.kernel.is_dl:
        if is_native(target, a):
            return a, b
        # FNUZ holds half of each E4M3 value. E5M2's infinities have no such place.
        if a == b == "e4m3" and is_native(target, "e4m3fnuz"):
            return "e4m3fnuz", "e4m3fnuz"
    # The smallest e5m2 values are subnormal in fp16.
    return ("bf16", "bf16") if target.flushes_subnormals else ("fp16", "fp16")


def instructions(instance: Instance) -> dict[str, Instruction]:
    """fp32 and fp64 use dot products where they have no instruction."""
    a, b = ("tf32", "tf32") if instance.kernel.name == "portable_tf32" else elements(instance)
    if instance.kernel.is_dl or (a in ("fp32", "fp64") and not is_native(instance.target, a)):
        return {"Instruction": dot_products(instance.target, a, is_short=True)}
    return {"Instruction": instruction_for(instance, a, b)}


def waves_share_tile(instance: Instance) -> bool:
    tile = instance.tile
    sizes = (tile["rows"] / tile["waves_down"], tile["columns"] / tile["waves_across"])
    return all(size in (16, 32, 64, 128) for size in sizes)


def threads_span_tile(instance: Instance) -> bool:
    tile = instance.tile
    threads = tile["waves_down"] * tile["waves_across"] * instance.target.wave_size
    return max(tile["rows"], tile["columns"]) <= threads <= 512


def steps_suit_instructions(instance: Instance) -> bool:
    bits = DTYPES[elements(instance)[0]].bits
    least = 128 if bits == 8 and not instance.kernel.is_dl else 64
    most = 256 if instance.tile["rows"] <= 32 else 128
    return least <= instance.tile["depth"] * bits // 8 <= most


HAS_A_STAGE_FOR_COPIES = Rule(
    "tile.stages is at least 2 on NVIDIA",
    lambda instance: instance.tile["stages"] >= 2 or instance.target.family == "amd",
)

GEMM = Kernel(
    name="portable",
    header="gpu/portable/gemm/gemm.hpp",
    cpp="Gemm",
    families=("nvidia", "amd"),
    tile_fields=("rows", "columns", "depth", "waves_down", "waves_across", "stages"),
    tile_name="{rows}x{columns}x{depth}_portable",
    rules=(
        Rule("a is not hif8", lambda instance: instance.types["a"].name != "hif8"),
        Rule("b is as wide as a", lambda each: each.types["b"].bits == each.types["a"].bits),
        fnuz_is_native("a"),
        one_of("depth", 8, 16, 32, 64, 128),
        one_of("waves_down", 1, 2, 4),
        one_of("waves_across", 1, 2, 4, 8),
        one_of("stages", 1, 2, 3, 4, 5, 6),
        HAS_A_STAGE_FOR_COPIES,
        Rule("each wave has 16, 32, 64 or 128 of tile.rows and of tile.columns", waves_share_tile),
        Rule("a block has a thread for each row and column, and at most 512", threads_span_tile),
        Rule(
            "tile.depth is 64 or 128 bytes of the type multiplied (128 for an 8-bit matrix "
            "instruction), or 256 with at most 32 rows",
            steps_suit_instructions,
        ),
    ),
)

PORTABLE, DL = with_and_without_matrix_units(
    GEMM, instructions, dl_name="dl", dl_tile_name="{rows}x{columns}x{depth}_dl"
)
TF32 = replace(
    PORTABLE,
    name="portable_tf32",
    tile_name="{rows}x{columns}x{depth}_tf32_portable",
    rules=(takes("a", "fp32"), *GEMM.rules),
)

KERNELS = (PORTABLE, TF32, DL)
