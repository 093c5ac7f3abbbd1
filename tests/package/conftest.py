import os
import shutil

import pytest
from package_tools import BUILD, ROOT, cached, cmake, configure, macros_of, run

# A fixed place, unlike pytest's own, lets ccache serve the next run.
SCRATCH = BUILD / "tests/package/scratch"


@pytest.fixture(scope="session")
def prefix():
    """An installation that was then moved, to a path with a space in it."""
    shutil.rmtree(SCRATCH, ignore_errors=True)
    run(*cmake("--install", BUILD, "--component", "library", "--prefix", SCRATCH / "installed"))
    return (SCRATCH / "installed").rename(SCRATCH / "moved here")


@pytest.fixture(scope="session")
def config(prefix):
    return macros_of(prefix / "include/quantkernels/config.h")


@pytest.fixture(scope="session")
def example(prefix, config):
    """Gives the path of a built example."""
    folder = SCRATCH / "client_example"
    ccache = cached("QK_CCACHE")
    launcher = [] if ccache.endswith("NOTFOUND") else [f"-DCMAKE_CXX_COMPILER_LAUNCHER={ccache}"]
    run(*configure(ROOT / "client_example", folder, f"-DCMAKE_PREFIX_PATH={prefix}", *launcher))
    run(*cmake("--build", folder, "--parallel", str(os.cpu_count())))

    def path_of(name):
        if "CK_ENABLE_FP8" not in config:
            assert not (folder / "minimal").exists()
            pytest.skip("these cases need fp8 in DTYPES")
        if config["QK_INSTANCE_FILTER"]:
            pytest.skip("INSTANCE_FILTER may leave out what the examples run")
        return folder / name

    return path_of
