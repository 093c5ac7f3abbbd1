"""Recognises the modules in which transformers stacks a layer's experts."""

from torch.nn import Module

from quantkernels.nn._gates import recognize_gate

EXPERT_WEIGHTS = ("gate_up_proj", "down_proj")


def gating_of(module: Module) -> tuple[str, str] | None:
    """The `activation` and `gate` with which `moe` does all that the module does, or None."""
    # transformers' experts interface sets these attributes.
    apply_gate = getattr(module, "_apply_gate", None)
    if apply_gate is None or not getattr(module, "has_gate", False):
        return None
    biases = [f"{name}_bias" for name in EXPERT_WEIGHTS if getattr(module, "has_bias", False)]
    has_more = getattr(module, "has_post_expert_norm", False) or [*module.buffers()]
    if has_more or dict(module.named_parameters()).keys() != {*EXPERT_WEIGHTS, *biases}:
        return None
    width = module.get_parameter("gate_up_proj").shape[-1 if module.is_transposed else -2]
    return recognize_gate(apply_gate, width)
