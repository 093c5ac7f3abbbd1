"""library/gpu/portable/mixed_gemm/gemm.hpp"""

from codegen.kernels.lowering import (
    Instruction,
    dot_products,
    fnuz_is_native,
    instruction_for,
    with_and_without_matrix_units,
)
from codegen.kernels.portable_gemm import HAS_A_STAGE_FOR_COPIES, waves_share_tile
from codegen.kernels.rules import one_of
from codegen.model import Instance, Kernel, Rule


def instructions(instance: Instance) -> dict[str, Instruction]:
    """An 8-bit a is multiplied in fp16. No instruction is deeper than NVFP4's blocks of 16."""
    a = instance.types["a"]
    element = a.name if a.is_half else "fp16"
    if instance.kernel.is_dl:
        return {"Instruction": dot_products(instance.target, element, is_short=True)}
    return {"Instruction": instruction_for(instance, element, element, depth=16)}


GEMM = Kernel(
    name="mixed",
    header="gpu/portable/mixed_gemm/gemm.hpp",
    cpp="Gemm",
    families=("nvidia", "amd"),
    tile_fields=("rows", "columns", "depth", "waves_down", "waves_across", "stages"),
    tile_name="{rows}x{columns}x{depth}_mixed",
    rules=(
        Rule("b is narrower than a", lambda each: each.types["b"].bits < each.types["a"].bits),
        fnuz_is_native("a"),
        one_of("depth", 128, 256),
        one_of("stages", 1, 2, 3, 4),
        HAS_A_STAGE_FOR_COPIES,
        Rule("each wave has 16, 32, 64 or 128 of tile.rows and of tile.columns", waves_share_tile),
    ),
)

KERNELS = with_and_without_matrix_units(
    GEMM, instructions, dl_name="mixed_dl", dl_tile_name="{rows}x{columns}x{depth}_mixed_dl"
)
