"""How each program in a shell block is checked. A rule takes the command's words."""

import os
import re
import sys
from functools import cache

import pytest
from manual import ROOT, SOURCE_FOLDERS, missing_paths
from shell import python_program, values_of

from codegen import cover
from codegen.operations import OPERATIONS
from codegen.options import parse_dtypes, parse_filters, parse_gpu_targets
from codegen.tables import expand_tables
from tests.package.package_tools import BUILD, cached, run

CMAKES_OWN = re.compile(r"CMAKE_\w+|\w+_DIR|Python3?_EXECUTABLE")


@cache
def cmake_sources():
    patterns = "CMakeLists.txt", "*.cmake"
    nested = (path for folder in SOURCE_FOLDERS for name in patterns for path in folder.rglob(name))
    return "\n".join(path.read_text() for path in (ROOT / "CMakeLists.txt", *nested))


@cache
def legal_instances():
    expanded = expand_tables(OPERATIONS, ROOT / "instances")
    return [instance for instance in expanded if not instance.broken_rule]


def require_whole_build():
    if cached("DTYPES") or cached("INSTANCE_FILTER"):
        pytest.skip("DTYPES or INSTANCE_FILTER may leave out what the docs run")


def check_globs(text):
    for glob in set(parse_filters(text)) - {cover.WORD}:
        assert any(each.is_named(glob) for each in legal_instances()), f"no instance is {glob}"


def check_definitions(words):
    """-DNAME=value, or pip's form of it."""
    readers = {
        "DTYPES": parse_dtypes,
        "GPU_TARGETS": parse_gpu_targets,
        "INSTANCE_FILTER": check_globs,
    }
    for word in words:
        if defined := re.fullmatch(r"(?:-D|(?:-C)?cmake\.define\.)(\w+)=(.*)", word):
            name, value = defined.groups()
            is_ours = re.search(rf"option\({name}\s|set\({name}\s[^)]*CACHE", cmake_sources())
            assert is_ours or CMAKES_OWN.fullmatch(name), f"there is no option {name}"
            if name in readers:
                readers[name](value)


def check_options_appear(words, source):
    for option in (word.partition("=")[0] for word in words if word.startswith("--")):
        assert re.search(rf"{option}(?![\w-])", source), f"{words[0]} has no option {option}"


def check_targets(targets):
    for target in set(targets) - {"install", "package"}:
        assert re.search(rf"add_\w+\({target}\s", cmake_sources()), f"there is no target {target}"


def cmake(words):
    check_targets(values_of(words, "--target"))
    for folder in values_of(words, "-S"):
        assert (ROOT / folder / "CMakeLists.txt").exists(), f"{folder} is no CMake project"
    for component in values_of(words, "--component"):
        assert re.search(rf"COMPONENT(_NAME)? {component}\b", cmake_sources()), component


def ninja(words):
    check_targets(set(words[1:]) - {"-C", *values_of(words, "-C")})


def ctest(words):
    names = re.findall(r"add_test\(NAME (\S+)", cmake_sources())
    for pattern in values_of(words, "-R", "--tests-regex"):
        assert any(re.search(pattern, name) for name in names), f"no test matches {pattern}"


def profiler(words):
    """Lists on the CPU. Names of instances may be any target's."""
    require_whole_build()
    if words[1] == "tune":  # It has no listing.
        check_options_appear(words, run(BUILD / "bin/qk-profile", "tune", "--help"))
        return
    globs = list(values_of(words, "--instance"))
    check_globs(",".join(globs))
    arguments = [
        word for word in words[1:] if word not in globs and not word.startswith("--instance")
    ]
    listing = [] if arguments[0] == "matrix" else ["--list", "--device", "cpu"]
    assert run(BUILD / "bin/qk-profile", *arguments, *listing)


def tests(words):
    require_whole_build()
    listed = run(BUILD / "bin/qk-tests", *words[1:], "--gtest_list_tests")
    assert "\n  " in listed, "no test is named"


def built_tool(words):
    assert len(words) == 1 and (BUILD / "bin" / words[0].rpartition("/")[2]).exists()


def cost_model_tool(words):
    """They are built on request, and one needs a GPU."""
    name = words[0].rpartition("/")[2]
    check_targets([name])
    source = "fit.cpp" if name == "qk-fit-gemm" else "time_tilings.cpp"
    check_options_appear(words, (ROOT / "benchmarks/gemm_cost" / source).read_text())


def client_example(words):
    """tests/package runs them."""
    folder = ROOT / "client_example"
    assert any(folder.glob(words[0].rpartition("/")[2] + ".c*")), f"there is no {words[0]}"
    check_options_appear(words, (folder / "support/options.cpp").read_text())


def script(words):
    assert os.access(ROOT / words[0], os.X_OK), f"{words[0]} cannot be run"
    check_options_appear(words, (ROOT / words[0]).read_text())


def python(words):
    """test_python.py gives the other programs their arguments."""
    program, *arguments = python_program(words)
    if program == "codegen":
        assert run(sys.executable, "-B", "-m", program, *arguments, cwd=ROOT)
    elif words[0].endswith(".py"):
        assert os.access(ROOT / program, os.X_OK), f"{program} cannot be run"


def not_ours(words):
    """Of another project's program, only the paths and definitions can be checked."""


RULES = {
    r"cmake": cmake,
    r"ninja": ninja,
    r"ctest": ctest,
    r"(.*/)?qk-profile": profiler,
    r".*/qk-tests": tests,
    r".*/qk-(host-cost|first-call)": built_tool,
    r".*/qk-(time-gemm-tilings|fit-gemm)": cost_model_tool,
    r"build/client_example/\w+": client_example,
    r"(.*/)?(python3?|torchrun)|.*\.py": python,
    r"(scripts|\.ci)/.*": script,
    r"(.*/)?(pip|pytest)|cat|command|cpack": not_ours,
}


def check(words):
    rule = next((rule for name, rule in RULES.items() if re.fullmatch(name, words[0])), None)
    assert rule, f"tests/docs/commands.py has no rule for {words[0]}"
    assert not missing_paths(words), f"there is no {missing_paths(words)}"
    check_definitions(words)
    rule(words)
