"""Scaled matrix multiplication."""

from itertools import product

from codegen import arguments as kind
from codegen.arguments import Argument, Enum, Signature
from codegen.dtypes import FOUR_BIT, HALF, REAL, SCALES
from codegen.kernels import cpu_gemm, hopper_gemm, mixed_gemm, mx_gemm, portable_gemm
from codegen.kernels.untiled import cpu_kernel, gpu_kernel
from codegen.model import Operation, Pairs, ScaleMode, Scales
from codegen.operations.quantize import ACTIVATION

OCP, FNUZ = ("e4m3", "e5m2"), ("e4m3fnuz", "e5m2fnuz")
UNMIXED = ("int8", *HALF, "fp32", "fp64")
TYPES = (*OCP, *FNUZ, *UNMIXED)
ROUNDED = (*REAL, *OCP, *FNUZ, "int8")

GATE_LAYOUT = Enum(
    "GateLayout",
    "qk_gate_layout",
    {name: f"QK_GATE_{name.upper()}" for name in ("none", "first", "interleaved")},
)

ARGUMENTS = (
    Argument("a", kind.extended(kind.OPERAND_MATRIX)),
    Argument("b", kind.extended(kind.OPERAND_MATRIX)),
    Argument("out", kind.OUTPUT_OPERAND),
    Argument("bias", kind.OPTIONAL_INPUT),
    Argument("group_offsets", kind.ROWS),
    Argument("row_counts", kind.ROWS),
    Argument("accumulate", kind.FLAG, flag="--accumulate"),
    Argument("fast_accumulate", kind.FLAG, flag="--fast-accumulate"),
    Argument("batch_invariant", kind.FLAG, flag="--batch-invariant"),
    Argument("allow_tf32", kind.FLAG, flag="--tf32"),
    Argument("activation", kind.choice(ACTIVATION, "quantize", None), flag="--activation"),
    Argument("gate", kind.choice(GATE_LAYOUT, "gemm", None), flag="--gate"),
    Argument("scales_given", kind.FLAG, flag="--scales-given"),
    Argument("k_order", kind.OPTIONAL_ROWS, flag="--k-order"),
    Argument("k_offsets", kind.ROWS),
)

GEMM = Operation(
    name="gemm",
    signature=Signature(ARGUMENTS),
    roles=("a", "b"),
    accepts={
        "a": TYPES,
        "b": TYPES + FOUR_BIT,
        "scales": SCALES,
        "out": (*ROUNDED, "fp64", "int32"),
        "rounded_out": ROUNDED,
    },
    pairs=Pairs(
        "a and b are alike, or the wider a and the narrower b have 16 bits, e4m3, int8 or 4 bits",
        (
            *product(OCP, OCP),
            *product(FNUZ, FNUZ),
            *((name, name) for name in UNMIXED),
            *product(HALF, ("e4m3", "int8")),
            *product((*HALF, "e4m3", "e4m3fnuz", "int8"), FOUR_BIT),
        ),
    ),
    scale_modes=(
        ScaleMode("no_scale", "GemmQuantScale::NO_SCALE"),
        ScaleMode("pertensor", "GemmQuantScale::PERTENSOR", (Scales(), Scales())),
        ScaleMode("rowwise", "GemmQuantScale::ROWWISE", (Scales(1), Scales(1))),
        ScaleMode("blockscale", "GemmQuantScale::BLOCKSCALE", (Scales(1, 32), Scales(128, 32))),
        ScaleMode("groupwise", "GemmQuantScale::GROUPWISE", (Scales(1, 32), Scales(1, 32))),
    ),
    kernels=(
        *cpu_gemm.KERNELS,
        *portable_gemm.KERNELS,
        *mixed_gemm.KERNELS,
        *mx_gemm.KERNELS,
        *hopper_gemm.KERNELS,
    ),
)

# tensor.hpp declares it, as an operand has one.
WEIGHT_LAYOUT = Enum(
    "WeightLayout",
    "qk_layout",
    {name: f"QK_LAYOUT_{name.upper()}" for name in ("plain", "interleaved")},
)

PREPACK = Operation(
    name="prepack",
    signature=Signature(
        (
            Argument("input", kind.CODES),
            Argument("output", kind.OUTPUT_CODES),
            Argument("input_layout", kind.choice(WEIGHT_LAYOUT, "", "plain")),
            Argument("output_layout", kind.choice(WEIGHT_LAYOUT, "", "plain")),
        )
    ),
    roles=("input",),
    accepts={"input": FOUR_BIT},
    kernels=(
        cpu_kernel("gemm/prepack.hpp", "Prepack"),
        gpu_kernel("mixed_gemm/prepack.hpp", "Prepack"),
    ),
)
