"""library/cpu/quantize/. These kernels choose their tiles at run time."""

from codegen.kernels.untiled import cpu_kernel

QUANTIZE = cpu_kernel("quantize/quantize.hpp", "Quantize")
DEQUANTIZE = cpu_kernel("quantize/quantize.hpp", "Dequantize")
QUANT_MAX = cpu_kernel("quantize/quantize.hpp", "QuantMax")
UPDATE_MULTIPLIERS = cpu_kernel("quantize/update_multipliers.hpp", "UpdateMultipliers")
