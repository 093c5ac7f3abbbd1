"""Whether this build suits the PyTorch beside it."""

import warnings

import torch

from quantkernels._configured import HIP_VERSION, WHY_CPU_ALONE

REINSTALL = "pip install --force-reinstall --no-deps --no-cache-dir"


def check_pytorch() -> None:
    _require_one_hip_runtime()
    _warn_of_unused_gpus()


def _require_one_hip_runtime() -> None:
    ours, theirs = HIP_VERSION, torch.version.hip
    if ours and theirs and ours.partition(".")[0] != theirs.partition(".")[0]:
        raise ImportError(
            f"quantkernels was built with HIP {ours}, but PyTorch with HIP {theirs}. Their two "
            "runtimes would not order each other's work. Set ROCM_PATH to a ROCm of PyTorch's "
            f"major version and rebuild ({REINSTALL}), or install a PyTorch for HIP {ours}."
        )


def _warn_of_unused_gpus() -> None:
    # Unlike is_available, device_count leaves the process able to fork.
    if WHY_CPU_ALONE and torch.cuda.device_count() > 0:
        warnings.warn(
            "PyTorch finds a GPU, but quantkernels was built for the CPU alone, because "
            f"{WHY_CPU_ALONE}. Rebuild it ({REINSTALL}) with "
            "-C cmake.define.GPU_TARGETS=native, or =none to silence this.",
            stacklevel=3,
        )
