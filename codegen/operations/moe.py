"""A mixture-of-experts layer, and its router."""

from dataclasses import replace

from codegen import arguments as kind
from codegen.arguments import Argument, Enum, Signature
from codegen.dtypes import REAL
from codegen.kernels.lowering import fnuz_is_native
from codegen.kernels.untiled import cpu_kernel, gpu_kernel
from codegen.model import Operation
from codegen.operations.gemm import GATE_LAYOUT, ROUNDED
from codegen.operations.quantize import ACTIVATION

SCORING = Enum(
    "Scoring", "qk_scoring", {name: f"QK_SCORING_{name.upper()}" for name in ("softmax", "sigmoid")}
)

ROUTE = Operation(
    name="route",
    signature=Signature(
        (
            Argument("logits", kind.ROWS),
            Argument("expert_ids", kind.OUTPUT),
            Argument("expert_weights", kind.OUTPUT),
            Argument("scoring", kind.choice(SCORING, "moe", "softmax"), flag="--scoring"),
            Argument("renormalize", kind.FLAG, flag="--renormalize"),
            Argument("bias", kind.OPTIONAL_ROWS),
            Argument("groups", kind.SIZE, flag="--groups"),
            Argument("top_groups", kind.SIZE, flag="--top-groups"),
            Argument("scale", kind.POSITIVE),
        ),
        header="moe",
    ),
    roles=("input",),
    accepts={"input": REAL},
    kernels=(cpu_kernel("moe/route.hpp", "Route"), gpu_kernel("moe/route.hpp", "Route")),
)

MOE = Operation(
    name="moe",
    signature=Signature(
        (
            Argument("x", kind.extended(kind.OPERAND_ROWS)),
            Argument("gate_up", kind.extended(kind.OPERAND_MATRIX)),
            Argument("down", kind.extended(kind.OPERAND_MATRIX)),
            Argument("expert_ids", kind.INPUT),
            Argument("expert_weights", kind.INPUT),
            Argument("out", kind.OUTPUT),
            Argument("activation", kind.choice(ACTIVATION, "quantize", None)),
            Argument("gate", kind.choice(GATE_LAYOUT, "gemm", None)),
            Argument("gate_up_bias", kind.OPTIONAL_INPUT),
            Argument("down_bias", kind.OPTIONAL_INPUT),
            Argument("fast_accumulate", kind.FLAG, flag="--fast-accumulate"),
            Argument("batch_invariant", kind.FLAG, flag="--batch-invariant"),
            Argument("hadamard", kind.SIZE, flag="--hadamard"),
            Argument("gate_up_k_order", kind.OPTIONAL_ROWS),
            Argument("down_k_order", kind.OPTIONAL_ROWS),
        )
    ),
    roles=("input",),
    accepts={"input": ROUNDED, "out": REAL},
    kernels=(
        cpu_kernel("moe/moe.hpp", "Moe"),
        replace(gpu_kernel("moe/moe.hpp", "Moe"), rules=(fnuz_is_native("input"),)),
    ),
)
