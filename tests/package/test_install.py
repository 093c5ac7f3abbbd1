"""The installed package, after its folder has been moved."""

import os
import re
import shlex

import pytest
from package_tools import BUILD, ROOT, attempt, cached, cmake, configure, run

PRINTS_BUILD_INFO = """
#include <quantkernels/quantkernels.h>
#include <stdio.h>
int main(void) {
  qk_build_info info = {.struct_size = sizeof(info)};
  if (qk_get_build_info(&info) != QK_OK) return 1;
  printf("%s %s %s", info.version, info.dtypes, info.gpu_targets);
}
"""


def build_info(config):
    return " ".join(config[name] for name in ("QK_VERSION", "QK_DTYPES", "QK_GPU_TARGETS"))


@pytest.fixture
def library(prefix):
    return prefix / cached("CMAKE_INSTALL_LIBDIR") / "libquantkernels.so"


@pytest.fixture
def configure_client(prefix, tmp_path):
    def with_lines(*lines):
        head = ["cmake_minimum_required(VERSION 3.25)", "project(client C)"]
        (tmp_path / "CMakeLists.txt").write_text("\n".join([*head, *lines]))
        return configure(tmp_path, tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")

    return with_lines


def test_find_package_gives_the_target_and_the_variables(configure_client, config, tmp_path):
    (tmp_path / "client.c").write_text(PRINTS_BUILD_INFO)
    first = config["QK_DTYPES"].split(";")[0]
    flags = ["INT8", "FP8", "BF8", "HIF8", "FP16", "BF16", "FP32", "FP64", "DL_KERNELS"]
    printed = run(
        *configure_client(
            f"find_package(quantkernels 0.1 REQUIRED {first} OPTIONAL_COMPONENTS fp3)",
            'message(STATUS "<${quantkernels_VERSION} ${quantkernels_DTYPES} '
            '${quantkernels_GPU_TARGETS}>")',
            f"foreach(flag {' '.join(flags)})",
            "  if(quantkernels_CK_ENABLE_${flag})",
            '    message(STATUS "has CK_ENABLE_${flag}")',
            "  endif()",
            "endforeach()",
            "add_executable(client client.c)",
            "target_link_libraries(client quantkernels::quantkernels)",
        )
    )
    assert f"<{build_info(config)}>" in printed
    assert set(re.findall(r"has (\w+)", printed)) == {f"CK_ENABLE_{f}" for f in flags} & set(config)
    run(*cmake("--build", tmp_path / "build"))
    assert run(tmp_path / "build/client") == build_info(config)


def test_a_missing_component_is_named(configure_client):
    result = attempt(*configure_client("find_package(quantkernels REQUIRED fp3)"))
    assert result.returncode != 0
    assert "fp3 is not among this build's DTYPES" in " ".join(result.stderr.split())


def test_pkg_config_builds_a_client(library, config, tmp_path):
    (tmp_path / "client.c").write_text(PRINTS_BUILD_INFO)
    environment = os.environ | {"PKG_CONFIG_PATH": str(library.parent / "pkgconfig")}
    flags = shlex.split(run("pkg-config", "--cflags", "--libs", "quantkernels", env=environment))
    rpath = f"-Wl,-rpath,{library.parent}"
    run(cached("CMAKE_C_COMPILER"), "client.c", *flags, rpath, "-o", "client", cwd=tmp_path)
    assert run(tmp_path / "client") == build_info(config)
    dtypes = run("pkg-config", "--variable=dtypes", "quantkernels", env=environment)
    assert dtypes.strip() == config["QK_DTYPES"]


def test_the_installed_profiler_finds_the_library(prefix):
    run(*cmake("--install", BUILD, "--component", "tools", "--prefix", prefix))
    assert "attention" in run(prefix / cached("CMAKE_INSTALL_BINDIR") / "qk-profile", "--help")


def test_no_installed_text_names_the_source_or_build_folder(prefix):
    texts = [path for path in prefix.rglob("*") if path.suffix in (".cmake", ".pc", ".h", ".hpp")]
    assert texts
    for path in texts:
        assert f"{ROOT}/" not in path.read_text() and f"{BUILD}/" not in path.read_text(), path


def test_exports_are_exactly_the_c_api(prefix, library):
    headers = "".join(path.read_text() for path in prefix.glob("include/quantkernels/*.h"))
    declared = set(re.findall(r"^QK_API [^(]*\b(qk_\w+)\(", headers, re.M))
    symbols = run(cached("CMAKE_NM"), "--dynamic", "--defined-only", library)
    assert "qk_attention" in declared
    assert {line.split()[-1] for line in symbols.splitlines()} == declared


# How each flag's types show in symbols: as a format, or in the name of an instance.
TRACES = {
    "int4": r"::Int4\b|_int4_",
    "fp4": r"::E2M1\b|_e2m1_",
    "int8": r"_int8_",
    "fp8": r"Float8<\(quantkernels::DType\)[57],|_e4m3",
    "bf8": r"Float8<\(quantkernels::DType\)[68],|_e5m2",
    "hif8": r"::HiF8\b|_hif8_",
    "fp16": r"::Fp16\b|_fp16_",
    "bf16": r"::Bf16\b|_bf16_",
    "fp32": r"generated::(attention|gemm|norm)_fp32_",
    "fp64": r"_fp64_",
}


def test_only_the_enabled_types_have_code(library, config):
    # A GPU's kernels may widen 8-bit values to a 16-bit type that is not enabled.
    symbols = run(cached("CMAKE_NM"), "--demangle", library).splitlines()
    symbols = [symbol for symbol in symbols if "quantkernels::cpu::" in symbol]
    # Scales may have any type in every build.
    symbols = [symbol for symbol in symbols if "::widen_scales_of<" not in symbol]
    for flag, trace in TRACES.items():
        found = next(filter(re.compile(trace).search, symbols), None)
        if flag not in config["QK_DTYPES"].split(";"):
            assert found is None
        elif not config["QK_INSTANCE_FILTER"]:
            assert found, flag


def test_soname_and_dependencies(library):
    dynamic = run(cached("CMAKE_READELF"), "--dynamic", library)
    assert re.findall(r"\(SONAME\).*\[(.*)\]", dynamic) == ["libquantkernels.so.0"]
    needed = set(re.findall(r"\(NEEDED\).*\[lib([^.]*)", dynamic))
    system = {"c", "m", "dl", "rt", "pthread", "stdc++", "gcc_s", "gomp", "omp", "amdhip64"}
    assert "c" in needed
    assert needed <= system


def test_the_api_includes_neither_config_nor_vendor_headers(prefix):
    everything = prefix / "include/quantkernels/quantkernels.hpp"
    included = run(cached("CMAKE_CXX_COMPILER"), "-M", "-I", prefix / "include", everything)
    assert "quantkernels/attention.h" in included
    assert not re.search(r"quantkernels/config\.h|/cuda\w*\.h|/hip/", included)
