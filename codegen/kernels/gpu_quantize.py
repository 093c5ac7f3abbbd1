"""library/gpu/portable/quantize/"""

from codegen.kernels.rules import multiple_of, one_of
from codegen.kernels.untiled import gpu_kernel
from codegen.model import Kernel, Rule


def spans(name: str, cpp: str) -> Kernel:
    return Kernel(
        name=name,
        header="gpu/portable/quantize/spans.hpp",
        cpp=cpp,
        families=("nvidia", "amd"),
        tile_fields=("threads", "elements"),
        tile_name=f"{{threads}}x{{elements}}_{name}",
        rules=(one_of("threads", 64, 128, 256, 512, 1024), multiple_of("elements", 8)),
    )


def rotated(name: str, cpp: str) -> Kernel:
    return Kernel(
        name=name,
        header="gpu/portable/quantize/rotated.hpp",
        cpp=cpp,
        families=("nvidia", "amd"),
        tile_fields=("threads",),
        tile_name=f"{{threads}}_{name}",
        rules=(one_of("threads", 64, 128, 256, 512, 1024),),
    )


def tiles(name: str, cpp: str) -> Kernel:
    return Kernel(
        name=name,
        header="gpu/portable/quantize/tiles.hpp",
        cpp=cpp,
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
    rotated("rotated", "QuantizeRotated"),
    rotated("gated_rotated", "QuantizeGatedRotated"),
    tiles("tiles", "QuantizeTiles"),
    tiles("gated_tiles", "QuantizeGatedTiles"),
    gpu_kernel("quantize/general.hpp", "QuantizeGeneral", "general"),
)
QUANT_MAX = (
    spans("spans", "QuantMaxSpans"),
    tiles("tiles", "QuantMaxTiles"),
    gpu_kernel("quantize/general.hpp", "QuantMaxGeneral", "general"),
)
DEQUANTIZE = (
    gpu_kernel("quantize/dequantize.hpp", "DequantizeVectors", "vectors"),
    gpu_kernel("quantize/dequantize.hpp", "DequantizeGeneral", "general"),
)
UPDATE_MULTIPLIERS = gpu_kernel("quantize/update_multipliers.hpp", "UpdateMultipliers", "general")
