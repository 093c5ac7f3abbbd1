"""The table against the vendors' assemblers: each row assembles, and none near it is missing."""

import re
import shutil
import subprocess
from itertools import product

import pytest
from assembly import REGISTERS, architecture, ptx_header, ptx_line, words

from codegen.matrix import COMBINATIONS, BlockScales, scaled_mma
from codegen.targets import of_families

NVIDIA = [target.name for target in of_families("nvidia")]
AMD = {target.name: target.wave_size for target in of_families("amd")}
F8F6F4_CODES = {"e4m3": 0, "e5m2": 1, "e2m1": 4}
GFX90A_BLOCKS = r"x1f32|x2bf16|x4(f16|bf16_1k|i8)"


def tool(*names):
    found = next(filter(None, map(shutil.which, names)), None)
    return found or pytest.skip(f"{names[-1]} is not installed")


def rows_of(targets):
    return list(dict.fromkeys(row for target in targets for row in COMBINATIONS[target]))


def taken_by_ptxas(rows, name, tmp_path):
    ptxas = tool("/usr/local/cuda/bin/ptxas", "ptxas")
    if name not in subprocess.check_output([ptxas, "--help"], text=True):
        pytest.skip(f"ptxas is too old for {name}")
    # A last line that must fail shows that ptxas read them all, and spares compiling them.
    lines = [
        f"{ptx_header(name)} .entry k() {{ {REGISTERS}",
        *map(ptx_line, rows),
        "mma.sync.aligned.m16n8k8 %l; }",
    ]
    (tmp_path / "rows.ptx").write_text("\n".join(lines))
    result = subprocess.run(
        [ptxas, f"-arch={name}", "rows.ptx"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    refused = set(map(int, re.findall(r"line (\d+); error", result.stderr)))
    assert len(lines) in refused, result.stderr
    return {row for line, row in enumerate(rows, start=2) if line not in refused}


@pytest.mark.parametrize("target", NVIDIA)
def test_ptxas_takes_a_targets_rows_and_no_other_targets(target, tmp_path):
    taken = taken_by_ptxas(rows_of(NVIDIA), architecture(target), tmp_path)
    assert taken == set(COMBINATIONS[target])


def test_only_e2m1_and_scaled_rows_need_sm_120a(tmp_path):
    rows = COMBINATIONS["sm_120"]
    plain = {row for row in rows if not row.scales and "e2m1" not in (row.a, row.b)}
    assert taken_by_ptxas(rows, "sm_120", tmp_path) == plain


def test_ptxas_knows_no_scales_that_the_table_lacks(tmp_path):
    kinds = (("mxf8f6f4", 32), ("mxf4", 64), ("mxf4nvf4", 64))
    rows = [
        row
        for (kind, k), name, count in product(kinds, ("e8m0", "e4m3"), (1, 2, 4))
        for row in scaled_mma(kind, ["e2m1"], k, BlockScales(name, k // count))
    ]
    listed = {str(row) for row in COMBINATIONS["sm_120"] if row.scales and row.a == row.b == "e2m1"}
    assert set(map(str, taken_by_ptxas(rows, "sm_120a", tmp_path))) == listed


def assemble(lines, *options):
    return subprocess.run(
        [tool("llvm-mc-22"), *options], input="\n".join(lines), capture_output=True, text=True
    )


def amd_line(row, target):
    sums, a, b = words(row, AMD[target])
    # Half the wave repeats A and B, and a 16-bit sum fills a register.
    if target.startswith("gfx11"):
        sums, a, b = 8, 2 * a, 2 * b
    line = f"{row.instruction} v[0:{sums - 1}], v[32:{31 + a}], v[48:{47 + b}], v[0:{sums - 1}]"
    if row.scales:
        line += ", v60, v61"
    if row.instruction.endswith("f8f6f4"):
        line += f" cbsz:{F8F6F4_CODES[row.a]} blgp:{F8F6F4_CODES[row.b]}"
    return line


@pytest.mark.parametrize("target", [target for target in AMD if COMBINATIONS[target]])
def test_llvm_takes_each_amd_row_with_operands_of_its_size(target):
    lines = [amd_line(row, target) for row in COMBINATIONS[target]]
    result = assemble(lines, "-triple=amdgcn", f"-mcpu={target}")
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("target", AMD)
def test_llvm_knows_no_amd_instruction_that_the_table_lacks(target):
    fp8 = ["_".join(pair) for pair in product(("fp8", "bf8"), repeat=2)]
    inputs = [
        "f16",
        "bf16",
        "bf16_1k",
        "xf32",
        "f32",
        "f64",
        "i8",
        "iu8",
        "i4",
        "iu4",
        "f8f6f4",
        *fp8,
    ]
    units = ("mfma", "mfma_scale", "wmma", "wmma_scale")
    sums, depths = ("f16", "bf16", "f32", "f64", "i32"), range(8)
    names = [
        f"v_{unit}_{total}_{side}x{side}x{2**depth}{'_' * (target != 'gfx90a')}{element}"
        for unit, total, side, depth, element in product(units, sums, (16, 32), depths, inputs)
    ]
    complaints = assemble(names, "-triple=amdgcn", f"-mcpu={target}").stderr
    known = set(re.findall(r"too few operands.*\n(\w+)", complaints))
    if target == "gfx90a":  # Its names do not show which instructions work on several blocks.
        known -= {name for name in known if re.search(GFX90A_BLOCKS, name)}
    assert known == {row.instruction for row in COMBINATIONS[target]}


def test_llvm_takes_each_amx_row():
    lines = [f"{row.instruction} %tmm2, %tmm1, %tmm0" for row in COMBINATIONS["amx"]]
    result = assemble(lines, "-triple=x86_64")
    assert result.stdout.count("tdp") == 5, result.stderr
