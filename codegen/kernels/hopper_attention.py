"""library/hopper/attention.hpp"""

from codegen.kernels.rules import runs_on, takes
from codegen.model import Kernel

KERNELS = (
    Kernel(
        name="hopper",
        header="hopper/attention.hpp",
        cpp="hopper::Attention",
        families=("nvidia",),
        tile_fields=("head_size", "queries", "keys", "stages"),
        tile_name="d{head_size}_{queries}x{keys}",
        rules=(runs_on("sm_90"), takes("input", "e4m3", "fp16", "bf16")),
    ),
)
