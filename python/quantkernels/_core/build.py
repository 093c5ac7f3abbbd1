"""What was built, and the devices that it finds."""

from dataclasses import dataclass
from pathlib import Path

from quantkernels import _native


@dataclass(frozen=True)
class BuildInfo:
    """How the library was configured. In a CPU build the two GPU fields are empty."""

    version: str
    dtypes: tuple[str, ...]
    gpu_targets: tuple[str, ...]
    gpu_runtime: str
    instance_filter: tuple[str, ...]


@dataclass(frozen=True)
class DeviceInfo:
    """`device` is PyTorch's name for it, and `is_built` whether this build has its kernels.

    `native_fp8` and `native_bf8` name the formats that its matrix units multiply, if any.
    """

    device: str
    name: str
    target: str
    compute_units: int
    is_built: bool
    native_fp8: str | None
    native_bf8: str | None


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split(";")) if text else ()


def build_info() -> BuildInfo:
    """The library's version and configure options."""
    version, dtypes, gpu_targets, gpu_runtime, instance_filter = _native.build_info()
    return BuildInfo(
        version, _words(dtypes), _words(gpu_targets), gpu_runtime, _words(instance_filter)
    )


def devices() -> list[DeviceInfo]:
    """The CPU, then each GPU that the build's runtime finds."""
    gpus = [DeviceInfo(f"cuda:{i}", *_native.device_info(i)) for i in range(_native.gpu_count())]
    return [DeviceInfo("cpu", *_native.device_info(None)), *gpus]


def cmake_dir() -> Path:
    """The installed package's value for `quantkernels_DIR`, to build C and C++ against it."""
    return Path(__file__).parents[1] / "lib" / "cmake" / "quantkernels"
