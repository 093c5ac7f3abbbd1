"""What `quantize_model` converted and what it kept."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn import Module

from quantkernels import nn
from quantkernels.huggingface._int8_attention import Int8Attention
from quantkernels.huggingface._int8_cache import Int8Cache
from quantkernels.nn._experts import Experts
from quantkernels.nn._projection import Projection


@dataclass
class Part:
    """Modules of one kind, by name, and how many weights they hold."""

    names: list[str] = field(default_factory=list)
    weights: int = 0


@dataclass(repr=False)
class Report:
    """Prints as a short table.

    Attributes:
        converted: The parts that are now this library's, such as "linear layers".
        kept: The others, such as "embeddings" and "MoE routers".
    """

    converted: dict[str, Part] = field(default_factory=dict)
    kept: dict[str, Part] = field(default_factory=dict)

    @property
    def share(self) -> float:
        """The fraction of the model's weights that converted modules hold."""
        return sum(part.weights for part in self.converted.values()) / self._weights()

    def _weights(self) -> int:
        return sum(part.weights for part in [*self.converted.values(), *self.kept.values()])

    def __repr__(self) -> str:
        total = self._weights()
        lines = [f"Converted {self.share:.1%} of {total:,} weights"]
        for verb, parts in (("converted", self.converted), ("kept", self.kept)):
            lines += [
                f"  {verb:<9} {len(part.names):>5} {heading:<15} {part.weights / total:>6.1%}"
                for heading, part in sorted(parts.items(), key=lambda item: -item[1].weights)
            ]
        return "\n".join(lines)


def make_report(model: Module, kept: Mapping[Module, str], attention: list[Module]) -> Report:
    report, counted = Report(), set[Tensor]()
    for name, module in model.named_modules():
        if module in attention:
            parts = report.converted if hasattr(module, Int8Attention.attribute) else report.kept
            parts.setdefault("attention", Part()).names.append(name)
        if hasattr(module, Int8Cache.attribute):
            report.converted.setdefault("KV cache", Part()).names.append(name)
        if weights := _weights_of(module):
            is_ours = isinstance(module, (nn.Linear, Experts, nn.LayerNorm, nn.RMSNorm))
            parts = report.converted if is_ours else report.kept
            part = parts.setdefault(kept.get(module) or _heading(name, module), Part())
            part.names.append(name)
            # Tied weights count once.
            part.weights += sum(count for weight, count in weights.items() if weight not in counted)
            counted.update(weights)
    return report


def _weights_of(module: Module) -> dict[Tensor, int]:
    """A module's own tensors, and how many weights each holds."""
    if not isinstance(module, (nn.Linear, Experts)):
        return {weight: weight.numel() for weight in module.parameters(recurse=False)}
    layers = [layer for layer in module.modules() if isinstance(layer, Projection)]
    weights = {layer.weight_values: layer.quantized_weight.shape.numel() for layer in layers}
    return weights | {layer.bias: layer.bias.numel() for layer in layers if layer.bias is not None}


def _heading(name: str, module: Module) -> str:
    if isinstance(module, nn.Linear):
        return "linear layers"
    if isinstance(module, (nn.LayerNorm, nn.RMSNorm)):
        return "norms"
    if isinstance(module, torch.nn.Embedding):
        return "embeddings"
    return "stacked experts" if "experts" in name.split(".") else "other"
