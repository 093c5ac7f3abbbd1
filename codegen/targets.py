"""The target table: all that the generator, the build and the kernels know of a processor."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

Family = Literal["cpu", "nvidia", "amd"]
KIB = 1024


class Speeds(NamedTuple):
    """The data sheet of a typical device. RDNA's compute unit is a workgroup processor."""

    compute_units: int
    megahertz: int
    dram_gb_per_second: int
    matrix_flops: int
    """Dense and in 16 bits, for each cycle and compute unit."""


@dataclass(frozen=True)
class Target:
    name: str
    family: Family
    architecture: str = ""
    """Gives the matrix instructions, and the tiles that suit the compiler's use of registers."""
    wave_size: int = 0
    shared_bytes: int = 0
    """The most shared memory (LDS) that one block may use."""
    speeds: Speeds | None = None
    chiplets: int = 1
    """They take a launch's blocks in turn, and each has its own L2."""
    has_pdl: bool = False
    has_wgmma: bool = False
    """With TMA and clusters."""
    emulates_fp8_mma: bool = False
    """mma.sync widens FP8 to fp16 for every product."""
    flushes_subnormals: bool = False
    """In the operands of matrix instructions."""
    has_scaled_mma: bool = False
    """mma.sync takes e2m1 and block scales."""
    is_variant: bool = False
    """Other targets have all its tiles, in no more shared memory, so it needs fewer checks."""
    nvcc_suffix: str = ""
    least_cuda: str = "12.8"
    also_serves: tuple[str, ...] = ()
    """Other devices that run its code, as their driver names them."""

    @property
    def suffix(self) -> str:
        """The target as it ends an instance's name, where underscores separate fields."""
        return self.name.replace("_", "")

    @property
    def is_extension(self) -> bool:
        """Adds a few instructions to another target, whose instances serve for everything else."""
        return self.family == "cpu" and bool(self.architecture)

    @property
    def has_matrix_units(self) -> bool:
        return self.speeds is not None and self.speeds.matrix_flops > 0

    def runs_code_of(self, other: "Target") -> bool:
        """NVIDIA's rule: the same major version, no newer, no suffix. The tiles must fit too."""
        if self.family != "nvidia" or other.family != "nvidia" or other.nvcc_suffix:
            return other == self
        return (
            other.name[:-1] == self.name[:-1]
            and other.name <= self.name
            and other.shared_bytes <= self.shared_bytes
        )

    @property
    def classes(self) -> tuple[str, ...]:
        """The words by which a table row gets it."""
        if self.family == "cpu":
            return (self.architecture or "cpu",)
        if self.family == "amd":
            return "gpu", "amd", self.architecture
        smem = "large_smem" if self.shared_bytes >= 163 * KIB else "small_smem"
        return "gpu", "nvidia", f"nvidia_{smem}", self.architecture, f"{self.architecture}_{smem}"


# fmt: off
TABLE = (
    Target("generic", "cpu"),
    Target("avx2", "cpu"),
    Target("avx512", "cpu"),
    Target("vnni", "cpu", "vnni"),
    Target("avx512bf16", "cpu", "avx512bf16"),
    Target("amx", "cpu", "amx"),
    Target("neon", "cpu"),
    # A100, A10, L40S, H100 SXM, B200, RTX PRO 6000 and GB10
    Target("sm_80", "nvidia", "ampere", 32, 163 * KIB, Speeds(108, 1410, 2039, 2048)),
    Target("sm_86", "nvidia", "ampere", 32, 99 * KIB, Speeds(72, 1695, 600, 1024)),
    Target("sm_89", "nvidia", "ada", 32, 99 * KIB, Speeds(142, 2520, 864, 1024)),
    Target("sm_90", "nvidia", "hopper", 32, 227 * KIB, Speeds(132, 1980, 3352, 4096),
           has_pdl=True, has_wgmma=True, emulates_fp8_mma=True, nvcc_suffix="a"),
    Target("sm_100", "nvidia", "blackwell", 32, 227 * KIB, Speeds(148, 1965, 8000, 8192),
           has_pdl=True, emulates_fp8_mma=True, is_variant=True, also_serves=("sm_103",)),
    Target("sm_120", "nvidia", "blackwell", 32, 99 * KIB, Speeds(188, 2617, 1792, 1024),
           has_pdl=True, has_scaled_mma=True),
    Target("sm_121", "nvidia", "blackwell", 32, 99 * KIB, Speeds(48, 2550, 273, 1024),
           has_pdl=True, has_scaled_mma=True, is_variant=True, least_cuda="12.9"),
    # One die of an MI250X, MI300X and MI355X
    Target("gfx90a", "amd", "cdna2", 64, 64 * KIB, Speeds(110, 1700, 1638, 1024),
           flushes_subnormals=True),
    Target("gfx942", "amd", "cdna3", 64, 64 * KIB, Speeds(304, 2100, 5300, 2048), chiplets=8),
    Target("gfx950", "amd", "cdna4", 64, 160 * KIB, Speeds(256, 2400, 8000, 4096), chiplets=8),
    # RX 6900 XT, RX 7900 XTX, RX 7800 XT, RX 7600, Radeon 8060S, RX 9060 XT and RX 9070 XT
    Target("gfx1030", "amd", "rdna2", 32, 64 * KIB, Speeds(40, 2250, 512, 0)),
    Target("gfx1100", "amd", "rdna3", 32, 64 * KIB, Speeds(48, 2500, 960, 1024)),
    Target("gfx1101", "amd", "rdna3", 32, 64 * KIB, Speeds(30, 2430, 624, 1024), is_variant=True),
    Target("gfx1102", "amd", "rdna3", 32, 64 * KIB, Speeds(16, 2655, 288, 1024), is_variant=True),
    Target("gfx1151", "amd", "rdna3", 32, 64 * KIB, Speeds(20, 2900, 256, 1024), is_variant=True),
    Target("gfx1200", "amd", "rdna4", 32, 64 * KIB, Speeds(16, 3130, 320, 2048), is_variant=True),
    Target("gfx1201", "amd", "rdna4", 32, 64 * KIB, Speeds(32, 2970, 640, 2048)),
)
# fmt: on
TARGETS = {target.name: target for target in TABLE}
SERVED_BY = {device: target.name for target in TABLE for device in target.also_serves}

# What a table row may list under `targets`.
GROUPS = {
    word: tuple(each for each in TABLE if word in (*each.classes, each.name))
    for target in TABLE
    for word in (*target.classes, target.name)
}


def of_families(*families: Family) -> tuple[Target, ...]:
    return tuple(target for target in TABLE if target.family in families)


def fewest_that_serve(targets: Sequence[Target]) -> list[Target]:
    """Without the variants that run another's code. Those may need a newer compiler."""
    return [
        each
        for each in targets
        if not (each.is_variant and sum(map(each.runs_code_of, targets)) > 1)
    ]


def cpu_targets(processor: str) -> tuple[Target, ...]:
    """The instruction sets to build for CMake's name of a processor; one is chosen at run time."""
    match processor.lower():
        case "x86_64" | "amd64":
            names = ["generic", "avx2", "avx512", "vnni", "avx512bf16", "amx"]
        case "aarch64" | "arm64":
            names = ["neon"]
        case _:
            names = ["generic"]
    return tuple(TARGETS[name] for name in names)
