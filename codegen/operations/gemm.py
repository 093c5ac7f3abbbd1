"""Scaled matrix multiplication."""

from codegen.kernels import cpu_gemm, hopper_gemm, portable_gemm
from codegen.model import Instance, Operation, Rule, ScaleMode

SCALE_MODES = tuple(
    ScaleMode(key, "" if key == "no_scale" else key, f"GemmQuantScale::{key.upper()}")
    for key in ("no_scale", "pertensor", "rowwise", "blockscale", "groupwise")
)
FP8_FAMILIES = ({"e4m3", "e5m2"}, {"e4m3fnuz", "e5m2fnuz"})


def types_go_together(instance: Instance) -> bool:
    a, b = instance.types["a"].name, instance.types["b"].name
    is_weight_only = a in ("fp16", "bf16") and b in ("e4m3", "int8")
    return a == b or is_weight_only or any({a, b} <= family for family in FP8_FAMILIES)


def scales_suit_types(instance: Instance) -> bool:
    return instance.scale_mode == SCALE_MODES[0] or instance.types["b"].size == 1


GEMM = Operation(
    name="gemm",
    roles=("a", "b"),
    scale_modes=SCALE_MODES,
    rules=(
        Rule("a and b are alike, or a has 16 bits and b is e4m3 or int8", types_go_together),
        Rule("only 8-bit types take scales", scales_suit_types),
    ),
    kernels=(*cpu_gemm.KERNELS, *portable_gemm.KERNELS, *hopper_gemm.KERNELS),
)
