"""Rules that many kernels share."""

from dataclasses import replace

from codegen.matrix import COMBINATIONS
from codegen.model import Instance, Kernel, Rule

HAS_MATRIX_UNITS = Rule(
    "the target has matrix units", lambda instance: bool(COMBINATIONS[instance.target.name])
)
FNUZ_IS_NATIVE = Rule(
    "only gfx942 takes e4m3fnuz",
    lambda each: each.type_of("value").name != "e4m3fnuz" or each.target.name == "gfx942",
)


def scale_key(instance: Instance) -> str:
    return instance.scale_mode.key if instance.scale_mode else ""


def scales_depth(instance: Instance) -> bool:
    """Whether a GEMM's scales change along K."""
    return scale_key(instance) in ("blockscale", "groupwise")


def takes(role: str, *names: str) -> Rule:
    return Rule(
        f"types.{role} is one of {', '.join(names)}",
        lambda instance: instance.type_of(role).name in names,
    )


def runs_on(*names: str) -> Rule:
    return Rule(
        f"the target is one of {', '.join(names)}", lambda instance: instance.target.name in names
    )


def one_of(field: str, *sizes: int) -> Rule:
    return Rule(
        f"tile.{field} is one of {', '.join(map(str, sizes))}",
        lambda instance: instance.tile[field] in sizes,
    )


def multiple_of(field: str, step: int) -> Rule:
    return Rule(
        f"tile.{field} is a multiple of {step}", lambda instance: instance.tile[field] % step == 0
    )


def with_dot_products(kernel: Kernel, *, name: str, cpp: str, tile_name: str) -> Kernel:
    """The same kernel for DL_KERNELS, which needs no matrix units."""
    rules = tuple(rule for rule in kernel.rules if rule is not HAS_MATRIX_UNITS)
    return replace(
        kernel,
        name=name,
        cpp=cpp,
        tile_name=tile_name,
        rules=rules,
        is_dl=True,
        matrix_products=None,
    )
