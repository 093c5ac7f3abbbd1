"""library/cpu/gemm/"""

from dataclasses import replace

from codegen.kernels.rules import multiple_of, runs_on, takes
from codegen.matrix import multiplies
from codegen.model import Kernel, Rule

FORMATS = ("e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz", "int8", "fp16", "bf16", "fp32", "fp64")
TILE_RULES = (multiple_of("rows", 32), multiple_of("columns", 64))
INT8_RULES = (takes("a", "int8"), takes("b", "int8"), *TILE_RULES)
BF16_RULES = (
    takes("a", "e4m3", "e5m2", "int8", "bf16"),
    Rule(
        "int8 with int8 has engines of its own",
        lambda instance: {instance.type_of(role).name for role in "ab"} != {"int8"},
    ),
    *TILE_RULES,
)

CPU = Kernel(
    name="cpu",
    header="cpu/gemm/gemm.hpp",
    cpp="Gemm",
    families=("cpu",),
    tile_fields=("rows", "columns"),
    tile_name="{rows}x{columns}",
    rules=(takes("a", *FORMATS), *TILE_RULES),
)
VNNI = replace(
    CPU,
    name="vnni",
    header="cpu/gemm/extensions.hpp",
    cpp="VnniGemm",
    rules=(runs_on("vnni"), *INT8_RULES),
)
AMX = replace(
    CPU,
    name="amx",
    header="cpu/gemm/extensions.hpp",
    cpp="AmxGemm",
    rules=(runs_on("amx"), *INT8_RULES),
    matrix_products=lambda _: [multiplies("int8", "int8", 16, 16, 64)],
)
BF16_DOT = replace(
    VNNI, name="bf16_dot", cpp="Bf16DotGemm", rules=(runs_on("avx512bf16"), *BF16_RULES)
)
AMX_BF16 = replace(
    AMX,
    name="amx_bf16",
    cpp="AmxBf16Gemm",
    rules=(runs_on("amx"), *BF16_RULES),
    matrix_products=lambda _: [multiplies("bf16", "bf16", 16, 16, 32)],
)

KERNELS = (CPU, VNNI, AMX, BF16_DOT, AMX_BF16)
