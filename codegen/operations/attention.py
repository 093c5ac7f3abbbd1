"""Attention forward."""

from codegen.kernels import cpu_attention, hopper_attention, portable_attention
from codegen.model import Instance, Operation, Rule, ScaleMode


def scales_suit_type(instance: Instance) -> bool:
    return instance.scale_mode == NO_SCALE or instance.types["input"].size == 1


# The names are those of AttentionQuantScale's to_string; the generated code asserts that.
NO_SCALE = ScaleMode("no_scale", "", "AttentionQuantScale::NO_SCALE")
PERTENSOR = ScaleMode("pertensor", "pertensor", "AttentionQuantScale::PERTENSOR")
BLOCKSCALE = ScaleMode("blockscale", "blockscale", "AttentionQuantScale::BLOCKSCALE")

ATTENTION = Operation(
    name="attention",
    roles=("input",),
    scale_modes=(NO_SCALE, PERTENSOR, BLOCKSCALE),
    rules=(Rule("only 8-bit types take scales", scales_suit_type),),
    kernels=(*cpu_attention.KERNELS, *portable_attention.KERNELS, *hopper_attention.KERNELS),
)
