"""The operations on heads' rows that come before and after attention."""

from dataclasses import replace

from codegen.kernels.rules import one_of, takes
from codegen.kernels.untiled import cpu_kernel, gpu_kernel
from codegen.model import Operation, Rule

REAL = ("fp32", "fp16", "bf16")
CODES = ("e4m3", "e4m3fnuz", "int8")

FILLS_WAVES = Rule(
    "tile.rows_at_once is at least half a wave",
    lambda instance: 2 * instance.tile["rows_at_once"] >= instance.target.wave_size,
)

APPEND_KV = Operation(
    name="append_kv",
    roles=("input",),
    optional_roles=("codes",),
    rules=(
        takes("input", *REAL),
        Rule(
            f"types.codes is one of {', '.join(CODES)}",
            lambda instance: "codes" not in instance.types or instance.types["codes"].name in CODES,
        ),
    ),
    kernels=(
        cpu_kernel("heads/append_kv.hpp", "AppendKv"),
        gpu_kernel("heads/append_kv.hpp", "AppendKv"),
    ),
)

QUANTIZE_HEADS = Operation(
    name="quantize_heads",
    roles=("input", "codes"),
    rules=(takes("input", *REAL), takes("codes", *CODES)),
    kernels=(
        cpu_kernel("heads/quantize_heads.hpp", "QuantizeHeads"),
        replace(
            gpu_kernel("heads/quantize_heads.hpp", "QuantizeHeads"),
            tile_fields=("rows_at_once",),
            tile_name="rows{rows_at_once}",
            rules=(one_of("rows_at_once", 16, 32), FILLS_WAVES),
        ),
    ),
)

MERGE_ATTENTION = Operation(
    name="merge_attention",
    roles=("input",),
    rules=(takes("input", *REAL),),
    kernels=(
        cpu_kernel("heads/merge_attention.hpp", "MergeAttention"),
        gpu_kernel("heads/merge_attention.hpp", "MergeAttention"),
    ),
)
