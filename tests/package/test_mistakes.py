"""A C program's ordinary mistakes are refused, with their fixes."""

import pytest
from package_tools import ROOT, cached, run


@pytest.fixture(scope="module")
def refusals(prefix, tmp_path_factory):
    program = tmp_path_factory.mktemp("mistakes") / "mistakes"
    folder = prefix / cached("CMAKE_INSTALL_LIBDIR")
    source = ROOT / "tests/package/mistakes.c"
    flags = [f"-I{prefix}/include", f"-L{folder}", "-lquantkernels", f"-Wl,-rpath,{folder}"]
    run(cached("CMAKE_C_COMPILER"), source, *flags, "-o", program)
    return dict(line.split("\t") for line in run(program).splitlines())


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ("shared cache scales", ["k_cache.block is [1, 1, 0, 0]", "use [1, 1, 1, 0]"]),
        ("shared query scales", ["q_out.block is [1, 0, 0]", "use [1, 1, 0]"]),
        ("no device", ["context.stream is given", "context.device is the CPU"]),
        ("no rank", ["input has rank 0", "shape[0] is 2"]),
        ("no scales", ["output.scales is missing"]),
    ],
)
def test_a_mistake_is_named(refusals, mistake, words):
    assert all(word in refusals[mistake] for word in words), refusals[mistake]


@pytest.mark.parametrize("call", ["cache", "given cache scales"])
def test_the_mended_call_is_accepted(refusals, call):
    assert refusals[call] == ""
