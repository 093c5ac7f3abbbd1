"""Rules that many kernels share."""

from codegen.model import Instance, Rule

HAS_WGMMA = Rule("the target has wgmma", lambda instance: instance.target.has_wgmma)
ONE_CACHE_TYPE = Rule(
    "k and v have one type",
    lambda instance: instance.type_of("input").is_half or "value" not in instance.types,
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


def runs_on(word: str) -> Rule:
    return Rule(f"the target's class is {word}", lambda instance: word in instance.target.classes)


def one_of(field: str, *sizes: int) -> Rule:
    return Rule(
        f"tile.{field} is one of {', '.join(map(str, sizes))}",
        lambda instance: instance.tile[field] in sizes,
    )


def multiple_of(field: str, step: int) -> Rule:
    return Rule(
        f"tile.{field} is a multiple of {step}", lambda instance: instance.tile[field] % step == 0
    )
