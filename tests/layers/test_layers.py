"""Which of the library's folders may include which, and the namespace that each one opens."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
LIBRARY = ROOT / "library"

SHARED = ("base", "formats", "numerics", "problem", "planning")
GPU = (*SHARED, "gpu/arch", "gpu/common")
HOPPER = (*GPU, "gpu/hopper/async", "gpu/hopper/wgmma")
RUNTIMES = ("cpu/processor.hpp", "gpu/arch/runtime.hpp")

# A file follows the longest key that its path begins with. It may always include its own folder.
# An entry is a file, or a folder without its subfolders.
MAY_INCLUDE = {
    "base": (),
    "formats": SHARED[:1],
    "numerics": SHARED[:2],
    "problem": SHARED[:3],
    "planning": SHARED,
    "dispatch": (*SHARED, *RUNTIMES),
    "api": (*SHARED, *RUNTIMES, "dispatch", "api/core"),
    "api/norm": (*SHARED, "api/core", "api/quantize/checks.hpp"),
    "cpu": (*SHARED, "cpu", "cpu/simd", "cpu/matmul"),
    "cpu/simd": SHARED[:3],
    "cpu/matmul": (*SHARED[:3], "cpu", "cpu/simd"),
    "cpu/norm": (*SHARED, "cpu", "cpu/simd", "cpu/quantize/rows.hpp"),
    "gpu/arch": SHARED[:2],
    "gpu/common": GPU,
    "gpu/portable": (*GPU, "gpu/portable"),
    "gpu/hopper/async": GPU,
    "gpu/hopper": HOPPER,
}
EVERYWHERE = ("quantkernels", "generated")


def sources(folder):
    return sorted(path for path in folder.rglob("*") if path.suffix in (".hpp", ".cpp"))


def includes(path):
    return [Path(name) for name in re.findall(r'#include "(.+)"', path.read_text())]


def may_include(source, header):
    rule = max((key for key in MAY_INCLUDE if source.is_relative_to(key)), key=len)
    allowed = (source.parent.as_posix(), *EVERYWHERE, *MAY_INCLUDE[rule])
    return header.as_posix() in allowed or header.parent.as_posix() in allowed


def test_each_folder_includes_only_those_below_it():
    forbidden = [
        f"{source.relative_to(LIBRARY)} includes {header}"
        for source in sources(LIBRARY)
        for header in includes(source)
        if not may_include(source.relative_to(LIBRARY), header)
    ]
    assert forbidden == []


@pytest.mark.parametrize(
    ("source", "header"),
    [
        ("cpu/gemm/gemm.hpp", "dispatch/choose.hpp"),
        ("cpu/gemm/gemm.hpp", "cpu/attention/tiles.hpp"),
        ("gpu/arch/launch.hpp", "problem/gemm.hpp"),
        ("gpu/hopper/gemm/gemm.hpp", "gpu/portable/wave_tile.hpp"),
    ],
)
def test_the_rules_forbid(source, header):
    assert not may_include(Path(source), Path(header))


def test_each_folder_has_its_namespace():
    for source in sources(LIBRARY):
        folder = "::".join(source.relative_to(LIBRARY).parent.parts)
        for opened in re.findall(r"^namespace quantkernels(.*) \{", source.read_text(), re.M):
            name = opened.replace("inline ", "") + "::"
            assert name.startswith((f"::{folder}::", "::generated::")), source


@pytest.mark.parametrize("installed", ["profiler", "reference"])
def test_what_is_installed_needs_nothing_from_the_tests(installed):
    for source in sources(ROOT / installed):
        assert not [name for name in includes(source) if (ROOT / "tests" / name).exists()], source
