"""The attention_backward/ folders of library/cpu/, gpu/portable/ and gpu/hopper/"""

from itertools import chain

from codegen.kernels.lowering import Instruction, instruction_for, with_and_without_matrix_units
from codegen.kernels.rules import HAS_WGMMA, multiple_of, one_of, takes
from codegen.kernels.untiled import cpu_kernel
from codegen.matrix import Product, multiplies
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


def hopper_passes(instance: Instance) -> list[list[Product]]:
    """Each has scores as wide as its step, and the gradients that it sums."""
    element = instance.type_of("input").name
    head, value, queries, keys = (instance.tile[field] for field in PORTABLE.tile_fields)
    fits_both = head + value <= 320
    of_keys = [(queries, head, value)] if fits_both else [(queries, head), (queries, value)]
    return [
        [multiplies(element, element, 64, width, 16) for width in widths]
        for widths in ((keys, head), *of_keys)
    ]


HOPPER = Kernel(
    name="hopper",
    header="gpu/hopper/attention_backward/attention_backward.hpp",
    cpp="AttentionBackward",
    families=("nvidia",),
    tile_fields=PORTABLE.tile_fields,
    tile_name="d{head_size}_{queries}x{keys}",
    rules=(
        HAS_WGMMA,
        takes("input", "fp16", "bf16"),
        multiple_of("queries", 16),
        multiple_of("keys", 16),
        multiple_of("head_size", 64),
        multiple_of("value_size", 64),
    ),
    matrix_products=lambda instance: dict.fromkeys(chain(*hopper_passes(instance))),
    products_by_pass=hopper_passes,
)

KERNELS = (
    HOPPER,
    cpu_kernel("attention_backward/attention_backward.hpp", "AttentionBackward"),
    *with_and_without_matrix_units(
        PORTABLE, instructions, dl_name="dl", dl_tile_name="d{head_size}_{queries}x{keys}_dl"
    ),
)
