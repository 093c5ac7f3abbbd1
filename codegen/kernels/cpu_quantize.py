"""library/cpu/quantize.hpp and update_multipliers.hpp. They choose their tiles at run time."""

from codegen.kernels.untiled import cpu_kernel

QUANTIZE = cpu_kernel("quantize.hpp", "Quantize")
DEQUANTIZE = cpu_kernel("quantize.hpp", "Dequantize")
QUANT_MAX = cpu_kernel("quantize.hpp", "QuantMax")
UPDATE_MULTIPLIERS = cpu_kernel("update_multipliers.hpp", "UpdateMultipliers")
