from typing import TypeAlias

from torch import Tensor

# Values, scales, block, and the 8-bit type's name if the values are its codes.
_Operand: TypeAlias = tuple[Tensor | None, Tensor | None, list[int] | None, str | None]
_MatrixRow: TypeAlias = tuple[int, int, int, int, int, int, str, str, str, str, str, str, str]

def build_info() -> tuple[str, str, str, str, str]: ...
def device_info(gpu: int | None, /) -> tuple[str, str, int, bool, str | None, str | None]: ...
def gpu_count() -> int: ...
def load_tuning(path: bytes, /) -> list[tuple[str, str, str, str]]: ...
def clear_tuning() -> None: ...
def target_matrix_combinations(target: str, /) -> list[_MatrixRow]: ...
def device_matrix_combinations(gpu: int | None, /) -> list[_MatrixRow]: ...
def attention(
    q: _Operand,
    k: _Operand,
    v: _Operand,
    out: Tensor,
    lse: Tensor | None,
    causal: bool,
    top_left: bool,
    softmax_scale: float | None,
    /,
) -> None: ...
def attention_into(
    q: _Operand,
    k: _Operand,
    v: _Operand,
    out: _Operand,
    lse: Tensor | None,
    causal: bool,
    top_left: bool,
    softmax_scale: float | None,
    sequences: tuple[Tensor | None, Tensor | None, Tensor | None, Tensor | None],
    max_seqlens: tuple[int, int],
    window: tuple[int, int],
    softcap: float,
    logits: tuple[Tensor | None, Tensor | None, Tensor | None, Tensor | None],
    batch_invariant: bool,
    fast_accumulate: bool,
    /,
) -> None: ...
def gemm(
    a: _Operand,
    b: _Operand,
    out: Tensor,
    bias: Tensor | None,
    group_offsets: Tensor | None,
    row_counts: Tensor | None,
    accumulate: bool,
    fast_accumulate: bool,
    batch_invariant: bool,
    allow_tf32: bool,
    /,
) -> None: ...
def quantize(
    x: Tensor,
    output: _Operand,
    transposed: _Operand,
    scales_given: bool,
    rounding: str | None,
    nan_to_zero: bool,
    pow2: bool,
    max_value: float,
    activation: str | None,
    up: Tensor | None,
    cu_seqlens: Tensor | None,
    /,
) -> None: ...
def dequantize(q: _Operand, output: Tensor, cu_seqlens: Tensor | None, /) -> None: ...
def quant_max(
    x: Tensor,
    multiplier: Tensor,
    output: Tensor,
    transposed: Tensor | None,
    amax: Tensor,
    scale: Tensor | None,
    dtype: str,
    accumulate_amax: bool,
    rounding: str | None,
    nan_to_zero: bool,
    /,
) -> None: ...
def update_multipliers(
    history: Tensor,
    multipliers: Tensor,
    scales: Tensor | None,
    max_values: Tensor | None,
    dtype: str,
    margin: int,
    /,
) -> None: ...

# These take their operators' arguments, in the order of the schemas.
def append_kv(*arguments: object) -> None: ...
def quantize_heads(*arguments: object) -> None: ...
def merge_attention(*arguments: object) -> None: ...
def norm(*arguments: object) -> None: ...
def norm_backward(*arguments: object) -> None: ...
