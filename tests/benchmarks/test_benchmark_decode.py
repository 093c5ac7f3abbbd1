"""The paged cases check what they time, and count the bytes of the cache."""

import pytest
import torch

from benchmarks.operations import decode

CPU = torch.device("cpu")
UNEVEN = decode.Batch("uneven", [70, 16, 33], heads=4, kv_heads=2, size=64)
BATCHES = [UNEVEN, decode.latent(2, 40, heads=3)]


@pytest.mark.parametrize("batch", BATCHES, ids=lambda batch: batch.name)
@pytest.mark.parametrize(
    "variant", [decode.FP8, decode.FP8_CACHE, decode.BF16], ids=lambda v: v.name
)
def test_decoding_passes_and_another_page_table_does_not(variant, batch):
    case = decode.decode_case("figure", variant, batch, CPU)
    inputs = case.inputs()
    measure = case.reference(*inputs)
    assert measure(case.contenders[0].call(inputs)) < case.bound
    wrong = (*inputs[:3], inputs[3].roll(1, 0), *inputs[4:])
    assert measure(case.contenders[0].call(wrong)) > 5 * case.bound


def test_work_is_the_live_bytes_of_the_cache():
    assert decode.decode_case("figure", decode.BF16, UNEVEN, CPU).work == 119 * 2 * 64 * 2 * 2
    assert decode.decode_case("figure", decode.FP8, BATCHES[1], CPU).work == 80 * 576


def test_the_cpu_cases_pass_and_count_the_same_work():
    cases = list(decode.cpu_cases(decode.Batch("even", [48] * 3, 6, 2, 64), CPU))
    assert {case.work for case in cases} == {4 * 144 * 6 * 64}
    for case in cases:
        inputs = case.inputs()
        measure = case.reference(*inputs)
        assert all(measure(contender.call(inputs)) < case.bound for contender in case.contenders)
    assert {case.versus for case in cases[:-1]} == {cases[-1].variant}


def test_prefill_passes_over_pages_as_it_does_dense():
    for case in decode.prefill_cases(decode.dense.Shape(2, 72, 2, 1, 64), CPU):
        inputs = case.inputs()
        assert case.reference(*inputs)(case.contenders[0].call(inputs)) < case.bound, case
