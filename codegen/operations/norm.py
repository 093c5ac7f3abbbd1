"""Layer norm and RMS norm. The kind, the fusions and the output's type are run-time arguments."""

from codegen.kernels.gpu_norm import gpu_kernels
from codegen.kernels.rules import takes
from codegen.kernels.untiled import cpu_kernel
from codegen.model import Operation

NORM = Operation(
    name="norm",
    roles=("input",),
    rules=(takes("input", "fp32", "fp16", "bf16", "fp64"),),
    kernels=(cpu_kernel("norm/norm.hpp", "Norm"), *gpu_kernels("norm/norm.hpp", "Norm")),
)

NORM_BACKWARD = Operation(
    name="norm_backward",
    roles=NORM.roles,
    rules=NORM.rules,
    kernels=(
        cpu_kernel("norm/backward.hpp", "NormBackward"),
        *gpu_kernels("norm/backward.hpp", "NormBackward"),
    ),
)
