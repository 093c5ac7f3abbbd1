"""qk-profile matrix, and through it the library's table against the generator's."""

import csv

from profiler_tools import INSTANCES, rows_of, run

from codegen.matrix import COMBINATIONS

EVERY_TARGET = "--target " + ",".join(COMBINATIONS)


def test_the_csv_holds_the_generators_table():
    expected = [
        [
            target,
            *map(str, (*row.shape, 0, 0, 0) if row.is_limit else (0, 0, 0, *row.shape)),
            *(row.a, row.b, row.sums, row.sums, row.instruction),
            *((row.scales.type, str(row.scales.block)) if row.scales else ("", "0")),
        ]
        for target, rows in COMBINATIONS.items()
        for row in rows
    ]
    printed = rows_of(run(f"matrix {EVERY_TARGET} --csv"))
    assert [[row[key] for key in row if key != "used_by"] for row in printed] == expected


def test_used_rows_belong_to_built_instances():
    rows = csv.DictReader(run(f"matrix {EVERY_TARGET} --used --csv").stdout.splitlines())
    used = {(row["target"], name) for row in rows for name in row["used_by"].split(";")}
    assert used <= {(each["target"], each["operation"]) for each in INSTANCES}
    on_matrix_units = (each for each in INSTANCES if each["kernel"] == "hopper")
    assert used >= {(each["target"], each["operation"]) for each in on_matrix_units}


def test_the_table_marks_limits_and_targets_without_rows():
    lines = run("MATRIX --target AMX,gfx1030").stdout.splitlines()
    assert lines[0].startswith("amx: 5 combinations")
    assert " ".join(lines[3].split()).startswith("<=16 <=16 <=32 bf16 bf16 fp32 fp32 tdpbf16ps")
    assert lines[-1] == "gfx1030: no matrix instructions"


def test_the_table_shows_scales():
    lines = [" ".join(line.split()) for line in run("matrix --target gfx950").stdout.splitlines()]
    assert any("128 e4m3 e2m1 fp32 fp32 e8m0/32 v_mfma_scale_f32_16x16x128" in x for x in lines)


def test_a_device_is_named_with_its_target():
    assert run("matrix --device cpu").stdout.startswith("CPU (")
    assert run("matrix").returncode == 0


def test_an_unknown_target_prints_no_table_and_lists_the_known():
    result = run("matrix --target sm_90,h100")
    assert (result.returncode, result.stdout) == (2, "")
    assert '"h100"' in result.stderr
    assert all(target in result.stderr for target in COMBINATIONS)
