"""Chooses a build's GPU targets: from GPU_TARGETS, other projects' variables, or the machine."""

import sys
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from codegen import detect
from codegen.options import GPU_TARGETS, asks_for_ptx, parse_gpu_targets, target_names, words
from codegen.targets import Family, Target, fewest_that_serve, of_families

COMPILERS: dict[Family, str] = {"nvidia": "nvcc", "amd": "HIP compiler"}
CMAKE_FALSE = {"off", "no", "n", "false", "0", "ignore", "notfound"}
MACHINE = "this machine"


@dataclass(frozen=True)
class Variable:
    """Such as TORCH_CUDA_ARCH_LIST. It may have been set for another project, so it may hold
    entries that this one lacks."""

    name: str
    value: str
    in_environment: bool

    @property
    def entries(self) -> list[str]:
        # Docker's --env-file keeps the quotes around a value.
        return words(self.value.strip().strip("\"'"))

    def __str__(self) -> str:
        return f"{self.name} in the environment" if self.in_environment else self.name


@dataclass(frozen=True)
class Host:
    compilers: Collection[str]
    """The families whose compiler is installed."""
    is_cross_compiling: bool = False
    compiler_is_optional: bool = False
    """A GPU that lacks its compiler is left out. Otherwise CMake stops at it."""


@dataclass(frozen=True)
class Choice:
    targets: tuple[Target, ...]
    origin: str
    is_implied: bool = True
    """GPU_TARGETS did not spell the targets out."""
    why_none: str = ""
    """Why the build is for the CPU alone, if nobody asked for that."""

    @property
    def needs_dl_kernels(self) -> bool:
        return self.is_implied and not all(target.has_matrix_units for target in self.targets)


def warn(message: str) -> None:
    print(message, file=sys.stderr)


def in_table_order(names: Collection[str]) -> tuple[Target, ...]:
    return tuple(target for name, target in GPU_TARGETS.items() if name in names)


def names_of(targets: Sequence[Target]) -> list[str]:
    return [target.name for target in targets]


def warn_of_ptx(origin: object, entries: Sequence[str]) -> None:
    if with_ptx := [entry for entry in entries if asks_for_ptx(entry)]:
        warn(f"{origin}: skipping the PTX of {' '.join(with_ptx)}; only machine code is built.")


def installed_targets(host: Host) -> tuple[Target, ...]:
    found = [] if host.is_cross_compiling else detect.installed_gpus()
    for name in sorted(set(found) - set(GPU_TARGETS)):
        warn(f"This machine's {name} is not among {' '.join(GPU_TARGETS)}.")
    return in_table_order(found)


def targets_in(variable: Variable, installed: Sequence[Target]) -> tuple[Target, ...]:
    entries = variable.entries
    names, skipped = [], []
    for entry in entries:
        if entry == "native":
            names += names_of(installed)
        elif entry in ("all", "all-major") and "CUDA" in variable.name:
            names += [each.name for each in fewest_that_serve(of_families("nvidia"))]
        elif known := [name for name in target_names(entry) if name in GPU_TARGETS]:
            names += known
        elif entry not in CMAKE_FALSE:
            skipped.append(entry)
    if skipped:
        warn(f"{variable}: skipping {' '.join(skipped)}; the targets are {' '.join(GPU_TARGETS)}.")
    warn_of_ptx(variable, [entry for entry in entries if entry not in skipped])
    return in_table_order(names)


def offers(variables: Sequence[Variable], installed: Sequence[Target]) -> Iterator[Choice]:
    """One for each vendor that a variable names, since a build holds one vendor's targets."""
    for variable in variables:
        targets = targets_in(variable, installed)
        for family in COMPILERS:
            if of_family := tuple(target for target in targets if target.family == family):
                yield Choice(of_family, str(variable))


def best_offer(
    variables: Sequence[Variable], installed: Sequence[Target], host: Host
) -> Choice | None:
    """Prefers a vendor whose compiler is here, then one whose GPU is, then the first variable."""

    def rank(offer: Choice) -> tuple[bool, bool]:
        family = offer.targets[0].family
        return family in host.compilers, any(gpu.family == family for gpu in installed)

    found = list(offers(variables, installed))
    best = max(found, key=rank, default=None)
    for offer in found:
        if best and offer.targets != best.targets:
            warn(f"{offer.origin} ({' '.join(names_of(offer.targets))}) yields to {best.origin}.")
    return best


def from_environment(offer: Choice, installed: Sequence[Target], host: Host) -> Choice | None:
    """A container's presets may add to what the machine gets, but must not break its build."""
    family = offer.targets[0].family
    if family not in host.compilers:
        warn(f"Skipping {offer.origin}, since no {COMPILERS[family]} was found.")
        return None
    if any(gpu.family != family for gpu in installed):
        warn(f"Skipping {offer.origin}, since this machine's GPU is another vendor's.")
        return None
    if set(installed) <= set(offer.targets):
        return offer
    both = in_table_order(names_of([*offer.targets, *installed]))
    return Choice(both, f"{offer.origin} and {MACHINE}")


def from_machine(installed: tuple[Target, ...], host: Host) -> Choice:
    if not installed:
        return Choice((), MACHINE, why_none="no supported GPU was found")
    gpu = installed[0]
    if host.compiler_is_optional and gpu.family not in host.compilers:
        return Choice((), MACHINE, why_none=f"no {COMPILERS[gpu.family]} was found for {gpu.name}")
    return Choice(installed, MACHINE)


def from_option(text: str, host: Host) -> Choice:
    entries = words(text)
    if set(entries) == {"native"}:
        return from_machine(installed_targets(host), host)
    is_native = "native" in entries
    installed = names_of(installed_targets(host)) if is_native else []
    targets = parse_gpu_targets(text, native=installed)
    warn_of_ptx("GPU_TARGETS", entries)
    return Choice(targets, "GPU_TARGETS", is_implied=is_native)


def choose_gpus(option: str, variables: Sequence[Variable], host: Host) -> Choice:
    """`option` is GPU_TARGETS. docs/building.md gives the order of precedence."""
    if words(option):
        return from_option(option, host)
    installed = installed_targets(host)
    if given := best_offer([v for v in variables if not v.in_environment], installed, host):
        return given

    presets = [v for v in variables if v.in_environment and not host.is_cross_compiling]
    if declined := next((v for v in presets if v.entries == ["none"]), None):
        return Choice((), str(declined))
    offer = best_offer(presets, installed, host)
    if offer and (inherited := from_environment(offer, installed, host)):
        return inherited
    choice = from_machine(installed, host)
    if offer and not installed:
        compiler = COMPILERS[offer.targets[0].family]
        return replace(choice, why_none=f"no {compiler} was found for {offer.origin}")
    return choice
