"""library/gpu/hopper/gemm/gemm.hpp"""

from dataclasses import replace
from functools import partial

from codegen.kernels.rules import one_of, runs_on, scale_key, scales_depth, takes
from codegen.matrix import Product, multiplies
from codegen.model import Instance, Kernel, Rule

FP8 = ("e4m3", "e5m2")
NARROWEST = 32  # It has a single warpgroup.


def own_columns(instance: Instance, is_fast: bool) -> int:
    """The width of each warpgroup's part of the tile."""
    promotes = scales_depth(instance) or (instance.types["a"].name in FP8 and not is_fast)
    columns = instance.tile["columns"]
    if columns == NARROWEST:
        return columns
    return columns // 2 if instance.tile["rows"] == 64 or (promotes and columns > 192) else columns


def widths_match(instance: Instance) -> bool:
    return instance.types["a"].size == instance.types["b"].size


def narrowest_has_64_rows(instance: Instance) -> bool:
    return instance.tile["columns"] != NARROWEST or instance.tile["rows"] == 64


def one_scale_covers_half(instance: Instance) -> bool:
    return scale_key(instance) != "blockscale" or 128 % own_columns(instance, False) == 0


def matrix_products(instance: Instance, is_fast: bool) -> list[Product]:
    a, b = instance.types["a"], instance.types["b"]
    return [multiplies(a.name, b.name, 64, own_columns(instance, is_fast), 32 // a.size)]


HOPPER = Kernel(
    name="hopper",
    header="gpu/hopper/gemm/gemm.hpp",
    cpp="Gemm",
    families=("nvidia",),
    tile_fields=("rows", "columns"),
    tile_name="{rows}x{columns}",
    rules=(
        runs_on("sm_90"),
        takes("a", *FP8, "int8", "fp16", "bf16"),
        Rule("a and b have the same width", widths_match),
        one_of("rows", 64, 128),
        one_of("columns", NARROWEST, 64, 128, 192, 256),
        Rule(f"a tile of {NARROWEST} columns has 64 rows", narrowest_has_64_rows),
        Rule("one block scale of b covers a warpgroup's columns", one_scale_covers_half),
    ),
    matrix_products=partial(matrix_products, is_fast=False),
)

KERNELS = (
    HOPPER,
    replace(
        HOPPER,
        name="hopper_fast",
        cpp="FastGemm",
        tile_name="{rows}x{columns}_fast",
        rules=(
            *HOPPER.rules,
            takes("a", *FP8),
            Rule("the scales span K", lambda instance: not scales_depth(instance)),
        ),
        matrix_products=partial(matrix_products, is_fast=True),
    ),
)
