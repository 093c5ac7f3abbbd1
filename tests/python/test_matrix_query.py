import pytest
import quantkernels as qk
import torch


def test_a_row_has_its_fields_in_order():
    rows = qk.matrix_combinations("GFX942:sramecc+")
    row = next(row for row in rows if row.instruction == "v_mfma_f32_16x16x32_fp8_bf8")
    assert (row.max_msize, row.max_nsize, row.max_ksize) == (0, 0, 0)
    assert (row.msize, row.nsize, row.ksize, row.target) == (16, 16, 32, "gfx942")
    assert (row.atype, row.btype, row.ctype, row.dtype) == ("e4m3fnuz", "e5m2fnuz", "fp32", "fp32")
    assert (row.scale_type, row.scale_block) == (None, 0)


def test_a_block_scaled_row_has_its_scales():
    (row,) = (row for row in qk.matrix_combinations("sm_120") if "mxf4nvf4" in row.instruction)
    assert (row.atype, row.ksize, row.scale_type, row.scale_block) == ("e2m1", 64, "e4m3", 16)


def test_amx_has_limits():
    row = qk.matrix_combinations("amx")[0]
    assert (row.atype, row.max_msize, row.max_ksize, row.ksize) == ("bf16", 16, 32, 0)


def test_a_target_that_is_not_built_is_used_by_nothing():
    target = "sm_80" if qk.build_info().gpu_runtime == "hip" else "gfx950"
    assert {row.used_by for row in qk.matrix_combinations(target)} == {()}


def test_a_device_has_its_targets_rows(device):
    target = next(found.target for found in qk.devices() if found.device == str(device))
    for spelling in (device, str(device), device.type.upper()):
        assert qk.matrix_combinations(spelling) == qk.matrix_combinations(target)


@pytest.mark.parametrize(
    ("argument", "message"),
    [("h100", '"h100".*sm_90'), (90, "90; pass a torch.device"), (torch.device("meta"), "meta")],
)
def test_a_bad_argument_is_named(argument, message):
    with pytest.raises(ValueError, match=message):
        qk.matrix_combinations(argument)
