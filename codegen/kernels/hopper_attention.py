"""library/gpu/hopper/attention/"""

from dataclasses import replace
from functools import partial

from codegen.dtypes import DTYPES
from codegen.kernels.rules import HAS_WGMMA, ONE_CACHE_TYPE, one_of, takes
from codegen.matrix import Product, multiplies
from codegen.model import Instance, Kernel, Rule

ONE_TYPE = Rule("q, k and v have one type", lambda instance: "value" not in instance.types)


def keys_suit_scales(instance: Instance) -> bool:
    return not instance.types["input"].is_quantized or instance.tile["keys"] == 128


def matrix_products(instance: Instance, is_fast: bool = False) -> list[Product]:
    """The scores, then the output, whose last part in FP8 has 8 more columns, of ones."""
    dtype, tile = instance.types["input"], instance.tile
    scores, output = [tile["keys"]], [tile["value_size"]]
    if dtype.is_fp8:
        if tile["head_size"] > 128 and not is_fast:
            scores.append(64 if instance.kernel.name == "hopper" else 32)
        if tile["value_size"] > 128:
            output = [128, 128] if is_fast else [64] * 4
        output[-1] += 8
    widths = (*scores, *output)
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
        ONE_TYPE,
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

PACKED = replace(
    HOPPER,
    name="hopper_packed",
    header="gpu/hopper/attention/packed.hpp",
    cpp="PackedAttention",
    tile_name="d{head_size}_{queries}x{keys}_packed",
    rules=(*HOPPER.rules, one_of("queries", 128)),
)


def widened_products(instance: Instance) -> list[Product]:
    query, value, tile = instance.type_of("input"), instance.type_of("value"), instance.tile
    qk = "int8" if query.name == "int8" else "fp16"
    pv = value.name if value.is_half else "fp16"
    return [
        multiplies(qk, qk, 64, tile["keys"], 256 // DTYPES[qk].bits),
        multiplies(pv, pv, 64, min(tile["value_size"], 128), 16),
    ]


WIDENER_RULES = (
    HAS_WGMMA,
    one_of("head_size", 64, 128, 256),
    one_of("value_size", 64, 128, 256),
    one_of("queries", 128),
    one_of("keys", 32, 64, 128),
    one_of("stages", 2, 3, 4),
)

WIDENING = replace(
    PACKED,
    name="hopper_widening",
    cpp="WideningAttention",
    tile_name="d{head_size}_{queries}x{keys}_widening",
    rules=(*WIDENER_RULES, takes("input", "e4m3", "fp16", "bf16"), takes("value", "e4m3", "int8")),
    matrix_products=widened_products,
)

INT8 = replace(
    PACKED,
    name="hopper_int8",
    cpp="Int8Attention",
    rules=(*WIDENER_RULES, takes("input", "int8"), takes("value", "e4m3", "int8", "fp16", "bf16")),
    matrix_products=widened_products,
)


def mla_products(instance: Instance) -> list[Product]:
    cache = instance.type_of("value")
    name = cache.name if cache.is_half else "fp16"
    return [multiplies(name, name, 64, n, 16) for n in (instance.tile["keys"], 256)]


MLA = Kernel(
    name="hopper_mla",
    header="gpu/hopper/attention/mla.hpp",
    cpp="Mla",
    families=("nvidia",),
    tile_fields=("head_size", "queries", "keys", "stages"),
    tile_name="d{head_size}_{queries}x{keys}_mla",
    rules=(
        HAS_WGMMA,
        takes("input", "e4m3", "int8", "fp16", "bf16"),
        takes("value", "e4m3", "int8", "fp16", "bf16"),
        ONE_CACHE_TYPE,
        one_of("head_size", 576),
        one_of("queries", 64),
        one_of("keys", 64),
        one_of("stages", 2, 3, 4),
    ),
    matrix_products=mla_products,
)

KERNELS = (HOPPER, ADJUSTING, FAST, PACKED, WIDENING, INT8, MLA)
