"""What the import says of a build that does not suit the PyTorch beside it."""

import importlib
import warnings

import pytest
import quantkernels as qk
import torch
from quantkernels._core import compatibility


@pytest.fixture
def import_with(monkeypatch):
    def reimport(our_hip="", torch_hip=None, why_cpu_alone="", gpus=0):
        monkeypatch.setattr(compatibility, "HIP_VERSION", our_hip)
        monkeypatch.setattr(compatibility, "WHY_CPU_ALONE", why_cpu_alone)
        monkeypatch.setattr(torch.version, "hip", torch_hip)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            importlib.reload(qk)
        return [str(warning.message) for warning in caught]

    return reimport


def test_another_major_version_of_rocm_is_refused(import_with):
    with pytest.raises(ImportError, match=r"HIP 6\.4, but PyTorch with HIP 7\.0\..*ROCM_PATH"):
        import_with(our_hip="6.4", torch_hip="7.0.51831-a3e329ad8")


@pytest.mark.parametrize(("ours", "theirs"), [("7.1", "7.0.51831"), ("6.4", None), ("", "7.0.1")])
def test_one_runtime_is_accepted(import_with, ours, theirs):
    assert import_with(our_hip=ours, torch_hip=theirs) == []


def test_an_unintended_cpu_build_warns_where_there_is_a_gpu(import_with):
    reason = "no supported GPU was found"
    (warning,) = import_with(why_cpu_alone=reason, gpus=1)
    assert reason in warning and "GPU_TARGETS=native" in warning
    assert import_with(why_cpu_alone=reason, gpus=0) == []
    assert import_with(gpus=1) == []
