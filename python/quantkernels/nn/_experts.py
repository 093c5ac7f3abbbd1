"""The frozen, quantised experts of an MoE layer."""

from typing import Any

import torch
from torch import Tensor

from quantkernels._core.gradients import apply
from quantkernels._ops.gemm import gemm
from quantkernels._ops.moe import moe
from quantkernels.nn._frozen import Stored, needs_gradient, times
from quantkernels.nn._gates import apply_gate
from quantkernels.nn._projection import Projection


class Experts(torch.nn.Module):
    """`moe`, with a gradient for its input and its routing weights.

    Args:
        gate_up: [experts, 2 * intermediate, hidden]. Its activations' type serves both GEMMs.
        down: [experts, hidden, intermediate]
        activation: As in `moe`, and so is `gate`.
    """

    def __init__(self, gate_up: Projection, down: Projection, activation: str, gate: str) -> None:
        super().__init__()
        self.gate_up, self.down, self.activation, self.gate = gate_up, down, activation, gate
        self.num_experts = len(down.weight_values)

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        """[tokens, hidden], and [tokens, top k] twice, as in transformers' experts interface."""
        # Under expert parallelism, transformers gives another rank's experts the next id.
        ids = top_k_index.masked_fill(top_k_index == self.num_experts, -1)
        gate_up, down = self.gate_up, self.down
        biases = [None if each.bias is None else each.bias.float() for each in (gate_up, down)]
        x = hidden_states.detach()
        out = moe(
            gate_up.narrowed(x, gate_up.result_type(x)),
            gate_up.quantized_weight,
            down.quantized_weight,
            ids,
            top_k_weights.detach(),
            activation=self.activation,
            gate=self.gate,
            gate_up_bias=biases[0],
            down_bias=biases[1],
            gate_up_k_order=gate_up.k_order,
            down_k_order=down.k_order,
            out_dtype=x.dtype,
        )
        if not needs_gradient(hidden_states, top_k_weights):
            return out
        settings = gate_up.layout, down.layout, self.activation, self.gate
        stored = *gate_up.stored, *down.stored
        joined: Tensor = apply(
            _ThroughExperts, out, settings, hidden_states, top_k_weights, ids, *biases, *stored
        )
        return joined

    def extra_repr(self) -> str:
        return f"{self.num_experts}, activation={self.activation}, gate={self.gate}"


class _ThroughExperts(torch.autograd.Function):
    """Joins a finished layer to its inputs. The backward pass runs it again, dequantised."""

    @staticmethod
    def forward(out: Tensor, *_: object) -> Tensor:
        return out.detach()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:  # noqa: ANN401
        _, ctx.settings, *tensors = inputs
        ctx.save_for_backward(*tensors)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # noqa: ANN401
        x, weights, ids, gate_up_bias, down_bias, *stored = ctx.saved_tensors
        gate_up_layout, down_layout, activation, gate = ctx.settings
        gate_up = Stored(*stored[:5]).dequantized(gate_up_layout, x.dtype)
        down = Stored(*stored[5:]).dequantized(down_layout, x.dtype)

        sorted_ids, slots = ids.flatten().sort(stable=True)
        offsets = torch.searchsorted(sorted_ids, torch.arange(len(down) + 1).to(ids))
        tokens = slots // ids.shape[1]
        sums = gemm(x[tokens], gate_up, bias=gate_up_bias, group_offsets=offsets)
        inner, differentiate = torch.func.vjp(lambda y: apply_gate(y, activation, gate), sums)[:2]

        of_inner = times(gradient[tokens], down, offsets)
        of_weights = (of_inner.float() * inner).sum(1)
        if down_bias is not None:
            of_weights += (gradient[tokens] * down_bias[sorted_ids]).sum(1)
        row_weights = weights.flatten()[slots].masked_fill(sorted_ids < 0, 0)
        (of_sums,) = differentiate((of_inner * row_weights[:, None]).to(x.dtype))

        rows = slots.argsort().view(ids.shape)
        of_x = times(of_sums, gate_up, offsets)[rows].sum(1)
        of_weights = of_weights[rows].masked_fill(ids < 0, 0).to(weights.dtype)
        return None, None, of_x, of_weights, *[None] * (len(ctx.needs_input_grad) - 4)
