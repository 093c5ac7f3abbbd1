"""The search for barriers that LDS accesses can cross."""

import pytest
from listings import START, listing

from scripts.amd_barriers import unguarded_barriers

READ = "ds_read_b128 v[0:3], v4"
WAIT = "s_waitcnt lgkmcnt(0)"


def barriers_in(*instructions):
    """The indices of the barriers that are found."""
    return [(address - START) // 4 for address in unguarded_barriers(listing(*instructions))]


@pytest.mark.parametrize(
    "wait",
    [WAIT, "s_waitcnt vmcnt(2) lgkmcnt(0)", "s_wait_dscnt 0x0", "s_wait_loadcnt_dscnt 0x300"],
)
def test_a_wait_guards_the_barrier(wait):
    assert barriers_in(READ, wait, "v_mov_b32 v0, 0", "s_barrier") == []


@pytest.mark.parametrize(
    "wait",
    ["s_waitcnt lgkmcnt(1)", "s_waitcnt vmcnt(0)", "s_wait_dscnt 0x1", "s_wait_loadcnt 0x0"],
)
def test_a_partial_wait_or_another_counter_does_not(wait):
    assert barriers_in(READ, wait, "s_barrier_signal -1", "s_barrier_wait 0xffff") == [2]


def test_a_read_that_comes_round_a_loop_is_found():
    assert barriers_in(READ, WAIT, "s_barrier", READ, "s_cbranch_scc1 2", "s_endpgm") == [2]
    assert barriers_in("s_barrier", READ, "s_cbranch_scc1 0", "s_endpgm") == [0]


def test_a_branch_round_the_wait_is_found():
    assert barriers_in(READ, "s_cbranch_execz 3", WAIT, "s_barrier") == [3]


def test_a_read_on_another_path_is_not():
    assert barriers_in("s_cbranch_execz 3", READ, "s_branch 4", "s_barrier", "s_endpgm") == []


def test_a_shuffle_touches_no_memory():
    assert barriers_in("ds_bpermute_b32 v0, v1, v2", "s_barrier") == []
