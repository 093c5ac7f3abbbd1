"""Attention's gradients, as a call and for autograd."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from quantkernels import _operators
from quantkernels._core.arguments import read_flag
from quantkernels._core.call import Call
from quantkernels._core.gradients import apply
from quantkernels._core.operator import new_like
from quantkernels._ops.dropout import Dropout, read_dropout


class Settings(NamedTuple):
    max_seqlen_q: int | None
    max_seqlen_k: int | None
    causal: bool
    mask_alignment: str
    window: tuple[int, int] | None
    chunk_size: int | None
    softmax_scale: float | None
    softcap: float | None


class Lengths(NamedTuple):
    cu_seqlens_q: Tensor | None
    cu_seqlens_k: Tensor | None
    q_lengths: Tensor | None
    kv_lengths: Tensor | None
    left_padding: Tensor | None


class Forward(NamedTuple):
    """A finished call of `attention`. The first five are what has a gradient."""

    q: Tensor
    k: Tensor
    v: Tensor
    sinks: Tensor | None
    bias: Tensor | None
    alibi_slopes: Tensor | None
    out: Tensor
    lse: Tensor


def attention_backward(
    dout: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    lse: Tensor,
    *,
    dlse: Tensor | None = None,
    return_dsinks: bool = False,
    return_dbias: bool = False,
    causal: bool = False,
    window: tuple[int, int] | None = None,
    chunk_size: int | None = None,
    mask_alignment: str = "bottom_right",
    softmax_scale: float | None = None,
    softcap: float | None = None,
    bias: Tensor | None = None,
    alibi_slopes: Tensor | None = None,
    sinks: Tensor | None = None,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k: Tensor | None = None,
    max_seqlen_q: int | None = None,
    max_seqlen_k: int | None = None,
    q_lengths: Tensor | None = None,
    kv_lengths: Tensor | None = None,
    left_padding: Tensor | None = None,
    dropout: float = 0.0,
    dropout_seed: Tensor | int | None = None,
    dropout_offset: Tensor | int = 0,
) -> tuple[Tensor, ...]:
    """The gradients of a call of `attention`, whose keywords it repeats. Autograd calls it too.

    `out` and `lse` may be merged over more keys than `k` has, as in ring attention. The results
    are then these keys' part, except in a row whose LSE is beyond ±20,000.

    Args:
        dout: The gradient of `out`.
        dlse: The gradient of `lse`.
        return_dsinks: Also returns the gradient of `sinks`.
        return_dbias: Also returns the gradient of `bias`.

    Returns:
        `dq, dk, dv`, and then the others that were asked for. Tokens in no sequence get 0.
    """
    call = Call("attention_backward")
    wanted = []
    for name, is_asked, given in ("sinks", return_dsinks, sinks), ("bias", return_dbias, bias):
        wanted.append(read_flag(f"attention_backward: return_d{name}", is_asked))
        if wanted[-1] and (given is None or not call.tensor(name, given).is_floating_point()):
            raise ValueError(f"attention_backward: return_d{name} needs {name}, of a real type")
    if dropout and dropout_seed is None:
        raise ValueError("attention_backward: dropout needs the forward call's dropout_seed")
    found = _gradients(
        call,
        Forward(q, k, v, sinks, bias, alibi_slopes, out, lse),
        (dout, dlse),
        (wanted[0], wanted[1]),
        Lengths(cu_seqlens_q, cu_seqlens_k, q_lengths, kv_lengths, left_padding),
        Settings(
            max_seqlen_q,
            max_seqlen_k,
            causal,
            mask_alignment,
            window,
            chunk_size,
            softmax_scale,
            softcap,
        ),
        read_dropout(call, dropout, None, dropout_seed, dropout_offset),
    )
    return tuple(gradient for gradient in found if gradient is not None)


def differentiable(
    call: Call, forward: Forward, lengths: Lengths, settings: Settings, dropout: Dropout
) -> tuple[Tensor, Tensor]:
    """Joins a finished call's output and LSE to its inputs."""
    probability, _, seed, offset, *counters = dropout
    tensors = [*forward, *lengths, *counters]
    if not is_dynamo_compiling():  # Autograd cannot save a tensor from inference mode.
        tensors = [one if one is None or not one.is_inference() else one.clone() for one in tensors]
    if not call.is_direct:  # torch.compile refuses a Function that gets one tensor twice.
        tensors = [one if one is None else one.view_as(one) for one in tensors]
    out, lse = apply(_Differentiable, *tensors, settings, (probability, seed, offset))
    return out, lse


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(*inputs: Any) -> tuple[Tensor, Tensor]:  # noqa: ANN401
        return inputs[6].detach(), inputs[7].detach()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:  # noqa: ANN401
        *tensors, ctx.settings, ctx.dropout = inputs
        ctx.save_for_backward(*tensors[:6], *output, *tensors[8:])
        if not is_dynamo_compiling():
            ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, dout: Tensor | None, dlse: Tensor | None) -> tuple[Tensor | None, ...]:  # noqa: ANN401
        saved = ctx.saved_tensors
        forward = Forward(*saved[:8])
        probability, seed, offset = ctx.dropout
        found = _gradients(
            Call("attention_backward"),
            forward,
            (torch.zeros_like(forward.out) if dout is None else dout, dlse),
            ctx.needs_input_grad[3:5],
            Lengths(*saved[8:13]),
            ctx.settings,
            (probability, None, seed, offset, saved[13], saved[14]),
        )
        return (*found, *[None] * (len(ctx.needs_input_grad) - len(found)))


def _gradients(
    call: Call,
    forward: Forward,
    given: tuple[Tensor, Tensor | None],
    wanted: tuple[bool, bool],
    lengths: Lengths,
    settings: Settings,
    dropout: Dropout,
) -> list[Tensor | None]:
    """Of q, k and v, and of the sinks and the bias if they are `wanted`."""
    q, k, v = call.tensor("q", forward.q), call.tensor("k", forward.k), call.tensor("v", forward.v)
    grad_q, grad_k, grad_v = (new_like(each, q.dtype) for each in (q, k, v))
    # The library does not write the tokens in no sequence.
    if lengths.cu_seqlens_q is not None or lengths.q_lengths is not None:
        grad_q.zero_()
    if lengths.cu_seqlens_k is not None or lengths.kv_lengths is not None:
        grad_k.zero_()
        grad_v.zero_()
    sinks, bias = forward.sinks if wanted[0] else None, forward.bias if wanted[1] else None
    grad_sinks = None if sinks is None else new_like(sinks, torch.float32)
    grad_bias = None if bias is None else _new_bias_gradient(bias, q, k, settings)
    _operators.attention_backward(
        call,
        q,
        k,
        v,
        call.tensor("out", forward.out),
        call.tensor("lse", forward.lse),
        call.tensor("dout", given[0]).to(q.dtype),
        given[1],
        grad_q,
        grad_k,
        grad_v,
        grad_sinks,
        grad_bias,
        call.optional("cu_seqlens_q", lengths.cu_seqlens_q),
        call.optional("cu_seqlens_k", lengths.cu_seqlens_k),
        lengths.q_lengths,
        lengths.kv_lengths,
        lengths.left_padding,
        settings.max_seqlen_q,
        settings.max_seqlen_k,
        settings.causal,
        settings.mask_alignment,
        settings.window,
        settings.chunk_size,
        settings.softmax_scale,
        settings.softcap,
        forward.bias,
        forward.alibi_slopes,
        forward.sinks,
        dropout,
    )
    if bias is not None and grad_bias is not None:
        grad_bias = grad_bias.sum_to_size(bias.shape).to(bias.dtype)
    found = grad_q, grad_k, grad_v, grad_sinks, grad_bias
    return [None if one is None else call.result(one) for one in found]


def _new_bias_gradient(bias: Tensor, q: Tensor, k: Tensor, settings: Settings) -> Tensor:
    """The library sums over the batch and the heads, but not over queries or keys."""
    *leading, queries, keys = (*[1] * (4 - bias.dim()), *bias.shape)

    def length(size: int, bound: int | None, tensor: Tensor) -> int:
        tokens = tensor.shape[-3] if tensor.dim() >= 3 else 0  # The library names a wrong rank.
        return size if size != 1 else min(bound or tokens, tokens)

    shape = length(queries, settings.max_seqlen_q, q), length(keys, settings.max_seqlen_k, k)
    return q.new_zeros((*leading, *shape), dtype=torch.float32)
