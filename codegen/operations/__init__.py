"""Every operation. Each has a table of the same name in instances/."""

from codegen.operations.attention import ATTENTION, ATTENTION_BACKWARD
from codegen.operations.gemm import GEMM, PREPACK
from codegen.operations.heads import APPEND_KV, MERGE_ATTENTION, QUANTIZE_HEADS
from codegen.operations.moe import MOE, ROUTE
from codegen.operations.norm import NORM, NORM_BACKWARD
from codegen.operations.quantize import DEQUANTIZE, QUANT_MAX, QUANTIZE, UPDATE_MULTIPLIERS

OPERATIONS = (
    ATTENTION,
    GEMM,
    QUANTIZE,
    DEQUANTIZE,
    QUANT_MAX,
    UPDATE_MULTIPLIERS,
    NORM,
    NORM_BACKWARD,
    APPEND_KV,
    QUANTIZE_HEADS,
    MERGE_ATTENTION,
    ROUTE,
    MOE,
    ATTENTION_BACKWARD,
    PREPACK,
)
