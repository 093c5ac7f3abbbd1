"""library/cpu/attention_backward/ and library/gpu/portable/attention_backward/"""

from codegen.kernels.lowering import Instruction, instruction_for, with_and_without_matrix_units
from codegen.kernels.rules import multiple_of, one_of, takes
from codegen.kernels.untiled import cpu_kernel
from codegen.model import Instance, Kernel


def instructions(instance: Instance) -> dict[str, Instruction]:
    element = instance.type_of("input").name
    return {"Instruction": instruction_for(instance, element, element, instance.tile["keys"])}


PORTABLE = Kernel(
    name="portable",
    header="gpu/portable/attention_backward/attention_backward.hpp",
    cpp="AttentionBackward",
    families=("nvidia", "amd"),
    tile_fields=("head_size", "value_size", "queries", "keys"),
    tile_name="d{head_size}_{queries}x{keys}_portable",
    rules=(
        takes("input", "fp16", "bf16"),
        one_of("queries", 32, 64),
        one_of("keys", 16, 32, 64),
        # Each of four waves accumulates whole fragments.
        multiple_of("head_size", 64),
        multiple_of("value_size", 64),
    ),
)

KERNELS = (
    cpu_kernel("attention_backward/attention_backward.hpp", "AttentionBackward"),
    *with_and_without_matrix_units(
        PORTABLE, instructions, dl_name="dl", dl_tile_name="d{head_size}_{queries}x{keys}_dl"
    ),
)
