"""The operations on heads' rows that come before and after attention."""

from dataclasses import replace

from codegen import arguments as kind
from codegen.arguments import Argument, Kind, Signature
from codegen.dtypes import REAL
from codegen.kernels.rules import one_of
from codegen.kernels.untiled import cpu_kernel, gpu_kernel
from codegen.model import Operation, Rule
from codegen.operations.attention import CODES

ROTARY = Kind(
    member="Rotary @{}",
    slots="Tensor? positions, Tensor? cos, Tensor? sin, bool @_interleaved, int @_offset, "
    "Tensor? @_axes",
    take="rotary()",
    annotation="tuple[Tensor | None, Tensor | None, Tensor | None, bool, int, Tensor | None]",
    fill="*@",
    to_c={
        **{name: f"@.{name}.to_c()" for name in ("positions", "cos", "sin")},
        "@_layout": "static_cast<qk_rotary_layout>(@.layout)",
        "@_offset": "@.offset",
        "@_axes": "@.axes.to_c()",
    },
    header="rotary",
)
PARTS = Kind(
    member="std::vector<AttentionPart> @{}",
    slots="Tensor[] outs, Tensor[] lses",
    take="parts()",
    annotation="tuple[list[Tensor], list[Tensor]]",
    fill="*@",
    to_c={"@": "@.data()", "part_count": "static_cast<std::int64_t>(@.size())"},
    header="attention_part",
)

FILLS_WAVES = Rule(
    "tile.rows_at_once is at least half a wave",
    lambda instance: 2 * instance.tile["rows_at_once"] >= instance.target.wave_size,
)

APPEND_KV = Operation(
    name="append_kv",
    signature=Signature(
        (
            Argument("k", kind.ROWS),
            Argument("v", kind.OPTIONAL_ROWS),
            Argument("slots", kind.INPUT),
            Argument("k_cache", kind.OUTPUT_OPERAND),
            Argument("v_cache", kind.OUTPUT_OPERAND),
            Argument("q", kind.OPTIONAL_ROWS),
            Argument("q_out", kind.OUTPUT_OPERAND),
            Argument("rotary", ROTARY),
            Argument("hadamard", kind.FLAG),
            Argument("k_mean", kind.OPTIONAL_ROWS),
            Argument("token_scales_given", kind.FLAG),
            Argument("smoothing", kind.OPTIONAL_ROWS),
        ),
        in_place=("q", "q_out.values"),
    ),
    roles=("input",),
    optional_roles=("codes",),
    accepts={"input": REAL, "codes": CODES, "cache": (*CODES, *REAL)},
    kernels=(
        cpu_kernel("heads/append_kv.hpp", "AppendKv"),
        gpu_kernel("heads/append_kv.hpp", "AppendKv"),
    ),
)

QUANTIZE_HEADS = Operation(
    name="quantize_heads",
    signature=Signature(
        (
            Argument("input", kind.ROWS, "x"),
            Argument("output", kind.OUTPUT_OPERAND),
            Argument("hadamard", kind.FLAG),
            Argument("mean", kind.ROWS_OR_OUTPUT),
            Argument("cu_seqlens", kind.INPUT),
            Argument("scales_given", kind.FLAG),
            Argument("mean_given", kind.FLAG),
            Argument("channel_factors", kind.OPTIONAL_ROWS),
        )
    ),
    roles=("input", "codes"),
    accepts={"input": REAL, "codes": CODES},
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
    signature=Signature(
        (Argument("parts", PARTS), Argument("out", kind.OUTPUT), Argument("lse", kind.OUTPUT))
    ),
    roles=("input",),
    accepts={"input": REAL},
    kernels=(
        cpu_kernel("heads/merge_attention.hpp", "MergeAttention"),
        gpu_kernel("heads/merge_attention.hpp", "MergeAttention"),
    ),
)
