"""What a wheel brings beside the operations."""

import importlib.metadata
import subprocess
import sys
from pathlib import Path

import pytest
import quantkernels as qk

PACKAGE = Path(qk.__file__).parent
installed = pytest.mark.skipif(
    not (PACKAGE / "include").is_dir(), reason="the package comes from a build folder"
)
CLIENT = """
#include <quantkernels/config.h>
#include <quantkernels/quantkernels.h>
#include <stdio.h>
int main(void) {
  qk_build_info info = {sizeof(info)};
  return qk_get_build_info(&info) != QK_OK || puts(info.version) < 0;
}
"""


def run(*command):
    return subprocess.check_output(command, text=True)


def test_the_command_describes_the_build():
    rows = {
        line[:16].strip(): line[17:]
        for line in run(sys.executable, "-m", "quantkernels").splitlines()
    }
    assert rows["quantkernels"] == qk.__version__
    assert rows["DTYPES"].split() == list(qk.build_info().dtypes)
    assert rows["GPU_TARGETS"].split() == list(qk.build_info().gpu_targets or ["none"])
    assert all(found.target in rows[found.device] for found in qk.devices())


def test_pytorch_is_not_linked():
    (module,) = PACKAGE.glob("_native*.so")
    needed = [line.split()[0] for line in run("ldd", module).splitlines()]
    assert "libquantkernels.so.0" in needed
    assert not [name for name in needed if "torch" in name or "c10" in name]


@installed
def test_contents():
    assert importlib.metadata.version("quantkernels") == qk.__version__
    assert (PACKAGE / "py.typed").is_file() and (PACKAGE / "_native.pyi").is_file()
    copies = [path for path in PACKAGE.glob("lib/lib*") if path.read_bytes()[:4] == b"\x7fELF"]
    assert len(copies) == 1


@installed
def test_a_cmake_project_uses_the_package(tmp_path):
    (tmp_path / "main.c").write_text(CLIENT)
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.25)\nproject(client C)\n"
        "find_package(quantkernels REQUIRED)\nadd_executable(client main.c)\n"
        "target_link_libraries(client PRIVATE quantkernels::quantkernels)\n"
    )
    folder = run(sys.executable, "-m", "quantkernels", "--cmake-dir").strip()
    run("cmake", "-S", tmp_path, "-B", tmp_path, "-G", "Ninja", f"-Dquantkernels_DIR={folder}")
    run("cmake", "--build", tmp_path)
    assert run(tmp_path / "client").strip() == qk.__version__


@installed
def test_a_compiler_links_the_library_by_name(tmp_path):
    (tmp_path / "main.c").write_text(CLIENT)
    flags = [f"-I{PACKAGE}/include", f"-L{PACKAGE}/lib", f"-Wl,-rpath,{PACKAGE}/lib"]
    run("cc", tmp_path / "main.c", *flags, "-lquantkernels", "-o", tmp_path / "client")
    assert run(tmp_path / "client").strip() == qk.__version__
