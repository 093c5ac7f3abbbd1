"""library/gpu/quantize_*.hpp, dequantize.hpp and update_multipliers.hpp"""

from codegen.kernels.rules import multiple_of, one_of
from codegen.model import Kernel, Rule


def untiled(name: str, header: str, cpp: str) -> Kernel:
    return Kernel(
        name=name,
        header=f"gpu/{header}",
        cpp=f"gpu::{cpp}",
        families=("nvidia", "amd"),
        tile_fields=(),
        tile_name=name,
    )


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
    untiled("general", "quantize_general.hpp", "QuantizeGeneral"),
)
QUANT_MAX = (
    spans("spans", "QuantMaxSpans"),
    tiles("tiles", "QuantMaxTiles"),
    untiled("general", "quantize_general.hpp", "QuantMaxGeneral"),
)
DEQUANTIZE = (
    untiled("vectors", "dequantize.hpp", "DequantizeVectors"),
    untiled("general", "dequantize.hpp", "DequantizeGeneral"),
)
UPDATE_MULTIPLIERS = untiled("general", "update_multipliers.hpp", "UpdateMultipliers")
