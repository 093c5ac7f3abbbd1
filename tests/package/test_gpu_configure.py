"""CMake's part in choosing GPU targets and finding their runtime. Nothing is compiled."""

import os
import pty
import shutil
import sys
from pathlib import Path

import pytest
from package_tools import ROOT, attempt, configure, macros_of

VARIABLES = (ROOT / "cmake/target-variables.txt").read_text().split()
DEBIAN_HIP = next(Path("/usr/lib").glob("*/libamdhip64.so"), None)
CLANG = shutil.which("clang++-22")


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    return tmp_path_factory.mktemp("build")


@pytest.fixture
def environment(tmp_path):
    """Of a machine whose nvidia-smi finds no GPU, and that presets nothing."""
    if Path("/dev/kfd").exists():
        pytest.skip("this machine's AMD GPU would be chosen")
    (tmp_path / "nvidia-smi").symlink_to(shutil.which("false"))
    path = f"{tmp_path}:{os.environ['PATH']}"
    return os.environ | dict.fromkeys(VARIABLES, "") | {"PATH": path}


def command(build, *options):
    small = ["-DINSTANCES_ONLY=ON", "-DINSTANCE_FILTER=dequantize_*"]
    return configure(ROOT, build, f"-DPython3_EXECUTABLE={sys.executable}", *small, *options)


def test_pips_user_hears_of_a_build_for_the_cpu_alone(build, environment):
    terminal, device = pty.openpty()
    os.set_blocking(terminal, False)
    garbled = {"TORCH_CUDA_ARCH_LIST": '7.5;[") message(FATAL_ERROR ${x}\\'}
    # As under pip, the output goes to pipes and the process has a terminal.
    with_terminal = ["setsid", "--ctty", "--wait", *command(build, "-DSKBUILD=2")]
    result = attempt(*with_terminal, env=environment | garbled, stdin=device)
    assert result.returncode == 0, result.stderr
    assert 'skipping 7.5 ") message(fatal_error ${x};' in result.stderr
    assert b"for the CPU alone, because no supported GPU was found" in os.read(terminal, 1000)
    os.close(terminal)
    os.close(device)


@pytest.mark.skipif(not (DEBIAN_HIP and CLANG), reason="needs Debian's clang 22 and HIP")
def test_a_rocm_container(tmp_path, environment):
    """Its ROCm is Debian's HIP 5 in a folder of its own."""
    rocm, build = tmp_path / "rocm", tmp_path / "build"
    (rocm / "lib/cmake/hip-lang").mkdir(parents=True)
    (rocm / "lib/cmake/hip-lang/hip-lang-config.cmake").touch()
    (rocm / "lib/libamdhip64.so").symlink_to(DEBIAN_HIP)
    shutil.copytree("/usr/include/hip", rocm / "include/hip")
    version = rocm / "include/hip/hip_version.h"
    version.write_text("#define HIP_VERSION_MAJOR 5\n#define HIP_VERSION_MINOR 7\n")
    flags = "--rocm-path=/usr -nogpulib -D__AMDGCN_WAVEFRONT_SIZE=32"
    toolchain = [f"-DCMAKE_HIP_COMPILER={CLANG}", f"-DCMAKE_HIP_FLAGS={flags}"]
    presets = {"ROCM_PATH": str(rocm), "PYTORCH_ROCM_ARCH": "gfx908;gfx942;gfx1030"}

    result = attempt(*command(build, *toolchain), env=environment | presets)
    assert result.returncode == 0, result.stderr
    assert "cpu gfx942 gfx1030 (from PYTORCH_ROCM_ARCH in the environment)" in result.stdout
    assert "HIP 5.7 is for compiling only" in result.stderr
    assert f'NEW_RPATH "{rocm}/lib"' in (build / "cmake_install.cmake").read_text()
    assert 'DL_KERNELS "ON"' in (build / "quantkernels-config.cmake").read_text()

    # Another shell has lost the list, and ROCm has been upgraded.
    version.write_text("#define HIP_VERSION_MAJOR 6\n#define HIP_VERSION_MINOR 0\n")
    del environment["PYTORCH_ROCM_ARCH"]
    result = attempt(*command(build), env=environment)
    assert result.returncode == 0, result.stderr
    assert "for compiling only" not in result.stderr
    config = macros_of(build / "include/quantkernels/config.h")
    assert (config["QK_GPU_TARGETS"], config["CK_ENABLE_DL_KERNELS"]) == ("gfx942;gfx1030", "ON")


def test_a_cmake_variable_without_its_compiler_stops_the_configure(build, environment):
    options = ["-DCMAKE_CUDA_ARCHITECTURES=75;90-real", "-DCMAKE_CUDA_COMPILER=NOTFOUND"]
    result = attempt(*command(build, *options), env=environment)
    assert result.returncode != 0
    assert "sm_90 (from CMAKE_CUDA_ARCHITECTURES) needs nvcc" in " ".join(result.stderr.split())
