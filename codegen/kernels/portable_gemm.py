"""library/gpu/portable/gemm/gemm.hpp, whose GemmTypes these rules follow."""

from dataclasses import replace

from codegen.kernels.rules import HAS_MATRIX_UNITS, one_of, scales_depth, takes, with_dot_products
from codegen.matrix import Product, find_combination, multiplies
from codegen.model import Instance, Kernel, Rule
from codegen.targets import Target

OCP_AND_WIDER = ("e4m3", "e5m2", "int8", "fp16", "bf16", "fp32", "fp64")
MOST_SUM_REGISTERS = 128


def is_fp8(name: str) -> bool:
    return name.startswith(("e4m3", "e5m2"))


def instruction(target: Target, a: str, b: str) -> Product:
    """The DeepInstruction of library/gpu/arch/matrix.hpp."""
    depth = {"fp16": 16, "bf16": 16, "tf32": 8, "fp32": 4, "fp64": 4}.get(a, 32)
    if target.family == "nvidia":
        return multiplies(a, b, 8 if a == "fp64" else 16, 8, depth)
    if target.name == "gfx950" and depth >= 16:
        depth *= 4 if is_fp8(a) else 2
    elif target.name != "gfx942":
        depth = min(depth, 16)
    return multiplies(a, b, 16, 16, depth)


def elements(instance: Instance) -> tuple[str, str]:
    """The types that are multiplied, and that shared memory holds."""
    a, b, target = instance.types["a"].name, instance.types["b"].name, instance.target
    if instance.kernel.name == "portable_tf32":
        return "tf32", "tf32"
    if not is_fp8(a):
        return a, a
    if not instance.kernel.is_dl:
        if find_combination(target.name, instruction(target, a, b)):
            return a, b
        if (target.name, a, b) == ("gfx942", "e4m3", "e4m3"):
            return "e4m3fnuz", "e4m3fnuz"
    return ("bf16", "bf16") if target.name == "gfx90a" else ("fp16", "fp16")


def element_size(instance: Instance) -> int:
    return 2 if elements(instance)[0] in ("fp16", "bf16") else instance.types["a"].size


def sums_in_blocks(instance: Instance) -> bool:
    a, b = instance.types["a"], instance.types["b"]
    if scales_depth(instance):
        return True
    if is_fp8(a.name):
        is_specialised = element_size(instance) == 1 and instance.tile["rows"] > 64
        return not (is_specialised and instance.target.family == "amd")
    return a.size > b.size or elements(instance)[0] == "fp32"


def matrix_products(instance: Instance) -> list[Product]:
    """fp32 and fp64 use dot products where they have no instruction."""
    a, b = elements(instance)
    product = instruction(instance.target, a, b)
    is_optional = a in ("fp32", "fp64")
    return [] if is_optional and not find_combination(instance.target.name, product) else [product]


def target_takes_types(instance: Instance) -> bool:
    name = instance.types["a"].name
    return name in OCP_AND_WIDER or (name.endswith("fnuz") and instance.target.name == "gfx942")


def threads(instance: Instance) -> int:
    return instance.tile["waves_down"] * instance.tile["waves_across"] * instance.target.wave_size


def waves_share_tile(instance: Instance) -> bool:
    tile = instance.tile
    sizes = (tile["rows"] / tile["waves_down"], tile["columns"] / tile["waves_across"])
    return all(size in (16, 32, 64, 128) for size in sizes)


def threads_span_tile(instance: Instance) -> bool:
    return max(instance.tile["rows"], instance.tile["columns"]) <= threads(instance) <= 512


def sums_fit_registers(instance: Instance) -> bool:
    copies = 2 if sums_in_blocks(instance) or element_size(instance) == 8 else 1
    words = copies * instance.tile["rows"] * instance.tile["columns"]
    return words <= MOST_SUM_REGISTERS * threads(instance)


def steps_suit_instructions(instance: Instance) -> bool:
    size = element_size(instance)
    least = 128 if size == 1 and not instance.kernel.is_dl else 64
    return least <= instance.tile["depth"] * size <= (256 if instance.tile["rows"] <= 32 else 128)


def copies_have_a_stage(instance: Instance) -> bool:
    return instance.tile["stages"] >= 2 or instance.target.family == "amd"


def fits_shared_memory(instance: Instance) -> bool:
    """With two steps' scales. At the end, each wave stores 16 rows of its sums at a time."""
    tile = instance.tile
    size = element_size(instance)
    row = tile["stages"] * tile["depth"] * size + (8 if sums_in_blocks(instance) else 0)
    sums = 16 * tile["waves_down"] * (tile["columns"] * max(size, 4) + 16) + 4 * tile["rows"]
    return max((tile["rows"] + tile["columns"]) * row, sums) <= instance.target.shared_bytes


RULES = (
    Rule("a is not hif8, and is FNUZ only on gfx942", target_takes_types),
    one_of("depth", 8, 16, 32, 64, 128),
    one_of("waves_down", 1, 2, 4),
    one_of("waves_across", 1, 2, 4, 8),
    one_of("stages", 1, 2, 3, 4, 5, 6),
    Rule("tile.stages is at least 2 on NVIDIA", copies_have_a_stage),
    Rule("each wave has 16, 32, 64 or 128 of tile.rows and of tile.columns", waves_share_tile),
    Rule("a block has a thread for each row and column, and at most 512", threads_span_tile),
    Rule(
        f"a thread's sums, twice over if in blocks, fit {MOST_SUM_REGISTERS} registers",
        sums_fit_registers,
    ),
    Rule(
        "tile.depth is 64 or 128 bytes of the type multiplied (128 for an 8-bit matrix "
        "instruction), or 256 with at most 32 rows",
        steps_suit_instructions,
    ),
    Rule("the stages fit in the target's shared memory", fits_shared_memory),
)

PORTABLE = Kernel(
    name="portable",
    header="gpu/portable/gemm/gemm.hpp",
    cpp="Gemm",
    families=("nvidia", "amd"),
    tile_fields=("rows", "columns", "depth", "waves_down", "waves_across", "stages"),
    tile_name="{rows}x{columns}x{depth}_portable",
    rules=(HAS_MATRIX_UNITS, *RULES),
    matrix_products=matrix_products,
)

TF32 = replace(
    PORTABLE,
    name="portable_tf32",
    cpp="Tf32Gemm",
    tile_name="{rows}x{columns}x{depth}_tf32_portable",
    rules=(takes("a", "fp32"), *RULES),
)

DL = with_dot_products(
    PORTABLE,
    name="dl",
    cpp="DlGemm",
    tile_name="{rows}x{columns}x{depth}_dl",
)

KERNELS = (PORTABLE, TF32, DL)
