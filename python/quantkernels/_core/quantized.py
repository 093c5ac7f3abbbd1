"""8-bit values with their scales."""

from typing import Any, TypeAlias

import torch
from torch import Tensor

from quantkernels._core.arguments import Block, DType, read_block, read_format
from quantkernels._core.private import attribute_key, register_pytree_node
from quantkernels._formats import FORMAT_OF, FORMATS


class Quantized:
    """Stands for `values * scales`, where one scale covers one block of values.

    Args:
        values: In the format's torch dtype, or its codes as uint8, which is how hif8 is stored.
        scales: fp32, of the same rank as `values`, with ceil(size / block) entries per axis. `gemm`
            also takes fp16 and bf16.
        block: Values per scale along each axis; 0 is the whole axis. None is one scale for the
            tensor, and leading axes that it leaves out get 1. Reads back as a tuple of full rank.
        dtype: The format, needed only for uint8 values. Reads back as its name.
        cu_seqlens: For a varlen batch, as in `quantize`. Like the other tensors, it is not copied.

    Attributes:
        proxy: Set by a norm whose inputs require grad, since 8 bits cannot carry a gradient: zeros
            of the real shape and type, in no memory, whose gradient is that of the real values.
    """

    values: Tensor
    scales: Tensor
    block: tuple[int, ...]
    dtype: str
    cu_seqlens: Tensor | None
    proxy: Tensor | None = None
    # The caller's tensor that `cu_seqlens` is a copy of, and its version then.
    _origin: tuple[Tensor, int | None] | None = None

    def __init__(
        self,
        values: Tensor,
        scales: Tensor,
        block: Block,
        dtype: DType | None = None,
        *,
        cu_seqlens: Tensor | None = None,
    ) -> None:
        require_tensor("Quantized", "values", values)
        require_tensor("Quantized", "scales", scales)
        if dtype is None and values.dtype not in FORMAT_OF:
            raise ValueError(
                f"Quantized: values is {values.dtype}; use an 8-bit type, or uint8 with a dtype"
            )
        self.dtype = read_format("Quantized: dtype", values.dtype if dtype is None else dtype)
        storage = FORMATS[self.dtype]
        if values.dtype not in (storage, torch.uint8):
            raise ValueError(
                f"Quantized: values is {values.dtype}, but dtype is {self.dtype}; use {storage}"
            )
        self.values = values if values.dtype == storage else values.view(storage)
        self.scales = scales
        self.block = read_block("Quantized: block", block, values.dim())
        self.cu_seqlens = cu_seqlens

    @property
    def shape(self) -> torch.Size:
        """The shape of the values."""
        return self.values.shape

    @property
    def device(self) -> torch.device:
        """The device of the values."""
        return self.values.device

    def to(self, device: torch.device | str | int) -> "Quantized":
        """The same operand with its tensors on `device`."""
        if not isinstance(device, (torch.device, str, int)):
            raise ValueError(f"Quantized.to: {device!r} is no device; dequantize changes the type")
        cu_seqlens = None if self.cu_seqlens is None else self.cu_seqlens.to(device)
        proxy = None if self.proxy is None else self.proxy.to(device)
        values, scales = self.values.to(device), self.scales.to(device)
        return assemble(values, scales, self.block, self.dtype, cu_seqlens, proxy)

    def __repr__(self) -> str:
        return (
            f"Quantized({self.dtype}, shape={tuple(self.shape)}, block={self.block}, "
            f"device={self.device}{'' if self.cu_seqlens is None else ', packed'})"
        )


Operand: TypeAlias = Quantized | Tensor


def require_tensor(operation: str, name: str, value: object) -> None:
    if not isinstance(value, Tensor):
        raise ValueError(f"{operation}: {name} is of type {type(value).__name__}; use a tensor")


def assemble(
    values: Tensor,
    scales: Tensor,
    block: tuple[int, ...],
    dtype: str,
    cu_seqlens: Tensor | None = None,
    proxy: Tensor | None = None,
) -> Quantized:
    """A Quantized from parts that are already in their final form."""
    operand = object.__new__(Quantized)
    operand.values, operand.scales, operand.cu_seqlens = values, scales, cu_seqlens
    operand.block, operand.dtype, operand.proxy = block, dtype, proxy
    return operand


def _flatten_with_keys(operand: Quantized) -> tuple[list[tuple[Any, Any]], Any]:
    parts = "values", "scales", "cu_seqlens", "proxy"
    names = [name for name in parts if getattr(operand, name) is not None]
    tensors = [(attribute_key(name), getattr(operand, name)) for name in names]
    return tensors, [list(operand.block), operand.dtype, names]


def _flatten(operand: Quantized) -> tuple[list[Any], Any]:
    tensors, context = _flatten_with_keys(operand)
    return [tensor for _, tensor in tensors], context


def _unflatten(tensors: Any, context: Any) -> Quantized:  # noqa: ANN401
    block, dtype, names = context
    return assemble(block=tuple(block), dtype=dtype, **dict(zip(names, tensors, strict=True)))


if register_pytree_node and attribute_key:  # For torch.export
    register_pytree_node(
        Quantized,
        _flatten,
        _unflatten,
        serialized_type_name="quantkernels.Quantized",
        flatten_with_keys_fn=_flatten_with_keys,
    )
# Saved files name the class, so they should hold its public name.
Quantized.__module__ = "quantkernels"
torch.serialization.add_safe_globals([Quantized])
