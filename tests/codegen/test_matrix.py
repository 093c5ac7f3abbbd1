"""The matrix table as a legality rule, and which rows a build is said to use."""

import re

from codegen.matrix import COMBINATIONS, MX, NVFP4, find_combination, multiplies

PORTABLE = {
    "kernel": '"portable"',
    "targets": '["gpu"]',
    "scales": '["no_scale"]',
    "tile": "{ head_size = 64, value_size = 64, queries = 64, keys = 64, waves = 4, stages = 1 }",
}


def used_rows(generator, *arguments):
    generator.write("--filter=attention_*", *arguments)
    notes = (generator.output / "matrix_notes.hpp").read_text()
    return dict(re.findall(r'\{"(.+)", "(.+)"\}', notes))


def test_no_row_repeats():
    for rows in COMBINATIONS.values():
        assert len({str(row) for row in rows}) == len(rows)


def test_a_limit_takes_smaller_sizes_and_an_exact_shape_does_not():
    assert find_combination("amx", multiplies("uint8", "int8", 3, 16, 64)).instruction == "tdpbusd"
    assert not find_combination("amx", multiplies("int8", "int8", 17, 16, 64))
    assert not find_combination("gfx942", multiplies("int8", "int8", 16, 16, 16))


def test_a_scaled_instruction_is_found_only_by_its_scales():
    shape = ("e2m1", "e2m1", 16, 16, 128)
    assert "scale" not in find_combination("gfx950", multiplies(*shape)).instruction
    assert "scale" in find_combination("gfx950", multiplies(*shape, MX)).instruction
    assert not find_combination("gfx950", multiplies(*shape, NVFP4))


def test_an_instance_needs_its_instruction_in_the_table(generator, monkeypatch):
    generator.set_attention_rows(PORTABLE)
    options = ("--gpu-targets=gfx942", "--filter=attention_*", "--why")
    name = "attention_bf16_d64_64x64_portable_gfx942"
    assert name in generator.list(*options)
    others = [row for row in COMBINATIONS["gfx942"] if row.a != "bf16"]
    monkeypatch.setitem(COMBINATIONS, "gfx942", others)
    assert (
        f"{name} is left out: breaks the rule that the target has a matrix instruction for "
        "16x16x64 bf16 x bf16 -> fp32"
    ) in generator.list(*options)


def test_used_rows_follow_the_configure_options(generator):
    generator.set_attention_rows(PORTABLE)
    fp16, bf16 = "v_mfma_f32_16x16x16_f16", "v_mfma_f32_16x16x16_bf16"
    assert used_rows(generator, "--gpu-targets=gfx942") == {fp16: "attention", bf16: "attention"}
    assert used_rows(generator, "--gpu-targets=gfx942", "--dtypes=fp8") == {fp16: "attention"}
    assert used_rows(generator) == {}


def test_dot_product_kernels_use_no_row(generator):
    generator.set_attention_rows(PORTABLE | {"kernel": '"dl"'})
    assert used_rows(generator, "--gpu-targets=gfx942", "--dl-kernels") == {}
