"""Writing new keys and values into a cache."""

from torch import Tensor

from quantkernels import _native
from quantkernels._core.arguments import read_flag
from quantkernels._core.call import Call
from quantkernels._core.operator import Launch, operator
from quantkernels._core.quantized import Operand, Quantized


def append_kv(
    k: Tensor,
    v: Tensor | None,
    k_cache: Operand,
    v_cache: Operand | None,
    slots: Tensor,
    *,
    q: Tensor | None = None,
    q_out: Operand | None = None,
    positions: Tensor | None = None,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    rotary_interleaved: bool = False,
    rotary_offset: int = 0,
    hadamard: bool = False,
    k_mean: Tensor | None = None,
    token_scales_given: bool = False,
) -> None:
    """Quantises new keys and values into their slots of a cache, in one launch.

    Rows of q and k first get the rotary embedding, then the Hadamard rotation, and k's then lose
    `k_mean`. Each destination has the inputs' type, or the call's one 8-bit type. No
    input may require a gradient.

    Args:
        k: [tokens, kv heads, head size], in fp32, fp16 or bf16
        v: [tokens, kv heads, value size], or None for a latent cache
        k_cache: [pages, page size, kv heads, head size]. Scales per token and head, whose block is
            `(1, 1, 1, 0)`, are computed and written. Coarser ones are read.
        v_cache: Likewise, or None with `v`.
        slots: int32 or int64 [tokens]: `page * page size + place`, or -1 to skip the token.
        q: [tokens, heads, head size]. It is changed in place unless there is a `q_out`.
        q_out: Gets the queries. Scales with block `(1, 1, 0)` are computed.
        positions: int32 or int64 [tokens]: each token's row of `cos` and `sin`.
        cos: [positions, pairs], in fp32 or the inputs' type
        sin: Likewise.
        rotary_interleaved: Pairs column 2i with 2i + 1, instead of i with i + pairs.
        rotary_offset: The first of the `2 * pairs` columns that turn.
        hadamard: Rotates q and k as `quantize_heads` does.
        k_mean: fp32 [tokens or 1, 1, kv heads, head size]
        token_scales_given: Reads scales per token too.
    """
    call = Call("append_kv")
    if not isinstance(rotary_offset, int) or not 0 <= rotary_offset < 2**63:
        raise ValueError(f"append_kv: rotary_offset is {rotary_offset!r}; use an even column")
    if q is None and q_out is not None:
        raise ValueError("append_kv: q_out is given without q; give both")
    scales_given = read_flag("append_kv: token_scales_given", token_scales_given)
    arguments = (
        call.tensor("k", k),
        call.optional("v", v),
        call.tensor("slots", slots),
        *_destination(call, "k_cache", k_cache, scales_given),
        *_destination(call, "v_cache", v_cache, scales_given),
        None if q_out is None else call.optional("q", q),
        *_destination(
            call, "q" if q_out is None else "q_out", q if q_out is None else q_out, scales_given
        ),
        call.optional("positions", positions),
        call.optional("cos", cos),
        call.optional("sin", sin),
        read_flag("append_kv: rotary_interleaved", rotary_interleaved),
        rotary_offset,
        read_flag("append_kv: hadamard", hadamard),
        call.optional("k_mean", k_mean),
        scales_given,
    )
    call.require_no_gradient("the cache is written")
    _append_kv(call, *arguments)


def _destination(
    call: Call, name: str, operand: Operand | None, scales_given: bool
) -> tuple[Tensor | None, Tensor | None, Tensor | None, list[int] | None, str | None]:
    """Values, scales to read, scales to write, block and format."""
    if operand is None:
        return None, None, None, None, None
    values, scales, block, dtype = call.operand(name, operand)
    call.written(name, operand.values if isinstance(operand, Quantized) else operand)
    if not scales_given and block is not None and len(block) >= 3 and block[-3] == 1:
        return values, None, scales, block, dtype
    return values, scales, None, block, dtype


@operator(
    "append_kv(Tensor k, Tensor? v, Tensor slots,"
    " Tensor(a!)? k_cache, Tensor? k_scales, Tensor(b!)? new_k_scales,"
    " int[]? k_block, str? k_dtype,"
    " Tensor(c!)? v_cache, Tensor? v_scales, Tensor(d!)? new_v_scales,"
    " int[]? v_block, str? v_dtype,"
    " Tensor? q,"
    " Tensor(e!)? q_out, Tensor? q_scales, Tensor(f!)? new_q_scales, int[]? q_block, str? q_dtype,"
    " Tensor? positions, Tensor? cos, Tensor? sin, bool rotary_interleaved, int rotary_offset,"
    " bool hadamard, Tensor? k_mean, bool token_scales_given) -> ()"
)
def _append_kv(
    launch: Launch,
    k: Tensor,
    v: Tensor | None,
    slots: Tensor,
    k_cache: Tensor | None,
    k_scales: Tensor | None,
    new_k_scales: Tensor | None,
    k_block: list[int] | None,
    k_dtype: str | None,
    v_cache: Tensor | None,
    v_scales: Tensor | None,
    new_v_scales: Tensor | None,
    v_block: list[int] | None,
    v_dtype: str | None,
    q: Tensor | None,
    q_out: Tensor | None,
    q_scales: Tensor | None,
    new_q_scales: Tensor | None,
    q_block: list[int] | None,
    q_dtype: str | None,
    positions: Tensor | None,
    cos: Tensor | None,
    sin: Tensor | None,
    rotary_interleaved: bool,
    rotary_offset: int,
    hadamard: bool,
    k_mean: Tensor | None,
    token_scales_given: bool,
) -> None:
    """Without `q`, `q_out` is changed in place."""
    launch(
        _native.append_kv,
        k,
        v,
        slots,
        (k_cache, k_scales if new_k_scales is None else new_k_scales, k_block, k_dtype),
        (v_cache, v_scales if new_v_scales is None else new_v_scales, v_block, v_dtype),
        q_out if q is None else q,
        (q_out, q_scales if new_q_scales is None else new_q_scales, q_block, q_dtype),
        positions,
        cos,
        sin,
        rotary_interleaved,
        rotary_offset,
        hadamard,
        k_mean,
        token_scales_given,
    )
