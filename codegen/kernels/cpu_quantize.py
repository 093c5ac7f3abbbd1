"""library/cpu/quantize.hpp and update_multipliers.hpp. They choose their tiles at run time."""

from codegen.model import Kernel


def cpu_kernel(header: str, cpp: str) -> Kernel:
    return Kernel(
        name="cpu",
        header=f"cpu/{header}",
        cpp=f"cpu::{cpp}",
        families=("cpu",),
        tile_fields=(),
        tile_name="",
    )


QUANTIZE = cpu_kernel("quantize.hpp", "Quantize")
DEQUANTIZE = cpu_kernel("quantize.hpp", "Dequantize")
QUANT_MAX = cpu_kernel("quantize.hpp", "QuantMax")
UPDATE_MULTIPLIERS = cpu_kernel("update_multipliers.hpp", "UpdateMultipliers")
