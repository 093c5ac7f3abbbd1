"""Which instances a build holds, on the project's own tables."""

import functools
import itertools
import re
from pathlib import Path

from codegen.operations import OPERATIONS
from codegen.options import Options
from codegen.tables import expand_table
from codegen.targets import TARGETS

FLAGS = ["int4", "fp4", "int8", "fp8", "bf8", "hif8", "fp16", "bf16", "fp32", "fp64"]
SUBSETS = [set(flags) for size in range(1, 11) for flags in itertools.combinations(FLAGS, size)]
FLAG_OF = {
    "e4m3": "fp8",
    "e4m3fnuz": "fp8",
    "e5m2": "bf8",
    "e5m2fnuz": "bf8",
    "tf32": "fp32",
    "e2m1": "fp4",
}
EVERY_AMD_TARGET = "--gpu-targets=gfx90a gfx942 gfx950 gfx1030 gfx1100 gfx1201"


def should_build(types, enabled):
    """All types must be enabled, but fp32 and int32 count only where there is no other type."""
    others = [name for name in types if name not in ("fp32", "int32")]
    return all(FLAG_OF.get(name, name) in enabled for name in others or types)


@functools.cache
def guards(sources):
    """The macros that each instance needs to survive the preprocessor."""
    guarded = re.findall(r'#if (.*)\n +registry\.add<.*\n +"(\w+)"', sources)
    return [(name, set(re.findall(r"CK_\w+", guard))) for guard, name in guarded]


def registered(sources, macros):
    return {name for name, needed in guards(sources) if needed <= macros}


def test_every_dtypes_subset_builds_what_the_rule_says():
    tables = Path(__file__).parents[2] / "instances"
    legal = [
        (instance, [dtype.name for dtype in instance.types.values()])
        for operation in OPERATIONS
        for instance in expand_table(operation, tables)
        if not instance.broken_rule and instance.target.name in ("avx2", "sm_90", "gfx942")
    ]
    assert len(SUBSETS) == 1023
    assert legal
    for enabled in SUBSETS:
        options = Options(tuple(enabled), False, tuple(TARGETS.values()), (), True, ())
        for instance, types in legal:
            is_built = options.why_left_out(instance) is None
            assert is_built == should_build(types, enabled), (instance.name, enabled)


def test_the_sources_guards_follow_the_rule_for_every_subset(generator):
    entries = generator.write("--gpu-targets=gfx942", "--processor=aarch64")
    sources = "".join(path.read_text() for path in generator.output.glob("instances/*.cpp"))
    assert entries
    for enabled in SUBSETS:
        assert registered(sources, {f"CK_ENABLE_{flag.upper()}" for flag in enabled}) == {
            entry["name"] for entry in entries if should_build(entry["types"].values(), enabled)
        }, enabled


def test_list_manifest_and_sources_agree(generator):
    arguments = ["--dtypes=fp8", "--gpu-targets=sm_90"]
    names = {entry["name"] for entry in generator.write(*arguments)}
    sources = "".join(path.read_text() for path in generator.output.glob("instances/*.cpp"))
    assert names == set(generator.list(*arguments)) == registered(sources, {"CK_ENABLE_FP8"})


def test_fp8_alone_goes_from_fp32_to_fp8_and_back(generator):
    built = {(e["operation"], *e["types"].values()) for e in generator.write("--dtypes=fp8")}
    assert {("quantize", "fp32", "e4m3"), ("dequantize", "e4m3", "fp32")} <= built
    assert ("attention", "e4m3") in built
    assert ("attention", "fp32") not in built


def test_dl_instances_need_dl_kernels(generator):
    without = set(generator.list(EVERY_AMD_TARGET))
    added = {entry["name"] for entry in generator.write(EVERY_AMD_TARGET, "--dl-kernels")} - without
    assert any(name.endswith("_gfx1030") for name in added)
    sources = "".join(path.read_text() for path in generator.output.glob("instances/*.cpp"))
    every_type = {f"CK_ENABLE_{flag.upper()}" for flag in FLAGS}
    assert registered(sources, every_type) == without
    assert registered(sources, every_type | {"CK_ENABLE_DL_KERNELS"}) == without | added
