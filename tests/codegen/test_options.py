"""The configure options, as people type them."""

import re

import pytest


def recorded(generator, variable, *arguments):
    generator.write(*arguments)
    settings = (generator.output / "build.cmake").read_text()
    return re.search(rf'set\({variable} "(.*)"\)', settings)[1]


@pytest.mark.parametrize(
    "text", ["fp8;bf16", "bf16,fp8", "FP8 Bf16", " fp8 ,; bf16; ", "fp8;bf16;fp8", "fp8\tbf16\n"]
)
def test_dtypes_spellings(generator, text):
    assert recorded(generator, "QK_DTYPES", f"--dtypes={text}") == "fp8;bf16"


@pytest.mark.parametrize("text", ["", " ", ";"])
def test_empty_dtypes_means_all(generator, text):
    dtypes = recorded(generator, "QK_DTYPES", f"--dtypes={text}")
    assert dtypes == "int4;fp4;int8;fp8;bf8;hif8;fp16;bf16;fp32;fp64"
    assert "CK_ENABLE_ALL_DTYPES" in (generator.output / "build.cmake").read_text()


@pytest.mark.parametrize(
    ("text", "targets", "runtime"),
    [
        ("NONE", "", ""),
        ("sm_90", "sm_90", "cuda"),
        ("SM90a", "sm_90", "cuda"),
        ("sm_120, sm_80", "sm_80;sm_120", "cuda"),
        ("gfx942:sramecc+:xnack-", "gfx942", "hip"),
        ("GFX1030 gfx90a", "gfx90a;gfx1030", "hip"),
    ],
)
def test_gpu_targets_spellings(generator, text, targets, runtime):
    assert recorded(generator, "QK_GPU_TARGETS", f"--gpu-targets={text}") == targets
    assert recorded(generator, "QK_GPU_RUNTIME", f"--gpu-targets={text}") == runtime


@pytest.mark.parametrize(
    ("processor", "targets"),
    [
        ("AMD64", "generic;avx2;avx512;vnni;avx512bf16;amx"),
        ("aarch64", "neon"),
        ("riscv64", "generic"),
    ],
)
def test_cpu_targets_follow_the_processor(generator, processor, targets):
    assert recorded(generator, "QK_CPU_TARGETS", f"--processor={processor}") == targets


@pytest.mark.parametrize(
    ("argument", "parts"),
    [
        ("--dtypes=fp8;fp6", ["DTYPES", "'fp6'", "int4 fp4 int8 fp8 bf8 hif8 fp16 bf16 fp32 fp64"]),
        ("--dtypes=E5M2", ["e5m2 belongs to bf8"]),
        ("--gpu-targets=sm_75", ["GPU_TARGETS", "'sm_75'", "sm_90", "gfx942"]),
        ("--gpu-targets=none;sm_90", ["give none by itself"]),
        ("--gpu-targets=sm_90;gfx942", ["one build folder per vendor"]),
        ("--filter=attention", ["'attention' matches no instance", "--list"]),
        ("--filter=*_avx2;*_axv2", ["'*_axv2' matches no instance"]),
        ('--filter=*")', ["INSTANCE_FILTER", "letters, digits"]),
    ],
)
def test_mistakes_name_the_option_and_the_fix(generator, argument, parts):
    complaint = generator.refusal(argument)
    assert [part for part in parts if part not in complaint] == []


def test_the_cover_has_each_row_type_mode_and_instruction_of_each_target(generator):
    def traits(entries):
        return {
            (entry["operation"], entry["target"], trait)
            for entry in entries
            if entry["kernel"] != "dl" or entry["target"] == "gfx1030"
            for trait in (
                (entry["kernel"], *entry["tile"].values()),
                entry["scale_mode"],
                *entry["types"].items(),
                *(each for kernel in entry["instructions"] for each in kernel),
            )
        }

    options = ["--gpu-targets=gfx942,gfx950,gfx1030", "--dl-kernels"]
    everything = generator.write(*options, "--filter=*_gfx*")
    cover = generator.write(*options, "--filter=Cover")
    assert traits(cover) == traits(everything)
    assert len(cover) < len(everything) / 2
    for entry in cover:
        source = generator.output / f"instances/{entry['unit']}.cpp"
        assert f'"{entry["name"]}"' in source.read_text()


def test_the_cover_of_a_variant_has_each_kernel_once(generator):
    def kernels(instance_filter):
        entries = generator.write("--gpu-targets=gfx1151", f"--filter={instance_filter}")
        return sorted((entry["operation"], entry["kernel"]) for entry in entries)

    assert kernels("cover") == sorted(set(kernels("*_gfx1151")))


def test_the_cover_combines_with_globs(generator):
    options = ["--gpu-targets=gfx942,gfx950"]
    parts = [set(generator.list(*options, f"--filter={part}")) for part in ("cover", "*_gfx942")]
    assert set(generator.list(*options, "--filter=cover;*_gfx942")) == parts[0] | parts[1]


def test_filter_keeps_what_any_glob_matches(generator):
    generator.set_attention_rows({"targets": '["avx2", "generic"]'})
    assert generator.list("--filter=Attention_BF16_*_avx?, attention_*_blockscale_*_generic") == [
        "attention_bf16_192x128_avx2",
        "attention_e4m3_blockscale_192x128_generic",
    ]


def test_why_gives_each_reason(generator):
    generator.set_attention_rows({})
    lines = generator.list("--why", "--dtypes=fp8", "--filter=attention_*_blockscale_*;*_bf16_*")
    assert [line for line in lines if line.startswith("attention")] == [
        "attention_e4m3_192x128_avx2 is left out: INSTANCE_FILTER does not match it",
        "attention_e4m3_blockscale_192x128_avx2",
        "attention_bf16_192x128_avx2 is left out: DTYPES lacks bf16",
        "attention_bf16_blockscale_192x128_avx2 is left out: "
        "breaks the rule that only 8-bit and 4-bit types take scales",
    ]


def test_summary_counts_instances_per_operation_and_target(generator):
    generator.set_attention_rows({})
    summary = generator.succeed(f"--output={generator.output}")
    assert "attention: 3 instances (0 generic, 3 avx2, 0 avx512)" in summary
