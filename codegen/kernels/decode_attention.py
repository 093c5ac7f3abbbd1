"""library/gpu/portable/decode/decode.hpp"""

from codegen.kernels.lowering import (
    Instruction,
    fnuz_is_native,
    instruction_for,
    with_and_without_matrix_units,
)
from codegen.kernels.rules import ONE_CACHE_TYPE, one_of, takes
from codegen.model import Instance, Kernel, Rule


def instructions(instance: Instance) -> dict[str, Instruction]:
    """A quantised cache is widened to fp16, which holds its values exactly."""
    cache = instance.type_of("value")
    element = "fp16" if cache.is_quantized else cache.name
    return {"Instruction": instruction_for(instance, element, element, 16)}


def target_has_stages(instance: Instance) -> bool:
    return instance.tile["stages"] == 2 or instance.target.family == "nvidia"


DECODE = Kernel(
    name="decode",
    header="gpu/portable/decode/decode.hpp",
    cpp="Decode",
    families=("nvidia", "amd"),
    tile_fields=("head_size", "keys", "waves", "stages"),
    tile_name="d{head_size}_16x{keys}_decode",
    rules=(
        takes("input", "e4m3", "e4m3fnuz", "int8", "fp16", "bf16"),
        ONE_CACHE_TYPE,
        fnuz_is_native("value"),
        one_of("head_size", 64, 128, 256, 512, 576),
        one_of("keys", 16, 32),
        one_of("waves", 1, 2, 4, 8, 16),
        one_of("stages", 2, 3, 4),
        Rule("tile.stages is 2 on AMD, where the next tile waits in registers", target_has_stages),
    ),
)

KERNELS = with_and_without_matrix_units(
    DECODE, instructions, dl_name="decode_dl", dl_tile_name="d{head_size}_16x{keys}_decodedl"
)
