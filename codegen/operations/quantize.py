"""Casts to and from the 8-bit formats, and delayed scaling."""

from codegen.kernels import cpu_quantize, gpu_quantize
from codegen.kernels.rules import takes
from codegen.model import Operation

REAL = ("fp32", "fp16", "bf16")
FORMATS = ("e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz", "hif8", "int8")

QUANTIZE = Operation(
    name="quantize",
    roles=("input", "output"),
    rules=(takes("input", *REAL), takes("output", *FORMATS)),
    kernels=(cpu_quantize.QUANTIZE, *gpu_quantize.QUANTIZE),
)

DEQUANTIZE = Operation(
    name="dequantize",
    roles=("input", "output"),
    rules=(takes("input", *FORMATS), takes("output", *REAL)),
    kernels=(cpu_quantize.DEQUANTIZE, *gpu_quantize.DEQUANTIZE),
)

QUANT_MAX = Operation(
    name="quant_max",
    roles=("input", "output"),
    rules=QUANTIZE.rules,
    kernels=(cpu_quantize.QUANT_MAX, *gpu_quantize.QUANT_MAX),
)

UPDATE_MULTIPLIERS = Operation(
    name="update_multipliers",
    roles=("format",),
    rules=(takes("format", *FORMATS),),
    kernels=(cpu_quantize.UPDATE_MULTIPLIERS, gpu_quantize.UPDATE_MULTIPLIERS),
)
