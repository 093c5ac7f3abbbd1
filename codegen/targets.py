"""The processors that instances are compiled for."""

from dataclasses import dataclass
from typing import Literal

Family = Literal["cpu", "nvidia", "amd"]
KIB = 1024


@dataclass(frozen=True)
class Target:
    name: str
    family: Family
    wave_size: int = 0
    shared_bytes: int = 0
    """The most shared memory (LDS) that one block may use."""
    is_extension: bool = False
    """Adds a few instructions to another target, whose instances serve for everything else. A row
    gets it only by its name."""

    @property
    def suffix(self) -> str:
        """The target as it ends an instance's name, where underscores separate fields."""
        return self.name.replace("_", "")


TARGETS = {
    target.name: target
    for target in (
        Target("generic", "cpu"),
        Target("avx2", "cpu"),
        Target("avx512", "cpu"),
        Target("vnni", "cpu", is_extension=True),
        Target("amx", "cpu", is_extension=True),
        Target("neon", "cpu"),
        Target("sm_80", "nvidia", 32, 163 * KIB),
        Target("sm_89", "nvidia", 32, 99 * KIB),
        Target("sm_90", "nvidia", 32, 227 * KIB),
        Target("sm_120", "nvidia", 32, 99 * KIB),
        Target("gfx90a", "amd", 64, 64 * KIB),
        Target("gfx942", "amd", 64, 64 * KIB),
        Target("gfx950", "amd", 64, 160 * KIB),
        Target("gfx1030", "amd", 32, 64 * KIB),
        Target("gfx1100", "amd", 32, 64 * KIB),
        Target("gfx1201", "amd", 32, 64 * KIB),
    )
}


def of_families(*families: Family) -> tuple[Target, ...]:
    return tuple(target for target in TARGETS.values() if target.family in families)


# What a table row may list under `targets`.
GROUPS = {
    "cpu": tuple(target for target in of_families("cpu") if not target.is_extension),
    "gpu": of_families("nvidia", "amd"),
    "nvidia": of_families("nvidia"),
    "amd": of_families("amd"),
} | {name: (target,) for name, target in TARGETS.items()}


def cpu_targets(processor: str) -> tuple[Target, ...]:
    """The instruction sets to build for CMake's name of a processor; one is chosen at run time."""
    match processor.lower():
        case "x86_64" | "amd64":
            names = ["generic", "avx2", "avx512", "vnni", "amx"]
        case "aarch64" | "arm64":
            names = ["neon"]
        case _:
            names = ["generic"]
    return tuple(TARGETS[name] for name in names)
