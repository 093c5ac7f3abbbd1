"""The dequantised copy of a weight, which refuses the writes that it would lose.

Requantising a written copy would not help: a change under half a step, as most of a LoRA's are,
rounds back to the old value.
"""

from collections.abc import Callable
from typing import Any, NoReturn, cast

import torch
from torch import Tensor

from quantkernels.nn._stand_ins import map_instances

_IN_PLACE_OPERATORS = {"__setitem__"} | {
    f"__i{name}__" for name in ("add", "sub", "mul", "div", "truediv", "floordiv", "mod", "pow")
}
_READING_OPERATORS = "add radd sub rsub mul rmul truediv pow matmul rmatmul neg len"


def refuse_write() -> NoReturn:
    raise RuntimeError(
        "Linear: weight is a read-only copy of the 8-bit weight; merge adapters and edit weights "
        "before quantising, or make a new Linear from weight.clone()"
    )


def read_only(weight: Tensor) -> Tensor:
    if torch.compiler.is_dynamo_compiling():
        return cast(Tensor, TracedWeight(weight))
    return weight if torch.compiler.is_compiling() else weight.as_subclass(ReadOnlyWeight)


class ReadOnlyWeight(Tensor):
    """Its views are read-only too. Every other result is a plain tensor."""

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
        args, kwargs = map_instances(cls, unwrap, (args, kwargs))
        result: Any = function(*args, **kwargs)
        if function in (Tensor.numpy, Tensor.__array__):
            result.flags.writeable = False
        return map_instances(Tensor, guard, result)


class TracedWeight:
    """Stands in for a ReadOnlyWeight under Dynamo, which cannot trace its storages."""

    def __init__(self, weight: Tensor) -> None:
        self._weight = weight

    @classmethod
    def __torch_function__(
        cls,
        function: Callable[..., object],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> object:
        map_instances(cls, lambda _: refuse_write(), _written(function, args, kwargs or {}))
        args, plain_kwargs = map_instances(cls, lambda each: each._weight, (args, kwargs or {}))
        return function(*args, **plain_kwargs)

    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(name)
        if name.endswith("_"):
            refuse_write()
        if name in ("data", "T", "mT"):
            return TracedWeight(getattr(self._weight, name))
        return getattr(self._weight, name)

    def __getitem__(self, index: Any) -> "TracedWeight":  # noqa: ANN401
        return TracedWeight(self._weight[index])


def _forward(name: str) -> Callable[..., object]:
    return lambda traced, *args: getattr(traced._weight, name)(*args)


for _name in _READING_OPERATORS.split():
    setattr(TracedWeight, f"__{_name}__", _forward(f"__{_name}__"))
for _name in _IN_PLACE_OPERATORS:
    setattr(TracedWeight, _name, lambda *_: refuse_write())


def _written(function: object, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
    """The arguments that a call changes, going by PyTorch's naming."""
    name = getattr(function, "__name__", "").partition(".")[0]  # aten's names end in an overload.
    is_in_place = name.endswith("_") and not name.endswith("__") and name != "requires_grad_"
    sets_data = name == "__set__" and getattr(function, "__self__", None) is Tensor.data
    if is_in_place or sets_data or name in _IN_PLACE_OPERATORS or kwargs.get("inplace"):
        return args[:1] or kwargs  # torch.nn.init passes its tensor by keyword.
    return kwargs.get("out")
