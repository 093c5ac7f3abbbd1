"""library/gpu/hopper/attention/attention.hpp"""

from dataclasses import replace
from functools import partial

from codegen.kernels.rules import one_of, runs_on, takes
from codegen.matrix import Product, multiplies
from codegen.model import Instance, Kernel, Rule


def is_fp8(instance: Instance) -> bool:
    return instance.types["input"].size == 1


def keys_suit_scales(instance: Instance) -> bool:
    return not is_fp8(instance) or instance.tile["keys"] == 128


def fits_registers(instance: Instance) -> bool:
    """The output and a tile's scores, at two columns a register, leave room for the rest."""
    tile = instance.tile
    registers = 240 if tile["queries"] == 128 else 160
    return (tile["value_size"] + tile["keys"]) // 2 + 32 <= registers


def row_bytes(instance: Instance, field: str) -> int:
    """Past 64 columns, a tile is made of whole panels of 128 bytes."""
    size = instance.tile[field] * instance.types["input"].size
    return size if size == 64 else -(-size // 128) * 128


def fits_shared_memory(instance: Instance) -> bool:
    """FP8 values arrive in two buffers, and lie transposed above eight rows of ones."""
    tile = instance.tile
    queries_and_keys = tile["queries"] + tile["stages"] * tile["keys"]
    arriving = (2 if is_fp8(instance) else tile["stages"]) * tile["keys"]
    transposed = is_fp8(instance) * tile["stages"] * (tile["value_size"] + 8) * tile["keys"]
    tiles = (
        queries_and_keys * row_bytes(instance, "head_size")
        + arriving * row_bytes(instance, "value_size")
        + transposed
    )
    return tiles < instance.target.shared_bytes


def matrix_products(instance: Instance, is_fast: bool = False) -> list[Product]:
    """The scores, then the output, whose last part in FP8 has 8 more columns, of ones."""
    dtype, tile = instance.types["input"], instance.tile
    scores, output = tile["keys"], [tile["value_size"]]
    if is_fp8(instance):
        if tile["head_size"] > 128 and not is_fast:
            scores //= 2
        if tile["value_size"] > 128:
            output = [128, 128] if is_fast else [64] * 4
        output[-1] += 8
    widths = (scores, *output)
    return [multiplies(dtype.name, dtype.name, 64, n, 32 // dtype.size) for n in widths]


HOPPER = Kernel(
    name="hopper",
    header="gpu/hopper/attention/attention.hpp",
    cpp="Attention",
    families=("nvidia",),
    tile_fields=("head_size", "value_size", "queries", "keys", "stages"),
    tile_name="d{head_size}_{queries}x{keys}",
    rules=(
        runs_on("sm_90"),
        takes("input", "e4m3", "fp16", "bf16"),
        Rule("q, k and v have one type", lambda instance: "value" not in instance.types),
        one_of("head_size", 64, 96, 128, 192, 256),
        one_of("value_size", 64, 96, 128, 256),
        one_of("queries", 128, 192),
        one_of("keys", 64, 80, 96, 128),
        one_of("stages", 2, 3, 4),
        Rule("an FP8 tile has 128 keys, one block of scales", keys_suit_scales),
        Rule("the output and the scores fit in a thread's registers", fits_registers),
        Rule("the tiles fit in shared memory", fits_shared_memory),
    ),
    matrix_products=matrix_products,
)

ADJUSTING = replace(
    HOPPER,
    name="hopper_adjusting",
    cpp="ModifiedAttention",
    tile_name="d{head_size}_{queries}x{keys}_adjusting",
)

FAST = replace(
    HOPPER,
    name="hopper_fast",
    cpp="FastAttention",
    tile_name="d{head_size}_{queries}x{keys}_fast",
    rules=(*HOPPER.rules, takes("input", "e4m3")),
    matrix_products=partial(matrix_products, is_fast=True),
)

KERNELS = (HOPPER, ADJUSTING, FAST)
