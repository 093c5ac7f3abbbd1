"""Tensor parallelism: divides a quantised model among ranks, by the model's own plan."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch import distributed as dist
from torch.nn import Module, Parameter
from transformers import PreTrainedModel

from quantkernels._core.gradients import without_backward
from quantkernels.huggingface._fp8_cache import Fp8Cache
from quantkernels.huggingface._fusion import refresh_fusions
from quantkernels.huggingface._smoothing import Smoothed
from quantkernels.nn._experts import Experts
from quantkernels.nn._linear import Linear
from quantkernels.nn._projection import Projection
from quantkernels.nn._shards import Shard, split_experts, split_weight

_KEEP_OUTPUTS = ("colwise", "unit_colwise")
_BY_OUTPUTS = (*_KEEP_OUTPUTS, "colwise_gather_output")
_BY_INPUTS = ("rowwise", "unit_rowwise", "rowwise_split_input")
# These only concern gradients and DTensors.
_REPLICATED = ("replicated_with_grad_allreduce", "mla_kv_a_proj", "local_params")

_Change = Callable[[], object]


def shard_model(model: PreTrainedModel, group: "dist.ProcessGroup | None" = None) -> None:
    """Leaves each rank its part of a quantised model, in place, for inference.

    Every rank calls it on the same model, and then gives it the same inputs. Linear layers follow
    the model's `tp_plan`, and quantised experts are dealt out whole. Embeddings and the head stay
    whole on each rank. A model that is refused is left as it was.

    Args:
        model: From `quantize_model` or `from_pretrained`. It may move to a GPU afterwards.
        group: By default, all of torch.distributed's ranks.
    """
    parts = list(_parts(model)) if isinstance(model, PreTrainedModel) else []
    if not parts:
        raise ValueError(f"shard_model: {type(model).__name__} has no tensor-parallel plan")
    if not any(isinstance(module, Projection) for module in model.modules()):
        raise ValueError("shard_model: model is not quantised; use transformers' own tp_plan")
    if is_sharded(model):
        raise ValueError("shard_model: model is sharded already; load it again")
    sharder = _Sharder(group)
    changes: list[_Change] = []
    for name, part, style in parts:
        try:
            changes += sharder.split(model, name, part, style)
        except ValueError as error:
            raise ValueError(f"shard_model: cannot shard {name}: {error}") from None
    for change in changes:
        change()
    refresh_fusions(model)
    model.save_pretrained = _refuse_to_save
    if any(name.endswith(".k_proj") and style in _KEEP_OUTPUTS for name, _, style in parts):
        model._tp_size = dist.get_world_size(group)  # `generate` sizes a static cache by it.


def is_sharded(model: Module) -> bool:
    return vars(model).get("save_pretrained") is _refuse_to_save


def _parts(model: PreTrainedModel) -> Iterator[tuple[str, Module | Parameter, str]]:
    """What to split, with its name and the plan's style."""
    whole = {model.get_input_embeddings(), model.get_output_embeddings()}
    plan = model.tp_plan or {}
    for name, part in (*model.named_modules(), *model.named_parameters()):
        style = plan.get(name) or plan.get(re.sub(r"\.\d+\b", ".*", name))
        if isinstance(part, Experts):
            yield name, part, "experts"
        elif style not in (None, *_REPLICATED) and part not in whole and ".experts" not in name:
            yield name, part, style


class _Sharder:
    def __init__(self, group: "dist.ProcessGroup | None") -> None:
        self._group = group
        self._shard = Shard(dist.get_rank(group), dist.get_world_size(group))

    def __deepcopy__(self, _memo: object) -> "_Sharder":
        return self  # A process group cannot be copied.

    def split(
        self, model: Module, name: str, part: Module | Parameter, style: str
    ) -> Iterator[_Change]:
        parent_name, _, attribute = name.rpartition(".")
        parent = model.get_submodule(parent_name)
        is_linear = type(part) in (Linear, torch.nn.Linear)
        if isinstance(part, Experts):
            yield from self._by_experts(part)
        elif isinstance(part, Parameter) and part.dim() == 1 and style == "colwise":  # Sinks
            yield _assign(parent, {attribute: self._shard.of(part, 0)})
        elif is_linear and style in _BY_OUTPUTS:
            yield from self._by_outputs(part, gathers=style == "colwise_gather_output")
            if style in _KEEP_OUTPUTS:
                yield from self._with_heads(parent, attribute)
        elif is_linear and style in _BY_INPUTS:
            yield from self._by_inputs(part, splits=style == "rowwise_split_input")
        else:
            raise ValueError(f"it is a {type(part).__name__} in the plan's style {style!r}")

    def _by_outputs(self, layer: Any, gathers: bool) -> Iterator[_Change]:  # noqa: ANN401
        size = self._shard.size(layer.out_features, "out features")
        bias = None if layer.bias is None else self._shard.of(layer.bias, 0)
        yield _assign(layer, self._weight(layer, 0) | {"out_features": size, "bias": bias})
        if gathers:
            yield partial(layer.register_forward_hook, self._gather)

    def _by_inputs(self, layer: Any, splits: bool) -> Iterator[_Change]:  # noqa: ANN401
        size = self._shard.size(layer.in_features, "in features")
        bias = layer.bias if self._shard.rank == 0 else None  # The sum must have it once.
        yield _assign(layer, self._weight(layer, 1) | {"in_features": size, "bias": bias})
        yield partial(layer.register_forward_hook, self._add_up)
        if splits:
            yield partial(layer.register_forward_pre_hook, self._own_features)

    def _with_heads(self, parent: Module, attribute: str) -> Iterator[_Change]:
        """Attention's heads must stay whole, and their statistics follow the keys."""
        heads = getattr(getattr(parent, "config", None), "num_attention_heads", 0)
        if attribute in ("q_proj", "q_b_proj", "query_key_value"):
            self._shard.size(heads, "heads")
        if attribute == "k_proj" and (head_size := getattr(parent, "head_dim", None)):
            self._shard.size(getattr(parent, attribute).out_features // head_size, "KV heads")
        if attribute in ("k_proj", "kv_b_proj", "query_key_value"):
            for part in parent.children():
                if isinstance(part, (Smoothed, Fp8Cache)):
                    statistics = part.named_buffers()
                    yield _assign(part, {key: self._shard.of(x, 0) for key, x in statistics})

    def _by_experts(self, experts: Experts) -> Iterator[_Change]:
        count = self._shard.size(experts.num_experts, "experts")
        for stack in experts.gate_up, experts.down:
            yield _assign(stack, split_experts(stack, self._shard))
        yield _assign(experts, {"num_experts": count})
        yield partial(experts.register_forward_pre_hook, self._own_experts)
        yield partial(experts.register_forward_hook, self._add_up)

    def _weight(self, layer: Any, axis: int) -> dict[str, object]:  # noqa: ANN401
        if isinstance(layer, Linear):
            return split_weight(layer, axis, self._shard)
        return {"weight": self._shard.of(layer.weight, axis)}

    def _own_features(self, _layer: Module, inputs: tuple[Tensor]) -> Tensor:
        return inputs[0].chunk(self._shard.ranks, -1)[self._shard.rank]

    def _own_experts(self, experts: Experts, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        x, ids, weights = inputs
        own = ids - self._shard.rank * experts.num_experts
        return x, torch.where((own >= 0) & (own < experts.num_experts), own, -1), weights

    def _add_up(self, _layer: Module, _inputs: object, part: Tensor) -> Tensor:
        total = part.detach()
        dist.all_reduce(total, group=self._group)
        return _for_inference(total, part)

    def _gather(self, _layer: Module, _inputs: object, part: Tensor) -> Tensor:
        parts = [torch.empty_like(part) for _ in range(self._shard.ranks)]
        dist.all_gather(parts, part.detach(), group=self._group)
        return _for_inference(torch.cat(parts, -1), part)


def _for_inference(result: Tensor, part: Tensor) -> Tensor:
    return without_backward("a sharded model", result, [part] if part.requires_grad else [])


def _assign(module: Module, attributes: dict[str, object]) -> _Change:
    def change() -> None:
        for name, value in attributes.items():
            if isinstance(old := getattr(module, name), Parameter) and isinstance(value, Tensor):
                setattr(module, name, Parameter(value, old.requires_grad))
            else:
                setattr(module, name, value)

    return change


def _refuse_to_save(*_arguments: object, **_options: object) -> NoReturn:
    raise NotImplementedError("save_pretrained: this is one rank's shard; save before shard_model")
