"""Attention forward."""

from codegen.kernels import cpu_attention, decode_attention, hopper_attention, portable_attention
from codegen.model import Instance, Operation, Rule, ScaleMode


def types_go_together(instance: Instance) -> bool:
    """The input is Q. K has the narrower of its type and V's."""
    query, value = instance.type_of("input"), instance.type_of("value")
    if query.name == "int8":
        return value.size == 2
    return query == value or (query.size == 2 and value.size == 1)


def scales_suit_type(instance: Instance) -> bool:
    has_bytes = any(dtype.size == 1 for dtype in instance.types.values())
    return instance.scale_mode == NO_SCALE or has_bytes


# The names are those of AttentionQuantScale's to_string; the generated code asserts that.
NO_SCALE = ScaleMode("no_scale", "", "AttentionQuantScale::NO_SCALE")
PERTENSOR = ScaleMode("pertensor", "pertensor", "AttentionQuantScale::PERTENSOR")
BLOCKSCALE = ScaleMode("blockscale", "blockscale", "AttentionQuantScale::BLOCKSCALE")

ATTENTION = Operation(
    name="attention",
    roles=("input",),
    optional_roles=("value",),
    scale_modes=(NO_SCALE, PERTENSOR, BLOCKSCALE),
    rules=(
        Rule(
            "the types are alike, or 16 bits over an 8-bit value, or int8 over a 16-bit value",
            types_go_together,
        ),
        Rule("only 8-bit types take scales", scales_suit_type),
    ),
    kernels=(
        *cpu_attention.KERNELS,
        *portable_attention.KERNELS,
        *hopper_attention.KERNELS,
        *decode_attention.KERNELS,
    ),
)
