"""The public functions agree with the generated ones, and their options reach the operators."""

import inspect

import pytest
import quantkernels as qk
import torch
from quantkernels import _operators
from quantkernels._ops import attention, gemm, quantize_heads
from torch.utils._python_dispatch import TorchDispatchMode


def parameters(function):
    return set(inspect.signature(function).parameters)


@pytest.mark.parametrize(
    ("name", "only_public"),
    [
        ("attention", {"out_dtype", "out_scale", "return_lse", "dropout_seed", "dropout_offset"}),
        ("gemm", {"out_dtype", "out_block", "out_scale"}),
    ],
)
def test_a_public_function_has_its_tables_arguments(name, only_public):
    in_table = parameters(getattr(_operators, name)) - {"call", "lse", "scales_given"}
    assert parameters(getattr(qk, name)) - only_public == in_table


@pytest.mark.parametrize(
    ("module", "function", "overloaded"),
    [
        (attention, qk.attention, {"q", "k", "v", "out_scale", "return_lse"}),
        (gemm, qk.gemm, {"a", "b", "out_block", "out_scale"}),
        (quantize_heads, qk.quantize_heads, {"x", "dtype", "remove_mean"}),
    ],
)
def test_the_overloads_list_every_option(module, function, overloaded):
    assert set(module._Options.__annotations__) == parameters(function) - overloaded


class Slots(TorchDispatchMode):
    """The latest operator's arguments by name."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "quantkernels":
            names = [argument.name for argument in operator._schema.arguments]
            self.by_name = dict(zip(names, args, strict=True))
            return None
        return operator(*args, **(kwargs or {}))


X = torch.ones(1, 2, 2, 8)
CALLS = {
    "attention": lambda **options: qk.attention(X, X, X, **options),
    "gemm": lambda **options: qk.gemm(X[0], X[0], out=torch.empty(2, 2, 2), **options),
    "quantize": lambda **options: qk.quantize(X, "e4m3", **options),
    "quantize_heads": lambda **options: qk.quantize_heads(X, "e4m3", **options),
    "append_kv": lambda **options: qk.append_kv(X[0], None, X, None, X, **options),
}


@pytest.mark.parametrize("name", CALLS)
def test_each_flag_sets_its_own_slot(name):
    table = inspect.signature(getattr(_operators, name)).parameters
    flags = parameters(getattr(qk, name)) & set(table)
    flags = [flag for flag in flags if table[flag].annotation is bool]
    assert flags
    for flag in flags:
        with Slots() as slots:
            CALLS[name](**{flag: True})
        assert [other for other in flags if slots.by_name[other]] == [flag]
