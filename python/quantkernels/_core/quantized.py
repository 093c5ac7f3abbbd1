"""8-bit or 4-bit values with their scales."""

from typing import Any, TypeAlias

import torch
from torch import Tensor

from quantkernels._core.arguments import Block, DType, read_block, read_format
from quantkernels._core.private import attribute_key, register_pytree_node
from quantkernels._formats import FORMAT_OF, FOUR_BIT, STORAGE

_OPTIONAL_TENSORS = "cu_seqlens", "proxy", "zero_points", "tensor_scale"


class Quantized:
    """Stands for `(values - zero_points) * scales * tensor_scale`, with a scale for each block.

    Args:
        values: In the format's torch dtype, or its codes as uint8, which is how hif8 is stored.
            "int4" and "e2m1" are uint8 [..., K / 2], with each even index in the low nibble.
        scales: fp32, of the same rank as `values`, with ceil(size / block) entries per axis. `gemm`
            and `dequantize` also take fp16, bf16, e4m3 and e8m0.
        block: Values per scale along each axis; 0 is the whole axis. None is one scale for the
            tensor, and leading axes that it leaves out get 1. Reads back as a tuple of full rank.
        dtype: The format, needed only for uint8 values. Reads back as its name.
        zero_points: For int4 and int8: int8, in the shape of the scales.
        tensor_scale: fp32, one for the tensor or for each of its matrices, as NVFP4 has.
        cu_seqlens: For a varlen batch, as in `quantize`. Like the other tensors, it is not copied.
        hadamard: Says that the values were rotated along their last axis, as in `quantize`. `gemm`
            requires the same of both operands.

    Attributes:
        proxy: Set by a norm whose inputs require grad, since 8 bits cannot carry a gradient: zeros
            of the real shape and type, in no memory, whose gradient is that of the real values.
        is_prepacked: Whether `prepack` has reordered the codes. Then `values` is a plain copy.
    """

    values: Tensor
    scales: Tensor
    block: tuple[int, ...]
    dtype: str
    cu_seqlens: Tensor | None
    proxy: Tensor | None = None
    is_prepacked = False
    # The defaults also serve operands that were saved without them.
    zero_points: Tensor | None = None
    tensor_scale: Tensor | None = None
    hadamard: int | None = None
    # The caller's tensor that `cu_seqlens` is a copy of, and its version then.
    _origin: tuple[Tensor, int | None] | None = None

    def __init__(
        self,
        values: Tensor,
        scales: Tensor,
        block: Block,
        dtype: DType | None = None,
        *,
        zero_points: Tensor | None = None,
        tensor_scale: Tensor | None = None,
        cu_seqlens: Tensor | None = None,
        hadamard: int | None = None,
    ) -> None:
        require_tensor("Quantized", "values", values)
        require_tensor("Quantized", "scales", scales)
        for name, part in ("zero_points", zero_points), ("tensor_scale", tensor_scale):
            if part is not None:
                require_tensor("Quantized", name, part)
        if values.dtype is torch.float4_e2m1fn_x2 and dtype in (None, "e2m1", values.dtype):
            values, dtype = values.view(torch.uint8), "e2m1"
        if dtype is None and values.dtype not in FORMAT_OF:
            raise ValueError(
                f"Quantized: values is {values.dtype}; use an 8-bit type, or uint8 with a dtype"
            )
        self.dtype = read_format("Quantized: dtype", dtype or values.dtype, STORAGE)
        if self.dtype in FOUR_BIT and values.dim() == 0:
            raise ValueError(f"Quantized: values has no axes, but {self.dtype} packs its last one")
        storage = STORAGE[self.dtype]
        if values.dtype not in (storage, torch.uint8):
            raise ValueError(
                f"Quantized: values is {values.dtype}, but dtype is {self.dtype}; use {storage}"
            )
        self.values = values if values.dtype == storage else values.view(storage)
        self.scales, self.zero_points, self.tensor_scale = scales, zero_points, tensor_scale
        self.block = read_block("Quantized: block", block, values.dim())
        self.cu_seqlens = cu_seqlens
        if hadamard not in (None, 0, 32, 64, 128):
            raise ValueError(f"Quantized: hadamard is {hadamard!r}; use 32, 64 or 128")
        self.hadamard = hadamard or None

    @property
    def stored_values(self) -> Tensor:
        """The codes in the layout that the library reads."""
        return self.values

    @property
    def shape(self) -> torch.Size:
        """The shape of the values, counting elements where a byte holds two."""
        shape = self.stored_values.shape
        return torch.Size((*shape[:-1], 2 * shape[-1])) if self.dtype in FOUR_BIT else shape

    @property
    def device(self) -> torch.device:
        """The device of the values."""
        return self.stored_values.device

    def to(self, device: torch.device | str | int) -> "Quantized":
        """The same operand with its tensors on `device`."""
        if not isinstance(device, (torch.device, str, int)):
            raise ValueError(f"Quantized.to: {device!r} is no device; dequantize changes the type")
        moved = {name: tensor.to(device) for name, tensor in _tensors_of(self).items()}
        return replaced(self, self.block, **moved)

    def __repr__(self) -> str:
        return (
            f"Quantized({self.dtype}, shape={tuple(self.shape)}, block={self.block}, "
            f"device={self.device}{'' if self.cu_seqlens is None else ', packed'}"
            f"{'' if self.zero_points is None else ', zero points'}"
            f"{'' if self.tensor_scale is None else ', tensor scale'}"
            f"{'' if self.hadamard is None else f', hadamard={self.hadamard}'}"
            f"{', prepacked' if self.is_prepacked else ''})"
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
    hadamard: int | None = None,
    zero_points: Tensor | None = None,
    tensor_scale: Tensor | None = None,
) -> Quantized:
    """A Quantized from parts that are already in their final form."""
    operand = object.__new__(Quantized)
    operand.values, operand.scales, operand.cu_seqlens = values, scales, cu_seqlens
    operand.block, operand.dtype, operand.proxy = block, dtype, proxy
    operand.hadamard = hadamard or None
    operand.zero_points, operand.tensor_scale = zero_points, tensor_scale
    return operand


def replaced(
    operand: Quantized, block: tuple[int, ...] | None = None, **tensors: Tensor | None
) -> Quantized:
    """The same operand but for these parts."""
    parts: dict[str, Any] = {**_tensors_of(operand), **tensors}
    return assemble(
        block=block or operand.block, dtype=operand.dtype, hadamard=operand.hadamard, **parts
    )


def _tensors_of(operand: Quantized) -> dict[str, Tensor]:
    parts = {name: getattr(operand, name) for name in ("values", "scales", *_OPTIONAL_TENSORS)}
    return {name: tensor for name, tensor in parts.items() if tensor is not None}


def _flatten_with_keys(operand: Quantized) -> tuple[list[tuple[Any, Any]], Any]:
    parts = _tensors_of(operand)
    tensors = [(attribute_key(name), tensor) for name, tensor in parts.items()]
    # Programs that were exported without a rotation compare their contexts with this one.
    rotation = [] if operand.hadamard is None else [operand.hadamard]
    return tensors, [list(operand.block), operand.dtype, list(parts), *rotation]


def _flatten(operand: Quantized) -> tuple[list[Any], Any]:
    tensors, context = _flatten_with_keys(operand)
    return [tensor for _, tensor in tensors], context


def _unflatten(tensors: Any, context: Any) -> Quantized:  # noqa: ANN401
    block, dtype, names, *rotation = context
    parts = dict(zip(names, tensors, strict=True))
    return assemble(
        block=tuple(block), dtype=dtype, hadamard=rotation[0] if rotation else None, **parts
    )


def register_as_pytree(kind: type[Quantized]) -> None:
    """For torch.export. Its parts come back together as a plain Quantized."""
    if register_pytree_node and attribute_key:
        register_pytree_node(
            kind,
            _flatten,
            _unflatten,
            serialized_type_name=f"quantkernels.{kind.__name__}",
            flatten_with_keys_fn=_flatten_with_keys,
        )


register_as_pytree(Quantized)
# Saved files name the class, so they should hold its public name.
Quantized.__module__ = "quantkernels"
torch.serialization.add_safe_globals([Quantized])
