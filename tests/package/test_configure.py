"""The configure options, changed in one build folder. Nothing is compiled."""

import json
import re
import shlex
import sys

import pytest
from package_tools import ROOT, attempt, configure, macros_of, run

PLAIN = {
    "DTYPES": "",
    "GPU_TARGETS": "none",
    "DL_KERNELS": "OFF",
    "INSTANCES_ONLY": "ON",
    "INSTANCE_FILTER": "",
    "Python3_EXECUTABLE": sys.executable,
}


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    return tmp_path_factory.mktemp("build")


def with_options(build, **options):
    return configure(ROOT, build, *(f"-D{k}={v}" for k, v in (PLAIN | options).items()))


def recorded(build, *flags):
    return macros_of(build / "include/quantkernels/config.h", *flags)


def flags_in(build):
    return {name.removeprefix("CK_ENABLE_") for name in recorded(build) if name.startswith("CK_")}


def compile_commands(build):
    return json.loads((build / "compile_commands.json").read_text())


def attention_types_compiled(build):
    """As the compiler sees one instance file."""
    entry = next(e for e in compile_commands(build) if "/instances/all_" in e["file"])
    command = shlex.split(entry["command"])
    text = run(*command[: command.index("-o")], "-E", entry["file"], cwd=entry["directory"])
    return set(re.findall(r"^struct attention_(?!backward)([a-z0-9]+)_", text, re.M))


def test_no_dtypes_enables_all_and_prints_the_instances(build):
    printed = run(*with_options(build))
    assert re.search(r"^-- attention: [1-9]\d* instances", printed, re.M)
    types = {"INT4", "FP4", "INT8", "FP8", "BF8", "HIF8", "FP16", "BF16", "FP32", "FP64"}
    assert flags_in(build) == types | {"ALL_DTYPES", "INSTANCES_ONLY"}


def test_config_records_every_option(build):
    run(*with_options(build, DTYPES="BF16, fp8", DL_KERNELS="yes", INSTANCE_FILTER="*_e4m3_*;*16*"))
    assert flags_in(build) == {"FP8", "BF16", "DL_KERNELS", "INSTANCES_ONLY"}
    config = recorded(build)
    assert config["CK_ENABLE_FP8"] == "ON"
    assert config["QK_DTYPES"] == "fp8;bf16"
    assert config["QK_INSTANCE_FILTER"] == "*_e4m3_*;*16*"
    assert config["QK_GPU_TARGETS"] == ""
    assert recorded(build, "-DCK_ENABLE_FP8=theirs")["CK_ENABLE_FP8"] == "theirs"


def test_changing_dtypes_changes_what_is_compiled(build):
    run(*with_options(build, DTYPES="fp8;bf16"))
    assert attention_types_compiled(build) == {"e4m3", "e4m3fnuz", "bf16"}
    run(*with_options(build, DTYPES="fp16"))
    assert attention_types_compiled(build) == {"fp16"}
    assert flags_in(build) == {"FP16", "INSTANCES_ONLY"}


def test_instances_only_leaves_out_tests_and_profiler(build):
    def folders():
        files = [entry["file"] for entry in compile_commands(build)]
        return {f for f in ("tests", "profiler") if any(f"{ROOT}/{f}/" in file for file in files)}

    run(*with_options(build, INSTANCES_ONLY="OFF"))
    assert folders() == {"tests", "profiler"}
    assert "INSTANCES_ONLY" not in flags_in(build)
    run(*with_options(build))
    assert folders() == set()
    assert not (build / "CTestTestfile.cmake").exists()


@pytest.mark.parametrize(
    ("option", "value", "cause"),
    [
        ("DTYPES", "fp8;fp9", "'fp9'; choose from int4 fp4 int8 fp8 bf8 hif8 fp16 bf16 fp32 fp64"),
        ("GPU_TARGETS", "h100", "GPU_TARGETS cannot hold 'h100'"),
        ("INSTANCE_FILTER", "atention_*", "matches no instance"),
    ],
)
def test_an_unknown_word_stops_the_configure(build, option, value, cause):
    result = attempt(*with_options(build, **{option: value}))
    assert result.returncode != 0
    assert cause in result.stderr
