"""The experts of an MoE layer, which train with all their products in FP8."""

import torch
from torch import Tensor

from quantkernels._core.arguments import REAL_TYPES, DType, read_choice
from quantkernels._core.quantized import require_tensor
from quantkernels.nn._fp8_products import FP8Layer, as_parameter
from quantkernels.nn._gates import ACTIVATIONS, GATES, apply_gate


class FP8Experts(FP8Layer):
    """What `moe` computes, with gradients for the input, the routing weights and the parameters.

    The parameters have the names that transformers gives them. The result has x's type.

    Args:
        gate_up_proj: [experts, 2 * intermediate, hidden]. A Parameter is shared, not copied.
        down_proj: [experts, hidden, intermediate]
        gate_up_proj_bias: [experts, 2 * intermediate]
        down_proj_bias: [experts, hidden]
        activation: As in `moe`, and so is `gate`, which may not be None.
        transposed: Both weights have their last two axes swapped, as gpt-oss's do.
        scaling: As in `FP8Linear`, and so is `dtype`.
    """

    gate_up_proj: Tensor
    down_proj: Tensor
    gate_up_proj_bias: Tensor | None
    down_proj_bias: Tensor | None

    def __init__(
        self,
        gate_up_proj: Tensor,
        down_proj: Tensor,
        gate_up_proj_bias: Tensor | None = None,
        down_proj_bias: Tensor | None = None,
        *,
        activation: str = "silu",
        gate: str = "first",
        transposed: bool = False,
        scaling: str = "row",
        dtype: DType = "e4m3",
    ) -> None:
        torch.nn.Module.__init__(self)
        self.activation = ACTIVATIONS[
            read_choice("FP8Experts: activation", activation, ACTIVATIONS)
        ]
        self.gate = GATES[read_choice("FP8Experts: gate", gate, GATES)]
        self.transposed = transposed
        for name, weight, bias in (
            ("gate_up_proj", gate_up_proj, gate_up_proj_bias),
            ("down_proj", down_proj, down_proj_bias),
        ):
            _check_projection(name, weight, bias, transposed)
            self.register_parameter(name, as_parameter(weight))
            self.register_parameter(f"{name}_bias", as_parameter(bias))
        self.num_experts, self.hidden_size, intermediate = self._upright(down_proj).shape
        if self._upright(gate_up_proj).shape != (
            len(down_proj),
            2 * intermediate,
            self.hidden_size,
        ):
            raise ValueError(
                f"FP8Experts: gate_up_proj has shape {list(gate_up_proj.shape)}, and down_proj "
                f"{list(down_proj.shape)}; use [E, 2 I, H] and [E, H, I], or set transposed"
            )
        self._set_recipe(scaling, dtype, products=2)

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        """[tokens, hidden], and [tokens, top k] twice. An id that is no expert's adds nothing."""
        x, ids = hidden_states, top_k_index
        if x.dim() != 2 or x.shape[1] != self.hidden_size:
            raise ValueError(
                f"FP8Experts: x has shape {list(x.shape)}; use [tokens, {self.hidden_size}]"
            )
        if ids.dim() != 2 or len(ids) != len(x) or top_k_weights.shape != ids.shape:
            raise ValueError(
                f"FP8Experts: the ids have shape {list(ids.shape)}, and their weights "
                f"{list(top_k_weights.shape)}; use [{len(x)}, top k] for both"
            )
        if ids.dtype not in (torch.int32, torch.int64):
            raise ValueError(
                f"FP8Experts: the ids are {ids.dtype}; use int32 or int64, then weights"
            )
        is_expert = (ids >= 0) & (ids < self.num_experts)
        # The weight gradient sums over rows. Its groups must begin at a block of scales, and are
        # fastest in whole 16-byte vectors.
        step = 128 if self._recipe.scaling == "block" else 16
        places, offsets, count = _padded_rows(
            ids.where(is_expert, self.num_experts), self.num_experts, step
        )
        rows = x.new_zeros(count, self.hidden_size).index_put((places,), x[:, None])
        sums = self._multiply(
            rows, self._upright(self.gate_up_proj), self.gate_up_proj_bias, offsets, product=0
        )
        inner = apply_gate(sums, self.activation, self.gate)
        results = self._multiply(
            inner, self._upright(self.down_proj), self.down_proj_bias, offsets, product=1
        )
        return (results[places] * top_k_weights.where(is_expert, 0)[..., None]).sum(1).to(x.dtype)

    def extra_repr(self) -> str:
        gating = f"activation={self.activation}, gate={self.gate}"
        return f"{self.num_experts}, {gating}, {self._describe_recipe()}"

    def _upright(self, weight: Tensor) -> Tensor:
        return weight.mT if self.transposed else weight


def _check_projection(name: str, weight: Tensor, bias: Tensor | None, transposed: bool) -> None:
    require_tensor("FP8Experts", name, weight)
    if weight.dim() != 3 or weight.dtype not in REAL_TYPES.values():
        raise ValueError(
            f"FP8Experts: {name} is {weight.dtype} of shape {list(weight.shape)}; use a matrix "
            "for each expert, in fp32, fp16 or bf16"
        )
    needed = [len(weight), weight.shape[2 if transposed else 1]]
    if bias is not None and list(bias.shape) != needed:
        raise ValueError(f"FP8Experts: {name}_bias has shape {list(bias.shape)}; use {needed}")


def _padded_rows(ids: Tensor, experts: int, step: int) -> tuple[Tensor, Tensor, int]:
    """Sorts the choices by expert, and pads each expert's rows to a multiple of `step`.

    The id `experts` is no expert's, and its rows come last.

    Returns:
        Each choice's row, the experts' offsets, and a count of rows that serves any routing.
    """
    choices = ids.flatten().long()
    sorted_ids, order = choices.sort(stable=True)
    starts = torch.searchsorted(sorted_ids, torch.arange(experts + 1, device=ids.device))
    padding = torch.nn.functional.pad((-starts.diff() % step).cumsum(0), (1, 0))
    rows = torch.arange(len(choices), device=ids.device) + padding[sorted_ids]
    count = (len(choices) + (experts + 1) * (step - 1)) // step * step
    return torch.empty_like(rows).scatter(0, order, rows).view(ids.shape), starts + padding, count
