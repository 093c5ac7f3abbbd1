"""What `quantize_model` converted and what it kept."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch.nn import Module

from quantkernels import nn
from quantkernels.huggingface._int8_attention import INT8_ATTENTION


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
    report, counted = Report(), set()
    for name, module in model.named_modules():
        if module in attention:
            parts = report.converted if hasattr(module, INT8_ATTENTION) else report.kept
            parts.setdefault("attention", Part()).names.append(name)
        if isinstance(module, nn.Linear):
            weights = [w for w in (module.weight_values, module.bias) if w is not None]
        else:
            weights = list(module.parameters(recurse=False))
        if weights:
            is_ours = isinstance(module, (nn.Linear, nn.LayerNorm, nn.RMSNorm))
            parts = report.converted if is_ours else report.kept
            part = parts.setdefault(kept.get(module) or _heading(name, module), Part())
            part.names.append(name)
            # Tied weights count once.
            part.weights += sum(weight.numel() for weight in weights if weight not in counted)
            counted.update(weights)
    return report


def _heading(name: str, module: Module) -> str:
    if isinstance(module, nn.Linear):
        return "linear layers"
    if isinstance(module, (nn.LayerNorm, nn.RMSNorm)):
        return "norms"
    if isinstance(module, torch.nn.Embedding):
        return "embeddings"
    return "stacked experts" if "experts" in name.split(".") else "other"
