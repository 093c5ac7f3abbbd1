"""The .deb and the tarball, unpacked outside the checkout. Nothing is installed.

QK_ALL_EXAMPLES=1 builds every example from each, and not only one in C and one in C++.
"""

import os
import re
import shutil

import pytest
from package_tools import BUILD, ROOT, attempt, cached, cmake, configure, macros_of, run


@pytest.fixture(scope="module")
def make_package(tmp_path_factory):
    def with_generator(generator, pattern):
        folder = tmp_path_factory.mktemp(generator)
        config = BUILD / "CPackConfig.cmake"
        run(cached("CMAKE_CPACK_COMMAND"), "--config", config, "-G", generator, "-B", folder)
        (package,) = folder.glob(pattern)
        return package

    return with_generator


@pytest.fixture(scope="module")
def deb(make_package):
    if not shutil.which("dpkg-shlibdeps"):
        pytest.skip("a .deb needs dpkg-dev")
    return make_package("DEB", "quantkernels_*.deb")


@pytest.fixture(scope="module", params=["deb", "tarball"])
def unpacked(request, make_package, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unpacked")
    if request.param == "deb":
        run("dpkg-deb", "--extract", request.getfixturevalue("deb"), folder)
    else:
        run(*cmake("-E", "tar", "xf", make_package("TGZ", "quantkernels-*.tar.gz")), cwd=folder)
    (prefix,) = folder.iterdir()
    return prefix


def test_the_deb_depends_on_each_library_that_it_loads(deb):
    depends = set(re.findall(r"(?:^|, )([^ ,\n]+)", run("dpkg-deb", "--field", deb, "Depends")))
    dynamic = run(cached("CMAKE_READELF"), "--dynamic", BUILD / "lib/libquantkernels.so")
    needed = re.findall(r"\(NEEDED\).*\[(.*)\]", dynamic)
    assert "libc.so.6" in needed and "quantkernels" not in depends
    for library in needed:
        # ROCm's own installer puts its libraries where dpkg does not know them.
        if owners := attempt(
            "dpkg-query", "--search", f"/usr/lib/*/{library}", f"/lib/*/{library}"
        ).stdout:
            assert depends & set(re.findall(r"^[^:]+", owners, re.M)), library


def test_it_has_the_licence_and_a_profiler_that_runs(unpacked):
    licence = unpacked / "share/doc/quantkernels/copyright"
    assert licence.read_text() == (ROOT / "LICENSE").read_text()
    assert "attention" in run(unpacked / "bin/qk-profile", "--help")


def test_its_examples_build_and_run(unpacked, tmp_path):
    config = macros_of(unpacked / "include/quantkernels/config.h")
    if "CK_ENABLE_FP8" not in config or config["QK_INSTANCE_FILTER"]:
        pytest.skip("the examples need fp8 in DTYPES, and no INSTANCE_FILTER")
    source = unpacked / "share/doc/quantkernels/examples"
    run(*configure(source, tmp_path, f"-DCMAKE_PREFIX_PATH={unpacked}"))
    targets = ["all"] if os.environ.get("QK_ALL_EXAMPLES") else ["minimal", "gemm"]
    run(*cmake("--build", tmp_path, "--target", *targets))
    programs = [tmp_path / path.stem for path in source.glob("*.c*")]
    programs = [program for program in programs if program.exists()]
    assert len(programs) >= 2
    for program in programs:
        assert f"libquantkernels.so.0 => {unpacked}/" in run("ldd", program)
        assert re.search(r"\b(attention|gemm)_e4m3_", run(program, cwd=tmp_path)), program
