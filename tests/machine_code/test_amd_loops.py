"""The counts of a main loop, on listings in llvm-objdump's form."""

import pytest
from listings import listing

from scripts.amd_budgets import Budget
from scripts.amd_loops import Loop, main_loop

MFMA = "v_mfma_f32_16x16x32_bf16 v[0:3], v[4:7], v[8:11], v[0:3]"
LOAD = "global_load_dwordx4 v[12:15], v[16:17], off"
READ = "ds_read_b128 v[4:7], v20"
ADD = "v_add_u32_e32 v20, 1, v20"
EXP = "v_exp_f32_e32 v1, v1"


def test_a_block_that_is_laid_out_apart_is_not_counted():
    loop = main_loop(
        listing(
            *(ADD, "top:", LOAD, "s_cbranch_scc1 rare", "back:", MFMA, ADD, "s_cbranch_scc0 top"),
            *("s_endpgm", "rare:", ADD, ADD, "s_branch back"),
        )
    )
    assert loop.counts()["VALU"] == 1


def test_a_block_in_line_is_counted_though_it_can_be_skipped():
    lines = ("top:", LOAD, MFMA, "s_cbranch_vccz past", ADD, "past:", ADD, "s_cbranch_scc0 top")
    assert main_loop(listing(*lines, "s_endpgm")).counts()["VALU"] == 2


@pytest.mark.parametrize(
    ("before", "valu"), [("s_nop 0", 0), ("s_and_saveexec_b64 s[0:1], vcc", 1)]
)
def test_exec_is_not_zero_until_it_is_written(before, valu):
    lines = ("top:", LOAD, MFMA, before, "s_cbranch_execnz past", ADD, "past:", "s_branch top")
    assert main_loop(listing(*lines)).counts()["VALU"] == valu


def test_of_two_loops_with_the_same_work_the_leaner_is_the_main_one():
    general = ("general:", LOAD, MFMA, ADD, ADD, "s_cbranch_scc0 general")
    pipelined = ("pipelined:", LOAD, MFMA, ADD, "s_cbranch_scc0 pipelined")
    assert main_loop(listing(*general, *pipelined, "s_endpgm")).counts()["VALU"] == 1


@pytest.mark.parametrize(
    ("instructions", "stalls"),
    [
        ((READ, "s_waitcnt lgkmcnt(0)", MFMA), 1),
        ((READ, MFMA, "s_waitcnt lgkmcnt(0)", MFMA), 0),
        ((READ, MFMA, READ, "s_waitcnt lgkmcnt(1)", MFMA), 0),
        (("s_waitcnt vmcnt(0) lgkmcnt(0)", MFMA, READ), 1),
        (("ds_write_b32 v0, v1", "s_waitcnt lgkmcnt(0)", MFMA), 0),
    ],
)
def test_a_stall_is_a_wait_for_a_read_that_no_mfma_has_followed(instructions, stalls):
    assert Loop(instructions).counts()["stalls"] == stalls


def test_reads_and_copies():
    copies = ("v_mov_b32_e32 v1, v2", "v_mov_b64_e32 v[2:3], v[4:5]", "v_mov_b32_e32 v1, s2")
    counts = Loop((READ, "ds_read2_b64 v[0:3], v4", "ds_read_b32 v0, v1", *copies)).counts()
    assert (counts["KiB of LDS reads"], counts["copies"]) == (2.25, 2)


@pytest.mark.parametrize(
    ("instructions", "beside"),
    [
        ((MFMA, EXP, MFMA), 2),
        ((MFMA, "s_barrier", EXP, "s_barrier", MFMA), 0),
        ((MFMA, "s_barrier", MFMA, MFMA, "s_barrier", EXP), 1),
    ],
)
def test_mfmas_that_no_barrier_parts_from_the_softmax(instructions, beside):
    assert Loop(instructions).counts()["MFMAs in the softmax"] == beside


def test_a_budget_holds_for_each_unit_of_work():
    budget = Budget("", {"VALU": 1}, units=2)
    assert not list(budget.faults(Loop((MFMA, ADD, ADD))))
    assert list(budget.faults(Loop((MFMA, ADD, ADD, ADD)))) == [
        "has 1.5 VALU in its main loop, and may have 1"
    ]
    assert list(budget.faults(main_loop(listing(MFMA, "s_endpgm")))) == ["has no main loop"]
