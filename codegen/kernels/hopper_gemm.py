"""library/gpu/hopper/gemm/gemm.hpp"""

from dataclasses import replace

from codegen.kernels.rules import HAS_WGMMA, one_of, scale_key, scales_depth, takes
from codegen.matrix import Product, multiplies
from codegen.model import Instance, Kernel, Rule

FP8 = ("e4m3", "e5m2")
UPRIGHT_STEP = 32
WIDEST_UPRIGHT_MMA = 192


def row_step(instance: Instance) -> int:
    """wgmma has only every other size for int8."""
    return 16 if instance.types["a"].name == "int8" else 8


def sums_in_place(instance: Instance) -> bool:
    is_fast = instance.kernel.name == "hopper_fast"
    return not scales_depth(instance) and (is_fast or not instance.types["a"].is_fp8)


def transposed_products(instance: Instance) -> list[Product]:
    a, b = instance.types["a"], instance.types["b"]
    least = 16 if sums_in_place(instance) else row_step(instance)
    sizes = range(least, instance.tile["rows"] + 1, row_step(instance))
    return [multiplies(b.name, a.name, 64, size, 256 // a.bits) for size in sizes]


def upright_products(instance: Instance) -> list[Product]:
    a, b = instance.types["a"], instance.types["b"]
    sizes = range(64, min(instance.tile["columns"], WIDEST_UPRIGHT_MMA) + 1, UPRIGHT_STEP)
    halves = range(WIDEST_UPRIGHT_MMA + UPRIGHT_STEP, instance.tile["columns"] + 1, UPRIGHT_STEP)
    return [multiplies(a.name, b.name, 64, n, 32) for n in {*sizes, *(n // 2 for n in halves)}]


def mixed_step(instance: Instance) -> int:
    """Each size has its own main loop, so a larger tile has them further apart."""
    rows = instance.tile["rows"]
    return 8 if rows <= 32 else 16 if rows <= 160 else 32


def mixed_products(instance: Instance) -> list[Product]:
    a, step, rows = instance.types["a"], mixed_step(instance), instance.tile["rows"]
    sizes = range(64 if rows > 128 else step, rows + 1, step)
    return [multiplies(a.name, a.name, 64, size, 256 // a.bits) for size in sizes]


def can_fold(instance: Instance) -> bool:
    a, b = instance.types["a"].name, instance.types["b"].name
    return a == "bf16" or (a, b) == ("fp16", "e2m1")


def widths_match(instance: Instance) -> bool:
    return instance.types["a"].bits == instance.types["b"].bits


TYPE_RULES = (
    HAS_WGMMA,
    takes("a", *FP8, "int8", "fp16", "bf16"),
    Rule("a and b have the same width", widths_match),
)

HOPPER = Kernel(
    name="hopper",
    header="gpu/hopper/gemm/gemm.hpp",
    cpp="Gemm",
    families=("nvidia",),
    tile_fields=("rows", "columns"),
    tile_name="{rows}x{columns}",
    rules=(
        *TYPE_RULES,
        one_of("rows", *range(16, 257, 16)),
        one_of("columns", 64, 128, 192, 256),
    ),
    matrix_products=transposed_products,
    derived=lambda instance: {"step": row_step(instance)},
)

MIXED = replace(
    HOPPER,
    name="hopper_mixed",
    header="gpu/hopper/gemm/mixed_gemm.hpp",
    cpp="MixedGemm",
    rules=(
        HAS_WGMMA,
        takes("a", "fp16", "bf16", "e4m3", "int8"),
        takes("b", "int4", "e2m1", "e4m3", "int8"),
        Rule(
            "a has 16 bits, or b is int4",
            lambda instance: instance.types["a"].is_half or instance.types["b"].name == "int4",
        ),
        one_of("rows", *range(16, 161, 16), 192, 224, 256),
        one_of("columns", 64, 128, 192, 256),
    ),
    matrix_products=mixed_products,
    derived=lambda instance: {"step": mixed_step(instance)},
)

KERNELS = (
    HOPPER,
    MIXED,
    replace(
        MIXED,
        name="hopper_folded",
        cpp="FoldedGemm",
        tile_name="{rows}x{columns}_folded",
        rules=(*MIXED.rules, Rule("a has the range for b's scales", can_fold)),
    ),
    replace(MIXED, name="hopper_widened", cpp="WidenedGemm", tile_name="{rows}x{columns}_widened"),
    replace(
        HOPPER,
        name="hopper_upright",
        cpp="UprightGemm",
        rules=(
            *TYPE_RULES,
            one_of("rows", 64, 128),
            one_of("columns", *range(64, 257, UPRIGHT_STEP)),
            Rule("the scales are in blocks", lambda instance: scale_key(instance) == "blockscale"),
        ),
        matrix_products=upright_products,
        derived=lambda _: {"step": UPRIGHT_STEP},
    ),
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
