"""Appending to a KV cache, with RoPE and quantisation."""

from torch import Tensor

from quantkernels import _operators
from quantkernels._core.arguments import read_flag
from quantkernels._core.call import NO_OUTPUT, Call, OutputParts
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
    rotary_axes: Tensor | None = None,
    hadamard: bool = False,
    k_mean: Tensor | None = None,
    smoothing: Tensor | None = None,
    token_scales_given: bool = False,
) -> None:
    """Quantises new keys and values into their slots of a KV cache, in one launch.

    q and k get RoPE and then the Hadamard rotation. Then `k_mean` is subtracted from k, and last
    comes the smoothing. Each destination has the inputs' type, or the call's one 8-bit type. No
    input may require a gradient.

    Args:
        k: [tokens, kv heads, head size], in fp32, fp16 or bf16
        v: [tokens, kv heads, value size], or None for MLA
        k_cache: [pages, page size, kv heads, head size]. Scales per token and head, whose block is
            `(1, 1, 1, 0)`, are computed and written. Coarser ones are read.
        v_cache: Likewise, or None with `v`.
        slots: int32 or int64 [tokens]: `page * page size + offset`, or -1 to skip the token.
        q: [tokens, heads, head size]. It is changed in place unless there is a `q_out`.
        q_out: Gets the queries. Scales with block `(1, 1, 0)` are computed.
        positions: int32 or int64 [tokens]: each token's row of `cos` and `sin`. With `rotary_axes`
            it is [axes, tokens].
        cos: [positions, pairs], in fp32 or the inputs' type
        sin: Likewise.
        rotary_interleaved: RoPE pairs column 2i with 2i + 1, instead of i with i + pairs.
        rotary_offset: The first of the `2 * pairs` columns that RoPE rotates.
        rotary_axes: int32 or int64 [pairs]: each pair's row of `positions`, for multimodal RoPE.
        hadamard: Rotates q and k as `quantize_heads` does.
        k_mean: fp32 [tokens or 1, 1, kv heads, head size]
        smoothing: fp32 [kv heads, head size]. It divides k and multiplies q, which keeps q·k.
        token_scales_given: Reads scales per token too.
    """
    call = Call("append_kv")
    if not isinstance(rotary_offset, int) or not 0 <= rotary_offset < 2**63:
        raise ValueError(f"append_kv: rotary_offset is {rotary_offset!r}; use an even column")
    if q is None and q_out is not None:
        raise ValueError("append_kv: q_out is given without q; give both")
    scales_given = read_flag("append_kv: token_scales_given", token_scales_given)
    k, slots = call.tensor("k", k), call.tensor("slots", slots)
    keys = _destination(call, "k_cache", k_cache, scales_given)
    values = _destination(call, "v_cache", v_cache, scales_given)
    in_place = q_out is None
    queries = _destination(
        call, "q" if in_place else "q_out", q if in_place else q_out, scales_given
    )
    rotary = (
        call.optional("positions", positions),
        call.optional("cos", cos),
        call.optional("sin", sin),
        read_flag("append_kv: rotary_interleaved", rotary_interleaved),
        rotary_offset,
        call.optional("rotary_axes", rotary_axes),
    )
    call.require_no_gradient("the cache is written")
    _operators.append_kv(
        call,
        k,
        v,
        slots,
        keys,
        values,
        None if in_place else q,
        queries,
        rotary,
        hadamard,
        k_mean,
        scales_given,
        smoothing,
        in_place,
    )


def _destination(call: Call, name: str, operand: Operand | None, scales_given: bool) -> OutputParts:
    if operand is None:
        return NO_OUTPUT
    values, scales, block, dtype = call.operand(name, operand)
    call.written(name, operand.values if isinstance(operand, Quantized) else operand)
    if scales is None or block is None or scales_given or block[-3:-2] != [1]:
        return values, scales, None, block, dtype
    call.targets.append(scales)
    return values, None, scales, block, dtype
