"""Every private name of PyTorch that the package uses, each with a fallback."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad


def _find(name: str, otherwise: object = None) -> Any:  # noqa: ANN401
    try:
        return resolve_name(name)
    except (ImportError, AttributeError):
        return otherwise


def _question(name: str) -> Callable[..., bool]:
    """Without the function the answer is yes, which sends calls through the dispatcher."""
    question: Callable[..., bool] = _find(name, lambda *_: True)
    return question


_has_dispatch_mode = _question("torch._C:_len_torch_dispatch_stack")
_has_function_mode = _question("torch._C:_is_torch_function_mode_enabled")
_has_transform = _question("torch._C:_are_functorch_transforms_active")
_is_tracing = _question("torch._C:_is_tracing")
_is_profiling = _question("torch._C._autograd:_profiler_enabled")
is_zero_tensor = _question("torch:Tensor._is_zerotensor")

# A cudaStream_t, or on ROCm a hipStream_t, without the cost of a `torch.cuda.Stream`.
current_stream: Callable[[int], int] = _find(
    "torch._C:_cuda_getCurrentRawStream", lambda gpu: torch.cuda.current_stream(gpu).cuda_stream
)

# Without all four, compiled code writes the caller's tensors through copies.
functional_mode = _find("torch._subclasses.functional_tensor:FunctionalTensorMode")
is_base = _find("torch._subclasses.functional_tensor:FunctionalTensor.is_base_tensor")
unwrap_functional = _find("torch._subclasses.functional_tensor:FunctionalTensor.from_functional")
base_of = _find("torch._higher_order_ops.auto_functionalize:get_base")
KNOWS_BASES = None not in (functional_mode, is_base, unwrap_functional, base_of)

# Without either, a Quantized cannot be an argument or result of torch.export.
register_pytree_node = _find("torch.utils._pytree:register_pytree_node")
attribute_key = _find("torch.utils._pytree:GetAttrKey")

# Borrows the memory at an address, on a device, of a size. Without it, joint weights are copied.
storage_at = _find("torch._C:_construct_storage_from_data_pointer")

# Without either, every layer counts as hooked.
_global_hooks = _find("torch.nn.modules.module:_global_forward_hooks", True)
_global_pre_hooks = _find("torch.nn.modules.module:_global_forward_pre_hooks", True)

# What Parameter() sets on a tensor subclass. Without it, such a Parameter of ours stays read-only.
PARAMETER_MARK = "_is_param"


def is_transformed() -> bool:
    """Whether `torch.func` or forward-mode autograd is at work."""
    return bool(_has_transform() or getattr(forward_ad, "_current_level", 0) >= 0)


def is_observed() -> bool:
    """Whether a mode, transform, tracer or profiler would miss a call that skips the dispatcher."""
    return bool(
        _has_dispatch_mode()
        or _has_function_mode()
        or _is_tracing()
        or _is_profiling()
        or is_transformed()
    )


def is_exporting() -> bool:
    """Older PyTorch's `torch.compiler.is_exporting` is true under torch.compile too."""
    return bool(getattr(torch.compiler, "_is_exporting_flag", False))


def after_tracing(check: Callable[[torch.fx.GraphModule], None]) -> None:
    """While Dynamo traces: has it call `check` with the finished graph."""
    translator = getattr(_find("torch._dynamo.symbolic_convert:tls"), "current_tx", None)
    if add := getattr(getattr(translator, "output", None), "add_graph_finalizer", None):
        add(check)


def graph_inputs() -> list[tuple[Tensor, object]]:
    """While Dynamo traces: the fake tensors that have entered its graph, each with its source."""
    context = _find("torch._guards:TracingContext.try_get", lambda: None)()
    shapes = getattr(getattr(context, "fake_mode", None), "shape_env", None)
    tracked = getattr(shapes, "tracked_fakes", None) or ()
    return [(each.fake, each.source) for each in tracked if isinstance(each.fake, Tensor)]


def guard_storage_offset(source: object) -> None:
    """Has Dynamo compile again when this input's offset changes. Dynamo is slow to import."""
    found = install, equals, property_of, offset = (
        _find("torch._dynamo.guards:install_guard"),
        _find("torch._dynamo.guards:GuardBuilder.EQUALS_MATCH"),
        _find("torch._dynamo.source:TensorPropertySource"),
        _find("torch._dynamo.source:TensorProperty.STORAGE_OFFSET"),
    )
    if None in found:
        raise NotImplementedError(
            "this PyTorch cannot compile writes to inputs that interleave in one tensor; pass that "
            "tensor and split it inside the compiled function"
        )
    install(property_of(source, offset).make_guard(equals))


def own_tensors(module: object) -> tuple[Tensor | None, ...]:
    """A module's buffers and parameters, far faster than by name. Without them nothing replays."""
    held = vars(module)
    return *held.get("_buffers", {}).values(), *held.get("_parameters", {}).values()


def has_own_hooks(module: torch.nn.Module) -> bool:
    """Those that would be lost if another module took its place."""
    return bool(
        getattr(module, "_forward_hooks", True)
        or getattr(module, "_forward_pre_hooks", True)
        or "forward" in module.__dict__
    )


def has_hooks(module: torch.nn.Module) -> bool:
    """Whether calling the module may do more than its class's `forward`."""
    return bool(_global_hooks or _global_pre_hooks or has_own_hooks(module))


def version_of(tensor: Tensor) -> int | None:
    """Counts the writes to a tensor. Those to an inference tensor are not counted."""
    return None if tensor.is_inference() else getattr(tensor, "_version", None)
