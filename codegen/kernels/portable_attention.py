"""library/gpu/attention.hpp"""

from codegen.kernels.rules import takes
from codegen.model import Kernel

KERNELS = (
    Kernel(
        name="portable",
        header="gpu/attention.hpp",
        cpp="gpu::Attention",
        families=("nvidia", "amd"),
        tile_fields=("head_size", "queries", "keys"),
        tile_name="d{head_size}_{queries}x{keys}_portable",
        rules=(takes("input", "e4m3", "fp16", "bf16"),),
    ),
)
