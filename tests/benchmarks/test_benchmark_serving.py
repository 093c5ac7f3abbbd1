"""The serving benchmark's problems, their check and their floor."""

from collections import Counter

import pytest
import torch

from benchmarks.serving import shapes
from benchmarks.serving.problem import ALL_TYPES, BF16, FP8, FP8_CACHE, INT8_CACHE, Problem

SMALL = [Problem(types, 5, (70, 37), 4, 2) for types in ALL_TYPES]
SMALL_MLA = [Problem(types, 2, (70,), 4, 1, 576, 64) for types in (BF16, FP8_CACHE, INT8_CACHE)]


@pytest.mark.parametrize("problem", SMALL + SMALL_MLA, ids=str)
def test_the_check_tells_right_from_wrong(problem):
    inputs = problem.inputs(torch.device("cpu"))
    measure, (out,) = problem.reference(inputs), problem.attend(inputs)
    assert measure((out,)) < problem.types.bound < measure((out.roll(1, 1),))


def test_the_floor_is_the_slower_of_memory_and_arithmetic():
    decode = Problem(BF16, 1, (1000,), 8, 2)
    assert decode.floor(1e3) == pytest.approx((2 * 1000 + 8) * 512 / 1e3 + 6)
    prefill = Problem(FP8, 4096, (4096,), 32, 8)
    assert prefill.floor(4e6) == pytest.approx(4096 * 4097 / 2 * 32 * 512 / 1180e6 + 6)


def test_the_sweep_follows_its_seed_and_has_each_type_equally_often():
    problems = list(shapes.sweep(100, 1))
    assert problems == list(shapes.sweep(100, 1)) != list(shapes.sweep(100, 2))
    assert Counter(problem.types for problem in problems) == dict.fromkeys(ALL_TYPES, 20)


def test_both_cards_were_recorded_on_the_same_problems():
    h100, h200 = ({row[:2] for row in shapes.recorded(card)} for card in ("H100", "H200"))
    assert h100 == h200 and len(h100) == 87
