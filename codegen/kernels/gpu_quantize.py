"""library/gpu/quantize_*.hpp, dequantize.hpp and update_multipliers.hpp"""

from codegen.kernels.rules import multiple_of, one_of
from codegen.kernels.untiled import gpu_kernel
from codegen.model import Kernel, Rule


def spans(name: str, cpp: str) -> Kernel:
    return Kernel(
        name=name,
        header="gpu/quantize_spans.hpp",
        cpp=f"gpu::{cpp}",
        families=("nvidia", "amd"),
        tile_fields=("threads", "elements"),
        tile_name=f"{{threads}}x{{elements}}_{name}",
        rules=(one_of("threads", 64, 128, 256, 512, 1024), multiple_of("elements", 8)),
    )


def tiles(name: str, cpp: str) -> Kernel:
    return Kernel(
        name=name,
        header="gpu/quantize_tiles.hpp",
        cpp=f"gpu::{cpp}",
        families=("nvidia", "amd"),
        tile_fields=("rows", "columns"),
        tile_name=f"{{rows}}x{{columns}}_{name}",
        rules=(
            one_of("rows", 64, 128),
            one_of("columns", 64, 128, 256),
            Rule(
                "tile.columns is at least tile.rows",
                lambda instance: instance.tile["columns"] >= instance.tile["rows"],
            ),
        ),
    )


QUANTIZE = (
    spans("spans", "QuantizeSpans"),
    spans("gated", "QuantizeGatedSpans"),
    tiles("tiles", "QuantizeTiles"),
    tiles("gated_tiles", "QuantizeGatedTiles"),
    gpu_kernel("quantize_general.hpp", "QuantizeGeneral", "general"),
)
QUANT_MAX = (
    spans("spans", "QuantMaxSpans"),
    tiles("tiles", "QuantMaxTiles"),
    gpu_kernel("quantize_general.hpp", "QuantMaxGeneral", "general"),
)
DEQUANTIZE = (
    gpu_kernel("dequantize.hpp", "DequantizeVectors", "vectors"),
    gpu_kernel("dequantize.hpp", "DequantizeGeneral", "general"),
)
UPDATE_MULTIPLIERS = gpu_kernel("update_multipliers.hpp", "UpdateMultipliers", "general")
