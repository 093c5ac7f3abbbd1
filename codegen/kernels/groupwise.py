"""library/cpu/groupwise/ and library/gpu/portable/groupwise/: quantize and dequantize with 4-bit
codes, scales of any type, zero points or a tensor scale."""

from dataclasses import replace

from codegen.kernels.rules import one_of
from codegen.kernels.untiled import cpu_kernel, gpu_kernel
from codegen.model import Instance, Kernel, Rule

FORMATS = ("int4", "e2m1", "e4m3", "int8")


def groupwise(kernel: Kernel, role: str, formats: tuple[str, ...] = FORMATS) -> Kernel:
    """`role` is that of the codes."""
    rule = Rule(
        f"types.{role} is one of {', '.join(formats)}",
        lambda instance: instance.types[role].name in formats,
    )
    return replace(
        kernel,
        name=f"groupwise_{kernel.name}",
        tile_name="_".join(filter(None, ("groupwise", kernel.tile_name))),
        rules=(*kernel.rules, rule),
        is_groupwise=True,
    )


def run_bytes(instance: Instance) -> int:
    return instance.tile["groups"] * instance.tile["elements"] * instance.types["output"].bits // 8


RUNS = Kernel(
    name="runs",
    header="gpu/portable/groupwise/runs.hpp",
    cpp="QuantizeRuns",
    families=("nvidia", "amd"),
    tile_fields=("groups", "elements"),
    tile_name="{groups}x{elements}",
    rules=(
        one_of("groups", 1, 2),
        one_of("elements", 16, 32),
        Rule(
            "a thread's codes fill 16 or 32 bytes", lambda instance: run_bytes(instance) in (16, 32)
        ),
    ),
)

QUANTIZE = (
    groupwise(cpu_kernel("groupwise/groupwise.hpp", "Quantize"), "output"),
    groupwise(RUNS, "output", ("int4", "e2m1", "e4m3")),
    groupwise(gpu_kernel("groupwise/general.hpp", "QuantizeGeneral", "general"), "output"),
)
DEQUANTIZE = (
    groupwise(cpu_kernel("groupwise/groupwise.hpp", "Dequantize"), "input"),
    groupwise(gpu_kernel("groupwise/dequantize.hpp", "DequantizeVectors", "vectors"), "input"),
    groupwise(gpu_kernel("groupwise/dequantize.hpp", "DequantizeGeneral", "general"), "input"),
)
