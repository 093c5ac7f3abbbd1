"""Attention, forward and backward."""

from itertools import product

from codegen import arguments as kind
from codegen.arguments import Argument, Enum, Kind, Signature
from codegen.dtypes import HALF, REAL
from codegen.kernels import (
    attention_backward,
    cpu_attention,
    decode_attention,
    hopper_attention,
    portable_attention,
)
from codegen.model import Operation, Pairs, ScaleMode, Scales

CODES = ("e4m3", "e4m3fnuz", "int8")
TYPES = (*CODES, *HALF, "fp32")

MASK_ALIGNMENT = Enum(
    "MaskAlignment",
    "qk_mask_alignment",
    {"bottom_right": "QK_MASK_BOTTOM_RIGHT", "top_left": "QK_MASK_TOP_LEFT"},
)
WINDOW = Kind(
    member="std::optional<Window> @{}",
    slots="SymInt[]? @",
    take="window()",
    annotation="tuple[int, int] | None",
    fill='None if @ is None else read_window(f"{call.operation}: @", @)',
    to_c={"has_@": "@ ? 1 : 0", "@_left": "@ ? @->left : 0", "@_right": "@ ? @->right : 0"},
    header="window",
)

ARGUMENTS = (
    Argument("q", kind.OPERAND_ROWS),
    Argument("k", kind.OPERAND_ROWS),
    Argument("v", kind.OPERAND_ROWS),
    Argument("out", kind.OUTPUT_OPERAND),
    Argument("lse", kind.OUTPUT),
    Argument("cu_seqlens_q", kind.INPUT),
    Argument("cu_seqlens_k", kind.INPUT),
    Argument("kv_lengths", kind.OPTIONAL_INPUT),
    Argument("page_table", kind.OPTIONAL_INPUT),
    Argument("max_seqlen_q", kind.SIZE),
    Argument("max_seqlen_k", kind.SIZE),
    Argument("causal", kind.FLAG),
    Argument("mask_alignment", kind.choice(MASK_ALIGNMENT, "attention", "bottom_right")),
    Argument("window", WINDOW),
    Argument("softmax_scale", kind.OPTIONAL_FLOAT),
    Argument("softcap", kind.NUMBER),
    Argument("bias", kind.OPTIONAL_INPUT),
    Argument("alibi_slopes", kind.OPTIONAL_INPUT),
    Argument("sinks", kind.OPTIONAL_INPUT),
    Argument("k_mean", kind.OPTIONAL_ROWS),
    Argument("batch_invariant", kind.FLAG, flag="--batch-invariant"),
    Argument("fast_accumulate", kind.FLAG, flag="--fast-accumulate"),
    Argument("q_lengths", kind.OPTIONAL_INPUT),
    Argument("left_padding", kind.OPTIONAL_INPUT),
    Argument("chunk_size", kind.SIZE),
    Argument("dropout", kind.DROPOUT),
)

# The input is Q. K has the narrower of its type and V's. Scales are given for Q, V and K.
ATTENTION = Operation(
    name="attention",
    signature=Signature(ARGUMENTS),
    roles=("input",),
    optional_roles=("value",),
    accepts={"input": TYPES, "value": TYPES, "out": (*REAL, *CODES), "bias": (*REAL, "boolean")},
    pairs=Pairs(
        "the types are alike, or 16 bits over an 8-bit value, or int8 over any value but fp32",
        (
            *((name, name) for name in TYPES if name != "int8"),
            *product(HALF, CODES),
            *product(["int8"], (*HALF, *CODES)),
        ),
    ),
    scale_modes=(
        ScaleMode("no_scale", "AttentionQuantScale::NO_SCALE"),
        ScaleMode("pertensor", "AttentionQuantScale::PERTENSOR", (Scales(),) * 3),
        ScaleMode("blockscale", "AttentionQuantScale::BLOCKSCALE", (Scales(rows=1),) * 3),
    ),
    kernels=(
        *cpu_attention.KERNELS,
        *portable_attention.KERNELS,
        *hopper_attention.KERNELS,
        *decode_attention.KERNELS,
    ),
)

REPEATED = (
    "cu_seqlens_q cu_seqlens_k q_lengths kv_lengths left_padding max_seqlen_q max_seqlen_k causal "
    "mask_alignment window chunk_size softmax_scale softcap bias alibi_slopes sinks dropout"
)

ATTENTION_BACKWARD = Operation(
    name="attention_backward",
    signature=Signature(
        (
            *(Argument(name, kind.ROWS) for name in ("q", "k", "v", "out")),
            Argument("lse", kind.INPUT),
            Argument("grad_out", kind.ROWS),
            Argument("grad_lse", kind.OPTIONAL_INPUT),
            *(Argument(f"grad_{name}", kind.OUTPUT) for name in ("q", "k", "v", "sinks", "bias")),
            *(each for name in REPEATED.split() for each in ARGUMENTS if each.name == name),
        )
    ),
    roles=("input",),
    accepts={"input": REAL},
    kernels=attention_backward.KERNELS,
)
