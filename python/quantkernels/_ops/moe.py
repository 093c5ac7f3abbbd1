"""A mixture-of-experts (MoE) layer, and its router."""

import torch
from torch import Tensor

from quantkernels import _operators
from quantkernels._core.arguments import WIDENED_TYPE, DType, read_int, read_real_type
from quantkernels._core.call import Call
from quantkernels._core.quantized import Operand
from quantkernels._core.rotation import require_same_rotation, rotation_of


def route(
    logits: Tensor,
    top_k: int,
    *,
    scoring: str = "softmax",
    renormalize: bool = False,
    bias: Tensor | None = None,
    groups: int | None = None,
    top_groups: int | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    """Chooses each token's `top_k` experts by score, best first. It has no backward.

    Ties go to the lower id.

    Args:
        logits: [tokens, experts], in fp32, fp16 or bf16.
        scoring: "softmax" or "sigmoid".
        renormalize: Divides a token's weights by their sum.
        bias: [experts], added to the scores for the choice, but not to the weights.
        groups: DeepSeek's routing. The experts lie in this many equal groups, and only those in a
            token's best `top_groups` are chosen. A group counts as its best expert, or with a bias
            as the sum of its best two.
        scale: Multiplies the weights last.

    Returns:
        int32 `expert_ids` and fp32 `expert_weights`, both [tokens, top_k].
    """
    call = Call("route")
    logits = call.tensor("logits", logits)
    top_k = read_int("route: top_k", top_k)
    # With a wrong rank nothing is allocated, and the library names the logits.
    tokens, experts = logits.shape if logits.dim() == 2 else (0, top_k)
    if top_k < 0:
        raise ValueError(f"route: top_k is {top_k}; use a number of experts")
    if top_k > experts:
        raise ValueError(f"route: top_k is {top_k}, but logits has {experts} experts")
    ids = logits.new_empty((tokens, top_k), dtype=torch.int32)
    weights = logits.new_empty((tokens, top_k), dtype=torch.float32)
    _operators.route(
        call, logits, ids, weights, scoring, renormalize, bias, groups, top_groups, scale
    )
    return ids, call.result(weights)


def moe(
    x: Operand,
    gate_up: Operand,
    down: Operand,
    expert_ids: Tensor,
    expert_weights: Tensor,
    *,
    activation: str | None = "silu",
    gate: str | None = "first",
    gate_up_bias: Tensor | None = None,
    down_bias: Tensor | None = None,
    gate_up_k_order: Tensor | None = None,
    down_k_order: Tensor | None = None,
    out_dtype: DType | None = None,
    out: Tensor | None = None,
    fast_accumulate: bool = False,
    batch_invariant: bool = False,
) -> Tensor:
    """Runs each token through its experts, and sums their weighted results. It has no backward.

    `out[t] = sum over j of expert_weights[t, j] * down[e] @ activation(gate_up[e] @ x[t])`, with
    `e = expert_ids[t, j]`. The weights are whatever `gemm` takes as `b` under `x`. An 8-bit `x` has
    the intermediate quantised to its type in blocks of (1, 128), and rotated if `down` is.

    Args:
        x: [tokens, H]
        gate_up: [E, 2 I, H], or [E, I, H] without a gate.
        down: [E, H, I]
        expert_ids: int32 or int64 [tokens, top k]. An id of -1 adds nothing.
        expert_weights: [tokens, top k], in fp32, fp16 or bf16.
        activation: "silu", "gelu", "gelu_tanh", or gpt-oss's "clamped_swiglu".
        gate: "first" or "interleaved", where the gate rows lie among the up rows; or None.
        gate_up_bias: [E, 2 I], in fp32 or x's type; for an 8-bit x, fp32 or the output's type.
        down_bias: [E, H], likewise.
        gate_up_k_order: [E, H], GPTQ's activation order, as `gemm`'s `k_order`.
        down_k_order: [E, I], likewise.
        out_dtype: By default x's type; for an 8-bit x, bf16, or fp32 in a build without bf16.
        out: Takes the result, and decides its type. Its last stride is 1.
        fast_accumulate: Skips FP8 accumulator promotion, and may exceed the error bounds.
        batch_invariant: Makes each token's bits independent of the other tokens.
    """
    call = Call("moe")
    x_parts = call.extended_operand("x", x)
    gate_up_parts = call.extended_operand("gate_up", gate_up)
    down_parts = call.extended_operand("down", down)
    require_same_rotation("moe", x, gate_up, ("x", "gate_up"))
    if out_dtype is not None:
        out_dtype = read_real_type("moe: out_dtype", out_dtype)
    values = x_parts[0]
    if out is not None:
        out = call.out(out, out_dtype)
    else:
        usual = values.dtype if x_parts[3] is None else WIDENED_TYPE
        out = values.new_empty(values.shape, dtype=out_dtype or usual)
    _operators.moe(
        call,
        x_parts,
        gate_up_parts,
        down_parts,
        call.tensor("expert_ids", expert_ids),
        call.tensor("expert_weights", expert_weights),
        out,
        activation,
        gate,
        gate_up_bias,
        down_bias,
        fast_accumulate,
        batch_invariant,
        rotation_of(down),
        gate_up_k_order,
        down_k_order,
    )
    return call.result(out)
