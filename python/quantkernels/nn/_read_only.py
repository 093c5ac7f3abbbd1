"""The dequantised copy of a weight, which refuses the writes that it would lose.

Requantising a written copy would not help: a change under half a step, as most of a LoRA's are,
rounds back to the old value.
"""

from collections.abc import Callable
from operator import setitem
from typing import Any, NoReturn

import torch
from torch import Tensor

from quantkernels._core.private import PARAMETER_MARK, after_tracing, version_of
from quantkernels._core.views import shares_storage
from quantkernels.nn._stand_ins import map_instances

_IN_PLACE_OPERATORS = {"__setitem__"} | {
    f"__i{name}__" for name in ("add", "sub", "mul", "div", "truediv", "floordiv", "mod", "pow")
}


def refuse_write() -> NoReturn:
    raise RuntimeError(
        "Linear: weight is a read-only copy of the quantised weight; merge adapters with "
        "huggingface.merge_lora, edit weights before quantising, or make a new Linear from "
        "weight.clone()"
    )


def read_only(weight: Tensor) -> Tensor:
    if torch.compiler.is_dynamo_compiling():
        torch.ops.quantkernels.forbid_writes(weight)
    return weight if torch.compiler.is_compiling() else weight.as_subclass(ReadOnlyWeight)


def _forbid_traced_writes(weight: Tensor) -> None:
    """Dynamo cannot trace a ReadOnlyWeight, so its graph is searched for writes instead."""
    storage, version = weight.untyped_storage(), version_of(weight)

    def check(module: torch.fx.GraphModule) -> None:
        for node in module.graph.nodes:
            fake = node.meta.get("example_value")
            if isinstance(fake, Tensor) and shares_storage(fake, storage):
                # `.data` counts its own writes from 0, and Dynamo does not run an assignment.
                is_assigned = any(u.target is setitem and u.args[0] is node for u in node.users)
                if is_assigned or version_of(fake) not in (0, version):
                    refuse_write()

    after_tracing(check)


_library = torch.library.Library("quantkernels", "FRAGMENT")
_library.define("forbid_writes(Tensor weight) -> ()")
_library.impl("forbid_writes", lambda _: None, "CompositeExplicitAutograd")
torch.library.register_fake("quantkernels::forbid_writes", _forbid_traced_writes, lib=_library)


class ReadOnlyWeight(Tensor):
    """Its views are read-only too. Every other result is a plain tensor."""

    def __setattr__(self, name: str, value: object) -> None:
        if name == PARAMETER_MARK:  # Parameter(weight) takes over the copy, and may write it.
            name, value = "__class__", torch.nn.Parameter
        super().__setattr__(name, value)

    @classmethod
    def __torch_function__(
        cls,
        function: Callable[..., object],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> object:
        kwargs = kwargs or {}
        map_instances(cls, lambda _: refuse_write(), _written(function, args, kwargs))
        storages = []

        def unwrap(weight: Tensor) -> Tensor:
            plain = weight.as_subclass(Tensor)
            storages.append(plain.untyped_storage())
            return plain

        def guard(result: Tensor) -> Tensor:
            is_view = result.layout is torch.strided and result.untyped_storage() in storages
            return result.as_subclass(cls) if is_view else result

        if function is Tensor.__deepcopy__:
            return unwrap(args[0]).clone()
        if function is Tensor.requires_grad_:  # Parameter() needs the same leaf back.
            return super().__torch_function__(function, types, args, kwargs)  # type: ignore[no-untyped-call]
        args, kwargs = map_instances(cls, unwrap, (args, kwargs))
        result: Any = function(*args, **kwargs)
        if function in (Tensor.numpy, Tensor.__array__):
            result.flags.writeable = False
        return map_instances(Tensor, guard, result)


def _written(function: object, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
    """The arguments that a call changes, going by PyTorch's naming."""
    name = getattr(function, "__name__", "").partition(".")[0]  # aten's names end in an overload.
    is_in_place = name.endswith("_") and not name.endswith("__") and name != "requires_grad_"
    sets_data = name == "__set__" and getattr(function, "__self__", None) is Tensor.data
    if is_in_place or sets_data or name in _IN_PLACE_OPERATORS or kwargs.get("inplace"):
        return args[:1] or kwargs  # torch.nn.init passes its tensor by keyword.
    return kwargs.get("out")
