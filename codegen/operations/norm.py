"""Layer norm and RMS norm. The kind, the fusions and the output's type are run-time arguments."""

from codegen import arguments as kind
from codegen.arguments import Argument, Enum, Signature
from codegen.dtypes import REAL
from codegen.kernels.gpu_norm import gpu_kernels
from codegen.kernels.untiled import cpu_kernel
from codegen.model import Operation

NORM_KIND = kind.choice(
    Enum("NormKind", "qk_norm_kind", {"layer": "QK_NORM_LAYER", "rms": "QK_NORM_RMS"}),
    "norm",
    "layer",
)

NORM = Operation(
    name="norm",
    signature=Signature(
        (
            Argument("kind", NORM_KIND),
            Argument("input", kind.ROWS, "x"),
            Argument("input_bias", kind.ROWS),
            Argument("residual", kind.ROWS),
            Argument("weight", kind.ROWS),
            Argument("bias", kind.ROWS),
            Argument("smoothing", kind.ROWS),
            Argument("output", kind.OUTPUT_OPERAND),
            Argument("sum", kind.OUTPUT),
            Argument("mean", kind.OUTPUT),
            Argument("rstd", kind.OUTPUT),
            Argument("amax", kind.OUTPUT, "amax_out"),
            Argument("eps", kind.OPTIONAL_DOUBLE),
            Argument("zero_centered_weight", kind.FLAG),
            Argument("dropout", kind.DROPOUT),
            Argument("dropout_after", kind.FLAG),
            Argument("scales_given", kind.FLAG),
            Argument("pow2", kind.FLAG),
            Argument("max_value", kind.POSITIVE),
            Argument("accumulate_amax", kind.FLAG),
            Argument("hadamard", kind.SIZE, flag="--hadamard"),
        ),
        in_place=("residual", "sum"),
    ),
    roles=("input",),
    accepts={"input": (*REAL, "fp64"), "codes": ("e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz", "int8")},
    kernels=(
        cpu_kernel("norm/norm.hpp", "Norm"),
        *gpu_kernels("norm/norm.hpp", "Norm", rotates=True),
    ),
)

NORM_BACKWARD = Operation(
    name="norm_backward",
    signature=Signature(
        (
            Argument("kind", NORM_KIND),
            Argument("input", kind.ROWS, "x"),
            Argument("weight", kind.OPTIONAL_ROWS),
            Argument("smoothing", kind.ROWS),
            Argument("mean", kind.INPUT),
            Argument("rstd", kind.INPUT),
            Argument("grad_output", kind.OPTIONAL_ROWS),
            Argument("grad_sum", kind.OPTIONAL_ROWS),
            Argument("grad_input", kind.OUTPUT),
            Argument("grad_input_bias", kind.OUTPUT),
            Argument("grad_residual", kind.OUTPUT),
            Argument("grad_weight", kind.OUTPUT),
            Argument("grad_bias", kind.OUTPUT),
            Argument("zero_centered_weight", kind.FLAG),
            Argument("dropout", kind.DROPOUT),
            Argument("dropout_after", kind.FLAG),
        ),
        header="norm",
    ),
    roles=NORM.roles,
    accepts={"input": NORM.accepts["input"]},
    kernels=(
        cpu_kernel("norm/backward.hpp", "NormBackward"),
        *gpu_kernels("norm/backward.hpp", "NormBackward"),
    ),
)
