"""library/gpu/gemm.hpp"""

from dataclasses import replace

from codegen.kernels.portable_attention import has_matrix_units
from codegen.kernels.rules import one_of, runs_on, takes
from codegen.model import Instance, Kernel, Rule

OCP_AND_WIDER = ("e4m3", "e5m2", "int8", "fp16", "bf16", "fp32", "fp64")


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
    rules=(Rule("the target has matrix units", has_matrix_units), *RULES),
)

TF32 = replace(
    PORTABLE,
    name="portable_tf32",
    cpp="gpu::Tf32Gemm",
    tile_name="{rows}x{columns}x{depth}_tf32_portable",
    rules=(takes("a", "fp32"), runs_on("sm_80", "sm_89", "sm_90", "sm_120", "gfx942"), *RULES),
)

DL = replace(
    PORTABLE,
    name="dl",
    cpp="gpu::DlGemm",
    tile_name="{rows}x{columns}x{depth}_dl",
    rules=RULES,
    is_dl=True,
)

KERNELS = (PORTABLE, TF32, DL)
