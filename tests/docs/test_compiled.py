"""The C, C++ and CMake blocks, against the installed package."""

import re

import pytest
from commands import require_whole_build
from manual import Block, blocks

from tests.package.package_tools import cached, configure, run

INCLUDE = re.compile(r"^#include .*", re.M)
WARNINGS = "-Wall", "-Wextra", "-Wpedantic", "-Werror"
COMPILERS = {
    "c": ("CMAKE_C_COMPILER", "-std=c11", "-xc"),
    "cpp": ("CMAKE_CXX_COMPILER", "-std=c++20", "-xc++"),
}


def is_program(block):
    return "int main(" in block.code


def located(block, code):
    """So that the compiler's messages name the page."""
    return f'#line {block.line} "{block.page}"\n{code}'


def build(language, source, prefix, *options):
    compiler, *flags = COMPILERS[language]
    run(cached(compiler), *flags, *WARNINGS, f"-I{prefix}/include", "-", *options, input=source)


def as_one_file(fragments):
    """The headers take far longer than the blocks, so they are read once."""
    yield "#include <quantkernels/quantkernels.hpp>\nnamespace qk = quantkernels;"
    for block in fragments:
        yield from INCLUDE.findall(block.code)
    for index, block in enumerate(fragments):
        yield f"namespace block{index} {{\n{located(block, INCLUDE.sub('', block.code))}}}"


def test_cpp_fragments_compile(prefix):
    fragments = [block for block in blocks("cpp") if not is_program(block)]
    assert fragments
    build("cpp", "\n".join(as_one_file(fragments)), prefix, "-fsyntax-only")


def test_c_fragments_compile(prefix):
    fragments = [located(block, block.code) for block in blocks("c") if not is_program(block)]
    assert fragments
    for code in fragments:
        build("c", f"#include <quantkernels/quantkernels.h>\n{code}", prefix, "-fsyntax-only")


@pytest.mark.parametrize("block", [b for b in blocks("c", "cpp") if is_program(b)], ids=str)
def test_program_runs(block, prefix, tmp_path):
    require_whole_build()
    libraries = prefix / cached("CMAKE_INSTALL_LIBDIR")
    link = f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lquantkernels"
    build(block.language, located(block, block.code), prefix, *link, "-o", tmp_path / "program")
    run(tmp_path / "program")


@pytest.mark.parametrize("block", blocks("cmake"), ids=str)
def test_cmake_configures(block, prefix, tmp_path):
    require_whole_build()
    (tmp_path / "engine.c").touch()
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.25)\nproject(engine C)\nadd_executable(engine engine.c)\n"
        + block.code
    )
    run(*configure(tmp_path, tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}"))


def test_a_rotten_fragment_is_reported_at_its_line(prefix):
    block = Block("docs/new.md", 7, "cpp", "#include <vector>\nqk::GemmArgs args{.gone = 1};\n")
    with pytest.raises(AssertionError, match=r"docs/new\.md:8:.*gone"):
        build("cpp", "\n".join(as_one_file([block])), prefix, "-fsyntax-only")
