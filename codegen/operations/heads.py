"""The operations on heads' rows that come before and after attention."""

from codegen.kernels.rules import takes
from codegen.model import Kernel, Operation, Rule
from codegen.targets import Family

REAL = ("fp32", "fp16", "bf16")
CODES = ("e4m3", "e4m3fnuz", "int8")


def kernels(operation: str, cpp: str) -> tuple[Kernel, ...]:
    """One for the CPU and one for the GPUs, neither with a tile."""
    families: dict[str, tuple[Family, ...]] = {"cpu": ("cpu",), "gpu": ("nvidia", "amd")}
    return tuple(
        Kernel(name, f"{name}/{operation}.hpp", f"{name}::{cpp}", family, (), "")
        for name, family in families.items()
    )


APPEND_KV = Operation(
    name="append_kv",
    roles=("input",),
    optional_roles=("codes",),
    rules=(
        takes("input", *REAL),
        Rule(
            f"types.codes is one of {', '.join(CODES)}",
            lambda instance: "codes" not in instance.types or instance.types["codes"].name in CODES,
        ),
    ),
    kernels=kernels("append_kv", "AppendKv"),
)

QUANTIZE_HEADS = Operation(
    name="quantize_heads",
    roles=("input", "codes"),
    rules=(takes("input", *REAL), takes("codes", *CODES)),
    kernels=kernels("quantize_heads", "QuantizeHeads"),
)

MERGE_ATTENTION = Operation(
    name="merge_attention",
    roles=("input",),
    rules=(takes("input", *REAL),),
    kernels=kernels("merge_attention", "MergeAttention"),
)
