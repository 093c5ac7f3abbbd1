"""The device that a run uses, and the words that describe it in the results."""

import datetime
import platform
import re
from importlib import metadata
from pathlib import Path

import quantkernels as qk
import torch

from benchmarks.results import Machine, UsageError

PEER_PACKAGES = ("triton", "jax", "flash_attn_3")


def read_device(text: str | None) -> torch.device:
    gpus = torch.cuda.device_count()
    word = (text or ("gpu" if gpus else "cpu")).strip().lower()
    if word == "cpu":
        return torch.device("cpu")
    if not (match := re.fullmatch(r"(?:gpu|cuda)(?::([0-9]{1,4}))?", word)):
        raise UsageError(f'--device is "{text}"; use cpu, gpu or gpu:N')
    index = int(match[1] or 0)
    if index >= gpus:
        raise UsageError(f'--device is "{text}", but PyTorch finds {gpus} GPUs; try --device cpu')
    return torch.device("cuda", index)


def choose_device(text: str | None) -> torch.device:
    if (device := read_device(text)).type == "cuda":
        torch.cuda.set_device(device)
    return device


def describe(device: torch.device) -> Machine:
    versions = {"quantkernels": qk.__version__, "PyTorch": torch.__version__}
    if device.type == "cpu":
        name = f"{_processor()}, {torch.get_num_threads()} threads"
    else:
        name = torch.cuda.get_device_name(device)
        if torch.version.cuda and (cudnn := torch.backends.cudnn.version()):
            versions["cuDNN"] = f"{cudnn // 10000}.{cudnn // 100 % 100}"
        for package in PEER_PACKAGES:
            for found in metadata.distributions(name=package):
                versions[package] = found.version
    return {
        "device_kind": "cpu" if device.type == "cpu" else "gpu",
        "device": name,
        "software": ", ".join(f"{package} {version}" for package, version in versions.items()),
        "date": datetime.date.today().isoformat(),
    }


def _processor() -> str:
    details = Path("/proc/cpuinfo").read_text()
    name = re.search(r"^model name\s*: (.+)", details, re.MULTILINE)
    extensions = {"avx512f": "AVX-512", "amx_bf16": "AMX"}
    present = [word for flag, word in extensions.items() if flag in details.split()]
    return ", ".join([name[1] if name else platform.machine(), *present])
