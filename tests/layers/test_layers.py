"""Which of the library's folders may include which, and which facts have a single owner."""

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
    "cpu/attention_backward": (*SHARED, "cpu", "cpu/simd", "cpu/matmul", "cpu/attention"),
    "cpu/gemm": (*SHARED, "cpu", "cpu/simd", "cpu/matmul", "cpu/quantize/rows.hpp"),
    "cpu/groupwise": (*SHARED, "cpu", "cpu/simd", "cpu/quantize/rows.hpp"),
    "cpu/norm": (*SHARED, "cpu", "cpu/simd", "cpu/quantize/rows.hpp", "cpu/quantize/rotate.hpp"),
    "gpu/arch": SHARED[:2],
    "gpu/common": GPU,
    "gpu/portable": (*GPU, "gpu/portable"),
    "gpu/portable/attention_backward": (*GPU, "gpu/portable", "gpu/portable/attention/copy.hpp"),
    "gpu/portable/mixed_gemm": (*GPU, "gpu/portable", "gpu/portable/gemm"),
    "gpu/portable/mx_gemm": (
        *GPU,
        "gpu/portable",
        "gpu/portable/gemm",
        "gpu/portable/mixed_gemm/panels.hpp",
    ),
    "gpu/hopper/async": GPU,
    "gpu/hopper/attention_backward": (*HOPPER, "gpu/hopper/attention/epilogue.hpp"),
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


# A GPU's name or the start of one, in quotes or as a word of CMake's.
TARGET_NAME = re.compile(
    r"""["'](sm_\d+|gfx\d+[a-f]?)["']|(starts_?with)\("(sm_|gfx)|\b(sm_\d+|gfx\w+) IN_LIST"""
    r"|STREQUAL \"?(sm_|gfx|\d)|Target::name|target\.name (==|!=|in) "
)
# Ask is_quantized, is_fp8 or is_half, or else compare bits.
SIZE_IN_BYTES = re.compile(r"(\b(sizeof|size_of)\([^()]*\)|[\])]\.size) *[=!<>]=? *[12]\b")


def lines_with(pattern, *globs, but=()):
    paths = {path for glob in globs for path in ROOT.glob(glob)} - {ROOT / name for name in but}
    assert paths
    return [
        f"{path.relative_to(ROOT)}:{number}"
        for path in sorted(paths)
        for number, line in enumerate(path.read_text().splitlines(), start=1)
        if pattern.search(line.partition("//")[0])
    ]


def test_only_the_target_table_knows_a_gpu_by_its_name():
    globs = ("library/**/*.?pp", "library/CMakeLists.txt", "cmake/*.cmake", "instances/*.toml")
    generator = ("codegen/**/*.py", "codegen/templates/*")
    assert lines_with(TARGET_NAME, *globs, *generator, but=["codegen/targets.py"]) == []


def test_no_kernel_tells_a_format_by_its_size():
    globs = [f"library/{folder}/**/*.?pp" for folder in ("cpu", "gpu", "planning")]
    assert lines_with(SIZE_IN_BYTES, *globs, "codegen/kernels/*.py") == []


@pytest.mark.parametrize(
    ("pattern", "line"),
    [
        (TARGET_NAME, 'device.targets.front() == "sm_90"'),
        (TARGET_NAME, 'name.starts_with("gfx")'),
        (TARGET_NAME, 'targets = ["gfx90a"]'),
        (TARGET_NAME, 'if(number STREQUAL "90")'),
        (TARGET_NAME, "if(sm_90 IN_LIST QK_GPU_TARGETS)"),
        (SIZE_IN_BYTES, "sizeof(typename Config::A) == 1"),
        (SIZE_IN_BYTES, "size_of(problem.type) > 1"),
        (SIZE_IN_BYTES, 'instance.types["a"].size == 2'),
    ],
)
def test_the_bans_catch(pattern, line):
    assert pattern.search(line)
