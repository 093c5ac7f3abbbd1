"""Casts to and from the 8-bit and 4-bit formats, and delayed scaling."""

from codegen import arguments as kind
from codegen.arguments import Argument, Enum, Signature
from codegen.dtypes import FOUR_BIT, QUANTIZED, REAL, SCALES
from codegen.kernels import cpu_quantize, gpu_quantize, groupwise
from codegen.model import Operation

ROUNDING = Enum(
    "Rounding",
    "qk_rounding",
    {"by_format": "QK_ROUNDING_DEFAULT"}
    | {name: f"QK_ROUNDING_{name.upper()}" for name in ("nearest_even", "nearest_away", "hybrid")},
)
SCALE_ROUNDING = Enum(
    "ScaleRounding",
    "qk_scale_rounding",
    {name: f"QK_SCALE_ROUNDING_{name.upper()}" for name in ("up", "floor")},
)
ACTIVATION = Enum(
    "Activation",
    "qk_activation",
    {
        name: f"QK_ACTIVATION_{name.upper()}"
        for name in ("none", "silu", "gelu", "gelu_tanh", "clamped_swiglu")
    },
)

QUANTIZE = Operation(
    name="quantize",
    signature=Signature(
        (
            Argument("input", kind.INPUT, "x"),
            Argument("output", kind.EXTENDED_OUTPUT),
            Argument("scales_given", kind.FLAG),
            Argument("rounding", kind.choice(ROUNDING, "quantize", None)),
            Argument("nan_to_zero", kind.FLAG),
            Argument("pow2", kind.FLAG),
            Argument("max_value", kind.POSITIVE),
            Argument("activation", kind.choice(ACTIVATION, "quantize", None, last="gelu_tanh")),
            Argument("up", kind.OPTIONAL_INPUT),
            Argument("transposed", kind.OUTPUT_OPERAND),
            Argument("cu_seqlens", kind.ROWS),
            Argument("hadamard", kind.SIZE, flag="--hadamard"),
            Argument("scale_rounding", kind.choice(SCALE_ROUNDING, "quantize", "up")),
            Argument("tensor_scale_given", kind.FLAG),
        )
    ),
    roles=("input", "output"),
    accepts={
        "input": REAL,
        "output": QUANTIZED + FOUR_BIT,
        "scales": SCALES,
        "groupwise": groupwise.FORMATS,
    },
    kernels=(cpu_quantize.QUANTIZE, *gpu_quantize.QUANTIZE, *groupwise.QUANTIZE),
)

DEQUANTIZE = Operation(
    name="dequantize",
    signature=Signature(
        (
            Argument("input", kind.extended(kind.OPERAND), "q"),
            Argument("output", kind.OUTPUT),
            Argument("cu_seqlens", kind.ROWS),
        ),
        header="quantize",
    ),
    roles=("input", "output"),
    accepts={"input": QUANTIZED + FOUR_BIT, "output": REAL},
    kernels=(cpu_quantize.DEQUANTIZE, *gpu_quantize.DEQUANTIZE, *groupwise.DEQUANTIZE),
)

QUANT_MAX = Operation(
    name="quant_max",
    signature=Signature(
        (
            Argument("input", kind.INPUT, "x"),
            Argument("multiplier", kind.INPUT),
            Argument("output", kind.OUTPUT_CODES),
            Argument("amax", kind.OUTPUT, "amax_out"),
            Argument("scale", kind.OUTPUT, "scale_out"),
            Argument("transposed", kind.OUTPUT_CODES),
            Argument("accumulate_amax", kind.FLAG),
            Argument("rounding", kind.choice(ROUNDING, "quantize", None)),
            Argument("nan_to_zero", kind.FLAG),
        ),
        header="delayed_scaling",
    ),
    roles=("input", "output"),
    accepts={"input": REAL, "output": QUANTIZED},
    kernels=(cpu_quantize.QUANT_MAX, *gpu_quantize.QUANT_MAX),
)

UPDATE_MULTIPLIERS = Operation(
    name="update_multipliers",
    signature=Signature(
        (
            Argument("history", kind.OUTPUT),
            Argument("multipliers", kind.OUTPUT),
            Argument("dtype", kind.DTYPE),
            Argument("margin", kind.INT),
            Argument("max_values", kind.OPTIONAL_INPUT),
            Argument("scales", kind.OUTPUT, "scales_out"),
        ),
        header="delayed_scaling",
    ),
    roles=("format",),
    accepts={"format": QUANTIZED},
    kernels=(cpu_quantize.UPDATE_MULTIPLIERS, gpu_quantize.UPDATE_MULTIPLIERS),
)
