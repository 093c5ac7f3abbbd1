"""library/cpu/gemm/"""

from dataclasses import replace

from codegen.kernels.rules import multiple_of, runs_on, takes
from codegen.matrix import multiplies
from codegen.model import Kernel

FORMATS = ("e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz", "int8", "fp16", "bf16", "fp32", "fp64")
TILE_RULES = (multiple_of("rows", 32), multiple_of("columns", 64))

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
    header="cpu/gemm/int8.hpp",
    cpp="VnniGemm",
    rules=(runs_on("vnni"), takes("a", "int8"), *TILE_RULES),
)
AMX = replace(
    CPU,
    name="amx",
    header="cpu/gemm/int8.hpp",
    cpp="AmxGemm",
    rules=(runs_on("amx"), takes("a", "int8"), *TILE_RULES),
    matrix_products=lambda _: [multiplies("int8", "int8", 16, 16, 64)],
)

KERNELS = (CPU, VNNI, AMX)
