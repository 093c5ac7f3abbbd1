"""library/gpu/portable/attention/"""

from dataclasses import replace

from codegen.dtypes import DTYPES
from codegen.kernels.lowering import (
    Instruction,
    fnuz_is_native,
    instruction_for,
    is_native,
    with_and_without_matrix_units,
)
from codegen.kernels.rules import multiple_of, one_of, takes
from codegen.model import Instance, Kernel, Rule


def instructions(instance: Instance) -> dict[str, Instruction]:
    """Codes that are not multiplied as they are become fp16, which holds them exactly."""
    query, value, target = instance.type_of("input"), instance.type_of("value"), instance.target
    has_units = not instance.kernel.is_dl
    is_fp8 = query.is_fp8 and is_native(target, query.name) and not target.emulates_fp8_mma
    qk = query.name if query.is_half or (has_units and (is_fp8 or not query.is_fp8)) else "fp16"
    pv = value.name if value.is_half or (has_units and is_fp8) else "fp16"
    return {
        "ForLogits": instruction_for(instance, qk, qk, instance.tile["head_size"]),
        "ForValues": instruction_for(instance, pv, pv, instance.tile["keys"]),
    }


def waves_share_queries(instance: Instance) -> bool:
    return instance.tile["queries"] / instance.tile["waves"] in (16, 32, 64)


def keys_fill_a_read(instance: Instance) -> bool:
    """A read of V gives a row one byte for each lane of the wave."""
    product, keys = instructions(instance)["ForValues"].product, instance.tile["keys"]
    return not product or keys * DTYPES[product.a].bits >= 8 * instance.target.wave_size


PORTABLE = Kernel(
    name="portable",
    header="gpu/portable/attention/attention.hpp",
    cpp="Attention",
    families=("nvidia", "amd"),
    tile_fields=("head_size", "value_size", "queries", "keys", "waves", "stages"),
    tile_name="d{head_size}_{queries}x{keys}_portable",
    rules=(
        takes("input", "e4m3", "e4m3fnuz", "int8", "fp16", "bf16"),
        takes("value", "e4m3", "e4m3fnuz", "int8", "fp16", "bf16"),
        fnuz_is_native("value"),
        multiple_of("head_size", 16),
        multiple_of("value_size", 16),
        one_of("keys", 16, 32, 64, 128),
        one_of("waves", 1, 2, 4, 8),
        one_of("stages", 1, 2),
        Rule("each wave has 16, 32 or 64 of tile.queries", waves_share_queries),
        Rule("tile.keys fills a whole read of V", keys_fill_a_read),
    ),
)

SIMT = Kernel(
    name="simt",
    header="gpu/portable/attention/simt.hpp",
    cpp="SimtAttention",
    families=("nvidia", "amd"),
    tile_fields=("head_size", "value_size", "queries", "keys"),
    tile_name="d{head_size}_{queries}x{keys}_simt",
    rules=(
        takes("input", "fp32", "int8"),
        fnuz_is_native("value"),
        multiple_of("value_size", 64),
        one_of("queries", 64),
        one_of("keys", 64),
    ),
)

PLAIN = with_and_without_matrix_units(
    PORTABLE, instructions, dl_name="dl", dl_tile_name="d{head_size}_{queries}x{keys}_dl"
)


def with_dropout(kernel: Kernel, name: str) -> Kernel:
    return replace(
        kernel,
        name=name,
        tile_name=f"{kernel.tile_name}_dropout",
        rules=(takes("input", "fp16", "bf16"), takes("value", "fp16", "bf16"), *kernel.rules),
        derived=lambda instance: {**instructions(instance), "drops": 1},
    )


KERNELS = (*PLAIN, with_dropout(PLAIN[0], "dropout"), with_dropout(PLAIN[1], "dropout_dl"), SIMT)
