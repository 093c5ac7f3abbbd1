"""library/gpu/portable/attention/attention.hpp"""

from dataclasses import dataclass

from codegen.dtypes import DTYPES
from codegen.kernels.rules import (
    FNUZ_IS_NATIVE,
    HAS_MATRIX_UNITS,
    multiple_of,
    one_of,
    takes,
    with_dot_products,
)
from codegen.matrix import Product, multiplies
from codegen.model import Instance, Kernel, Rule

# sm_90 is left out: it would widen FP8 anew for every product.
NATIVE_FP8 = {"gfx942": "e4m3fnuz"} | dict.fromkeys(
    ("gfx950", "gfx1201", "sm_89", "sm_120"), "e4m3"
)


@dataclass(frozen=True)
class Instruction:
    element: str
    depth: int
    slice_depth: int
    """What one read of shared memory serves."""

    @property
    def size(self) -> int:
        return DTYPES[self.element].size


def instruction_for(instance: Instance, element: str, depth: int) -> Instruction:
    """The deepest of which `depth` takes a whole number."""
    target, size = instance.target, DTYPES[element].size
    if instance.kernel.is_dl or target.name == "gfx1100":
        return Instruction(element, 16, 16)
    deep = 128 if element == "e4m3" else 64 // size
    if target.name == "gfx950" and depth % deep == 0:
        return Instruction(element, deep, deep)
    plain = 16 if target.name in ("gfx90a", "gfx1201") else 32 // size
    return Instruction(element, plain, target.wave_size // size)


def instructions(instance: Instance) -> tuple[Instruction, Instruction]:
    """For Q times K, and for the weights times V. Other bytes are widened to 16 bits."""
    query, value = instance.type_of("input"), instance.type_of("value")
    has_units = not instance.kernel.is_dl
    is_native = has_units and NATIVE_FP8.get(instance.target.name) == query.name
    keeps_query = is_native or query.size == 2 or (has_units and query.name == "int8")
    keeps_value = is_native or value.size == 2
    tile = instance.tile
    return (
        instruction_for(instance, query.name if keeps_query else "fp16", tile["head_size"]),
        instruction_for(instance, value.name if keeps_value else "fp16", tile["keys"]),
    )


def matrix_products(instance: Instance) -> list[Product]:
    """NVIDIA's 16 x 16 tile is two instructions side by side."""
    width = 8 if instance.target.family == "nvidia" else 16
    return [
        multiplies(each.element, each.element, 16, width, each.depth)
        for each in instructions(instance)
    ]


def waves_share_queries(instance: Instance) -> bool:
    return instance.tile["queries"] / instance.tile["waves"] in (16, 32, 64)


def keys_suit_block(instance: Instance) -> bool:
    keys, threads = instance.tile["keys"], instance.tile["waves"] * instance.target.wave_size
    return keys <= threads and keys % instructions(instance)[1].slice_depth == 0


def fits_shared_memory(instance: Instance) -> bool:
    """AMD's matrix units read unpadded tiles, and Q from registers where it fits."""
    tile, target = instance.tile, instance.target
    logits, values = instructions(instance)
    row = (tile["head_size"] + -tile["head_size"] % logits.slice_depth) * logits.size
    is_swizzled = target.family == "amd" and not instance.kernel.is_dl
    padding = 0 if is_swizzled else 16
    sharing_lanes = 16 if target.name == "gfx1100" else target.wave_size
    wave_queries = tile["queries"] // tile["waves"]
    query_registers = wave_queries * row // (4 * sharing_lanes)
    output_registers = wave_queries * tile["value_size"] // target.wave_size
    holds_queries = is_swizzled and query_registers <= min(64, 128 - output_registers)
    value_rows = tile["value_size"] if instance.kernel.is_dl else tile["keys"]
    k_and_v = tile["keys"] * (row + padding + tile["value_size"] * values.size)
    tiles = tile["stages"] * (k_and_v + value_rows * padding)
    if not holds_queries:
        tiles += tile["queries"] * (row + padding)
    passing_through = tile["queries"] * max(80, logits.slice_depth * logits.size + padding)
    tables = 72 * tile["keys"] + 4 * tile["queries"] + 256
    return max(tiles, passing_through) + tables <= target.shared_bytes


RULES = (
    takes("input", "e4m3", "e4m3fnuz", "int8", "fp16", "bf16"),
    takes("value", "e4m3", "e4m3fnuz", "int8", "fp16", "bf16"),
    FNUZ_IS_NATIVE,
    multiple_of("head_size", 16),
    multiple_of("value_size", 16),
    one_of("keys", 16, 32, 64, 128),
    one_of("waves", 1, 2, 4, 8),
    one_of("stages", 1, 2),
    Rule("each wave has 16, 32 or 64 of tile.queries", waves_share_queries),
    Rule("tile.keys fills whole instructions, and each key has a thread", keys_suit_block),
    Rule("the tiles of Q, K and V fit in the target's shared memory", fits_shared_memory),
)

PORTABLE = Kernel(
    name="portable",
    header="gpu/portable/attention/attention.hpp",
    cpp="Attention",
    families=("nvidia", "amd"),
    tile_fields=("head_size", "value_size", "queries", "keys", "waves", "stages"),
    tile_name="d{head_size}_{queries}x{keys}_portable",
    rules=(HAS_MATRIX_UNITS, *RULES),
    matrix_products=matrix_products,
)

DL = with_dot_products(
    PORTABLE,
    name="dl",
    cpp="DlAttention",
    tile_name="d{head_size}_{queries}x{keys}_dl",
)

KERNELS = (PORTABLE, DL)
