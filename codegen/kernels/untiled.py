"""Kernels whose rows give no tile."""

from codegen.model import Kernel


def cpu_kernel(header: str, cpp: str) -> Kernel:
    return Kernel(
        name="cpu",
        header=f"cpu/{header}",
        cpp=cpp,
        families=("cpu",),
        tile_fields=(),
        tile_name="",
    )


def gpu_kernel(header: str, cpp: str, name: str = "") -> Kernel:
    """A name tells it from the operation's other GPU kernels, in tables and in instances' names."""
    return Kernel(
        name=name or "gpu",
        header=f"gpu/portable/{header}",
        cpp=cpp,
        families=("nvidia", "amd"),
        tile_fields=(),
        tile_name=name,
    )
