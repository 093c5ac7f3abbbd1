"""library/cpu/attention/attention.hpp"""

from codegen.kernels.rules import multiple_of, one_of, takes
from codegen.model import Kernel

KERNELS = (
    Kernel(
        name="cpu",
        header="cpu/attention/attention.hpp",
        cpp="Attention",
        families=("cpu",),
        tile_fields=("queries", "keys"),
        tile_name="{queries}x{keys}",
        rules=(
            takes("input", "e4m3", "e4m3fnuz", "int8", "fp16", "bf16", "fp32"),
            multiple_of("queries", 6),
            one_of("keys", 64, 128),
        ),
    ),
)
