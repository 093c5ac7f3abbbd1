"""Each public header compiles alone, under gcc and under clang."""

import shutil

import pytest
from package_tools import BUILD, ROOT, run

STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror", "-fsyntax-only"]


@pytest.mark.parametrize("names", [["gcc"], ["clang-22", "clang"]], ids=["gcc", "clang"])
@pytest.mark.parametrize(
    ("language", "standard", "pattern"), [("c", "c11", "*.h"), ("c++", "c++17", "*.h*")]
)
def test_each_header_compiles_alone(tmp_path, names, language, standard, pattern):
    compiler = next(filter(shutil.which, names), None)
    if compiler is None:
        pytest.skip(f"{names[-1]} is not installed")
    folders = ROOT / "include", BUILD / "include"
    sources = []
    for header in (path for folder in folders for path in folder.glob(f"quantkernels/{pattern}")):
        sources.append(tmp_path / f"{header.name}.txt")
        sources[-1].write_text(f"#include <quantkernels/{header.name}>\nint not_empty;\n")
    includes = [f"-I{folder}" for folder in folders]
    run(compiler, *STRICT, f"-std={standard}", *includes, "-x", language, *sources)
