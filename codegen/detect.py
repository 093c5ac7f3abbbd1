"""Finds the GPUs in this machine, for a configure that names no GPU_TARGETS."""

import shutil
import subprocess
from pathlib import Path

from codegen.targets import SERVED_BY, TARGETS

KFD_NODES = Path("/sys/class/kfd/kfd/topology/nodes")


def nvidia_gpus() -> list[str]:
    if shutil.which("nvidia-smi") is None:
        return []
    query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    if answer.returncode != 0:  # The tool is installed, but no driver answers.
        return []
    return ["sm_" + capability.replace(".", "") for capability in answer.stdout.split()]


def amd_gpus() -> list[str]:
    """Asks the kernel driver, which writes gfx90a as 90010 and gives CPUs the version 0."""
    names = []
    for properties in sorted(KFD_NODES.glob("*/properties")):
        try:
            fields = dict(line.split() for line in properties.read_text().splitlines())
        except PermissionError:  # A GPU that this container was not given.
            continue
        if version := int(fields.get("gfx_target_version", 0)):
            names.append(f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}")
    return names


def installed_gpus() -> list[str]:
    """One vendor's, as a build holds one. An AMD GPU beside NVIDIA's is usually integrated."""
    nvidia = [SERVED_BY.get(name, name) for name in nvidia_gpus()]
    if any(name in TARGETS for name in nvidia):
        return nvidia
    return [SERVED_BY.get(name, name) for name in amd_gpus()] or nvidia
