"""library/gpu/hopper/gemm/gemm.hpp"""

from dataclasses import replace

from codegen.kernels.rules import HAS_WGMMA, one_of, scale_key, scales_depth, takes
from codegen.matrix import Product, multiplies
from codegen.model import Instance, Kernel, Rule

FP8 = ("e4m3", "e5m2")
NARROWEST = 32  # It has a single warpgroup.


def own_columns(instance: Instance) -> int:
    """The width of each warpgroup's part of the tile. They lie side by side if there are too few
    rows, or no registers for so wide a product."""
    is_fast = instance.kernel.name == "hopper_fast"
    promotes = scales_depth(instance) or (instance.types["a"].is_fp8 and not is_fast)
    columns = instance.tile["columns"]
    if columns == NARROWEST:
        return columns
    return columns // 2 if instance.tile["rows"] == 64 or (promotes and columns > 192) else columns


def widths_match(instance: Instance) -> bool:
    return instance.types["a"].bits == instance.types["b"].bits


def narrowest_has_64_rows(instance: Instance) -> bool:
    return instance.tile["columns"] != NARROWEST or instance.tile["rows"] == 64


def one_scale_covers_half(instance: Instance) -> bool:
    return scale_key(instance) != "blockscale" or 128 % own_columns(instance) == 0


def matrix_products(instance: Instance) -> list[Product]:
    a, b = instance.types["a"], instance.types["b"]
    return [multiplies(a.name, b.name, 64, own_columns(instance), 256 // a.bits)]


HOPPER = Kernel(
    name="hopper",
    header="gpu/hopper/gemm/gemm.hpp",
    cpp="Gemm",
    families=("nvidia",),
    tile_fields=("rows", "columns"),
    tile_name="{rows}x{columns}",
    rules=(
        HAS_WGMMA,
        takes("a", *FP8, "int8", "fp16", "bf16"),
        Rule("a and b have the same width", widths_match),
        one_of("rows", 64, 128),
        one_of("columns", NARROWEST, 64, 128, 192, 256),
        Rule(f"a tile of {NARROWEST} columns has 64 rows", narrowest_has_64_rows),
        Rule("one block scale of b covers a warpgroup's columns", one_scale_covers_half),
    ),
    matrix_products=matrix_products,
    derived=lambda instance: {"own_columns": own_columns(instance)},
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
    ),
)
