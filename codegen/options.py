"""Reads the configure options as people type them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from codegen import cover
from codegen.dtypes import DTYPES, FLAGS, macro
from codegen.errors import GeneratorError
from codegen.model import Instance
from codegen.targets import SERVED_BY, Target, fewest_that_serve, of_families

GPU_TARGETS = {target.name: target for target in of_families("nvidia", "amd")}


@dataclass(frozen=True)
class Options:
    dtypes: tuple[str, ...]
    all_dtypes: bool
    """DTYPES was unset or empty."""
    cpu_targets: tuple[Target, ...]
    gpu_targets: tuple[Target, ...]
    dl_kernels: bool
    filters: tuple[str, ...]
    covering: frozenset[str] = frozenset()
    """The instances that the word "cover" among the filters stands for."""
    gpu_origin: str = "GPU_TARGETS"
    why_cpu_alone: str = ""
    """Empty if there are GPU targets, or none were wanted."""

    @property
    def targets(self) -> tuple[Target, ...]:
        return self.cpu_targets + self.gpu_targets

    @property
    def macros(self) -> tuple[str, ...]:
        extras = ["all_dtypes"] * self.all_dtypes + ["dl_kernels"] * self.dl_kernels
        return tuple(macro(flag) for flag in (*self.dtypes, *extras))

    def matches(self, instance: Instance) -> bool:
        return instance.name in self.covering or self.matches_by_name(instance)

    def matches_by_name(self, instance: Instance) -> bool:
        return not self.filters or any(instance.is_named(glob) for glob in self.filters)

    def with_cover_of(self, legal: Iterable[Instance]) -> "Options":
        if cover.WORD not in self.filters:
            return self
        unfiltered = replace(self, filters=())
        allowed = (instance for instance in legal if not unfiltered.why_left_out(instance))
        return replace(self, covering=cover.cover(allowed))

    def why_left_out(self, instance: Instance) -> str | None:
        """Which option keeps a legal instance out of this build, if any."""
        if instance.target not in self.targets:
            return f"{instance.target.name} is not a target of this build"
        if missing := [flag for flag in instance.flags if flag not in self.dtypes]:
            return f"DTYPES lacks {' and '.join(missing)}"
        if instance.kernel.is_dl and not self.dl_kernels:
            return "DL_KERNELS is off"
        if not self.matches(instance):
            return "INSTANCE_FILTER does not match it"
        return None


def words(text: str) -> list[str]:
    return re.findall(r"[^;,\s]+", text.lower())


def parse_dtypes(text: str) -> tuple[str, ...]:
    """The flags named, in their usual order; none when `text` is empty."""
    named = words(text)
    for word in named:
        if word not in FLAGS:
            hint = f" ({word} belongs to {DTYPES[word].flag})" if word in DTYPES else ""
            raise GeneratorError(
                f"DTYPES has the unknown type {word!r}{hint}; choose from {' '.join(FLAGS)}"
            )
    return tuple(flag for flag in FLAGS if flag in named)


def asks_for_ptx(word: str) -> bool:
    return word.endswith(("+ptx", "-virtual")) or word.startswith("compute_")


def target_names(word: str) -> list[str]:
    """Reads the spellings of nvcc (sm_90a), CMake (90-real), PyTorch (9.0+PTX, Hopper) and ROCm
    (gfx942:sramecc+:xnack-). The names that it gives may be of no target."""
    name = re.sub(r"(:.*|\+ptx|-real|-virtual)$", "", word)
    if generation := [each for each in of_families("nvidia") if each.architecture == name]:
        return [each.name for each in fewest_that_serve(generation)]
    name = re.sub(r"^(?:sm_?|compute_)?(\d+)\.?(\d)[af]?$", r"sm_\1\2", name)
    return [SERVED_BY.get(name, name)]


def parse_gpu_targets(text: str, native: Sequence[str] = ()) -> tuple[Target, ...]:
    """`native` is what that word stands for."""
    named = [
        name
        for word in words(text)
        for name in (native if word == "native" else target_names(word))
    ]
    if set(named) == {"none"}:
        return ()
    for name in named:
        if name not in GPU_TARGETS:
            raise GeneratorError(
                f"GPU_TARGETS cannot hold {name!r}; choose from {' '.join(GPU_TARGETS)} "
                "native, or give none by itself"
            )
    targets = tuple(target for name, target in GPU_TARGETS.items() if name in named)
    if len({target.family for target in targets}) > 1:
        raise GeneratorError(
            f"GPU_TARGETS has both NVIDIA and AMD targets ({' '.join(named)}); "
            "use one build folder per vendor"
        )
    return targets


def parse_filters(text: str) -> tuple[str, ...]:
    """The globs. Their alphabet is checked because config.h quotes them."""
    globs = words(text)
    for glob in globs:
        if not re.fullmatch(r"[a-z0-9_*?]+", glob):
            raise GeneratorError(
                f"INSTANCE_FILTER has the glob {glob!r}; a glob holds letters, digits, _, * and ?"
            )
    return tuple(globs)
