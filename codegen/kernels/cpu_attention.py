"""library/cpu/attention/"""

from dataclasses import replace

from codegen.kernels.rules import multiple_of, one_of, runs_on, takes
from codegen.matrix import multiplies
from codegen.model import Kernel

TILE_RULES = (multiple_of("queries", 6), one_of("keys", 64, 128))
EXACT_IN_BF16 = ("e4m3", "int8", "bf16")
BF16_RULES = (takes("input", *EXACT_IN_BF16), takes("value", *EXACT_IN_BF16), *TILE_RULES)

CPU = Kernel(
    name="cpu",
    header="cpu/attention/attention.hpp",
    cpp="Attention",
    families=("cpu",),
    tile_fields=("queries", "keys"),
    tile_name="{queries}x{keys}",
    rules=(takes("input", "e4m3", "e4m3fnuz", "int8", "fp16", "bf16", "fp32"), *TILE_RULES),
)
BF16_DOT = replace(
    CPU,
    name="bf16_dot",
    header="cpu/attention/extensions.hpp",
    cpp="Bf16DotAttention",
    rules=(runs_on("avx512bf16"), *BF16_RULES),
)
AMX_BF16 = replace(
    BF16_DOT,
    name="amx_bf16",
    cpp="AmxAttention",
    rules=(runs_on("amx"), *BF16_RULES),
    matrix_products=lambda _: [multiplies("bf16", "bf16", 16, 16, 32)],
)

KERNELS = (CPU, BF16_DOT, AMX_BF16)
