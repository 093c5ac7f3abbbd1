"""Reading the instance tables."""

import pytest

OTHER_TILE = {"tile": "{ queries = 96, keys = 128 }"}


def attention_names(generator):
    return generator.list("--filter=attention_*")


def test_a_row_expands_to_its_legal_combinations(generator):
    generator.set_attention_rows({})
    assert attention_names(generator) == [
        "attention_e4m3_192x128_avx2",
        "attention_e4m3_blockscale_192x128_avx2",
        "attention_bf16_192x128_avx2",
    ]


def test_names_may_stand_alone_and_in_any_case(generator):
    generator.set_attention_rows(
        {"kernel": '"CPU"', "targets": '"AVX2"', "types": '{input="E4M3"}', "scales": '"PERTENSOR"'}
    )
    assert attention_names(generator) == ["attention_e4m3_pertensor_192x128_avx2"]


def test_a_table_saved_on_windows_reads_the_same(generator):
    expected = attention_names(generator)
    table = generator.tables / "attention.toml"
    table.write_text(table.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert attention_names(generator) == expected


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"kernel": '"gpu"'}, "kernel cannot be 'gpu'; choose from cpu"),
        ({"kernel": None}, "the row lacks the field 'kernel'"),
        ({"tiles": "1"}, "the row has the unknown field 'tiles'"),
        ({"targets": "[]"}, "targets is empty"),
        ({"targets": '["sm_75"]'}, "targets cannot be 'sm_75'"),
        ({"targets": '["sm_90"]'}, "breaks the rule that the cpu kernel is for cpu targets"),
        ({"types": '["e4m3"]'}, "types is ['e4m3'], but must be a table of input"),
        ({"types": '{ input = ["fp8"] }'}, "types.input cannot be 'fp8'; choose from"),
        ({"types": '{ input = ["fp64"] }'}, "breaks the rule that types.input is one of"),
        ({"scales": "[1]"}, "scales cannot be 1; choose from no_scale, pertensor, blockscale"),
        (
            {"types": '{ input = "bf16" }', "scales": '"pertensor"'},
            "only 8-bit and 4-bit types take scales",
        ),
        ({"tile": "{ queries = 192 }"}, "tile lacks the field 'keys'"),
        ({"tile": "{ queries = 0, keys = 128 }"}, "tile.queries is 0, but must be a positive"),
        ({"tile": "{ queries = true, keys = 128 }"}, "tile.queries is True"),
        ({"tile": '{ queries = "192", keys = 128 }'}, "tile.queries is '192'"),
        ({"tile": "{ queries = 192, keys = 2147483648 }"}, "tile.keys is 2147483648"),
        (OTHER_TILE, "row 1 already gives attention_e4m3_96x128_avx2"),
        ({"types": '{ input = ["bf16", "BF16"] }'}, "types.input lists 'BF16' twice"),
    ],
)
def test_a_bad_row_is_reported_with_file_entry_and_rule(generator, change, cause):
    generator.set_attention_rows(OTHER_TILE, change)
    complaint = generator.refusal()
    assert complaint.startswith(f"{generator.tables / 'attention.toml'}, row 2: ")
    assert cause in complaint


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"[[row]]\nkernel = cpu\n", "line 2"),
        (b"[row]\n", "each row must begin with [[row]]"),
        (b"[[rows]]\n", "unknown field 'rows'"),
        (b"", "lacks the field 'row'"),
        ("[[row]]".encode("utf-16"), "utf-8"),
    ],
)
def test_a_bad_file_is_reported(generator, content, cause):
    (generator.tables / "attention.toml").write_bytes(content)
    complaint = generator.refusal()
    assert "attention.toml" in complaint
    assert cause in complaint


def test_a_missing_table_is_reported(generator):
    (generator.tables / "attention.toml").unlink()
    assert "attention.toml: No such file" in generator.refusal()


def test_a_table_that_no_operation_reads_is_reported(generator):
    (generator.tables / "atention.toml").write_text("[[row]]\n")
    assert "atention.toml is not the table of any operation" in generator.refusal()
