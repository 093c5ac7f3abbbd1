"""library/cpu/gemm.hpp, and int8 with instructions that only some AVX-512 processors have."""

from codegen.kernels.rules import multiple_of, runs_on, takes
from codegen.model import Kernel, Rule


def cpu_kernel(name: str, header: str, cpp: str, *rules: Rule) -> Kernel:
    return Kernel(
        name=name,
        header=f"cpu/{header}",
        cpp=f"cpu::{cpp}",
        families=("cpu",),
        tile_fields=("rows", "columns"),
        tile_name="{rows}x{columns}" + ("" if name == "cpu" else f"_{name}"),
        rules=(multiple_of("rows", 32), multiple_of("columns", 64), *rules),
    )


INT8_ON_AVX512 = (runs_on("avx512"), takes("a", "int8"))
FORMATS = ("e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz", "int8", "fp16", "bf16", "fp32", "fp64")

KERNELS = (
    cpu_kernel("cpu", "gemm.hpp", "Gemm", takes("a", *FORMATS)),
    cpu_kernel("vnni", "gemm_vnni.hpp", "VnniGemm", *INT8_ON_AVX512),
    cpu_kernel("amx", "gemm_amx.hpp", "AmxGemm", *INT8_ON_AVX512),
)
