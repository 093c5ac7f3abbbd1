"""Rules that many kernels share."""

from codegen.matrix import COMBINATIONS
from codegen.model import Rule

HAS_MATRIX_UNITS = Rule(
    "the target has matrix units", lambda instance: bool(COMBINATIONS[instance.target.name])
)


def takes(role: str, *names: str) -> Rule:
    return Rule(
        f"types.{role} is one of {', '.join(names)}",
        lambda instance: instance.types[role].name in names,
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
