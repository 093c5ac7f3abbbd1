"""library/gpu/hopper/attention/attention.hpp"""

from dataclasses import replace
from functools import partial

from codegen.kernels.rules import HAS_WGMMA, one_of, takes
from codegen.matrix import Product, multiplies
from codegen.model import Instance, Kernel, Rule


def keys_suit_scales(instance: Instance) -> bool:
    return not instance.types["input"].is_quantized or instance.tile["keys"] == 128


def matrix_products(instance: Instance, is_fast: bool = False) -> list[Product]:
    """The scores, then the output, whose last part in FP8 has 8 more columns, of ones."""
    dtype, tile = instance.types["input"], instance.tile
    scores, output = tile["keys"], [tile["value_size"]]
    if dtype.is_fp8:
        if tile["head_size"] > 128 and not is_fast:
            scores //= 2
        if tile["value_size"] > 128:
            output = [128, 128] if is_fast else [64] * 4
        output[-1] += 8
    widths = (scores, *output)
    return [multiplies(dtype.name, dtype.name, 64, n, 256 // dtype.bits) for n in widths]


HOPPER = Kernel(
    name="hopper",
    header="gpu/hopper/attention/attention.hpp",
    cpp="Attention",
    families=("nvidia",),
    tile_fields=("head_size", "value_size", "queries", "keys", "stages"),
    tile_name="d{head_size}_{queries}x{keys}",
    rules=(
        HAS_WGMMA,
        takes("input", "e4m3", "fp16", "bf16"),
        Rule("q, k and v have one type", lambda instance: "value" not in instance.types),
        one_of("head_size", 64, 96, 128, 192, 256),
        one_of("value_size", 64, 96, 128, 256),
        one_of("queries", 128, 192),
        one_of("keys", 64, 80, 96, 128),
        one_of("stages", 2, 3, 4),
        Rule("an FP8 tile has 128 keys, one block of scales", keys_suit_scales),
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
