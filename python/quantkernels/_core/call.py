"""The tensors of one call to a public function."""

from typing import TypeAlias

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from quantkernels._core.arguments import read_positive
from quantkernels._core.gradients import without_backward
from quantkernels._core.private import is_exporting, is_observed, is_zero_tensor
from quantkernels._core.quantized import Operand, Quantized, assemble, require_tensor
from quantkernels._formats import BYTE_SCALES, FORMAT_OF, STORAGE

# How an operand crosses an operator: values, scales, block, and the format if the values are codes.
OperandParts: TypeAlias = tuple[Tensor, Tensor | None, list[int] | None, str | None]
# Those, the scales' format if they are bytes, zero points, a tensor scale and is_prepacked.
ExtendedParts: TypeAlias = tuple[
    Tensor,
    Tensor | None,
    list[int] | None,
    str | None,
    str | None,
    Tensor | None,
    Tensor | None,
    bool,
]
# And an output: values, scales to read, scales to write, block and format.
OutputParts: TypeAlias = tuple[
    Tensor | None, Tensor | None, Tensor | None, list[int] | None, str | None
]
NO_OUTPUT: OutputParts = None, None, None, None, None
# Those, the scales' format if they are bytes, then zero points and a tensor scale, each to read and
# to write.
ExtendedOutputParts: TypeAlias = tuple[
    Tensor | None,
    Tensor | None,
    Tensor | None,
    list[int] | None,
    str | None,
    str | None,
    Tensor | None,
    Tensor | None,
    Tensor | None,
    Tensor | None,
]
NO_EXTENSION = None, None, None, None, None

PLAIN_CLASSES = (Tensor, torch.nn.Parameter)


class Call:
    """Checks that the arguments are tensors on one device, and notes which need a gradient.

    A call is direct if it can skip PyTorch's dispatcher, which would double its cost: that is,
    if the tensors are plain, and nothing traces, intercepts or profiles.
    """

    __slots__ = ("device", "first", "is_direct", "no_gradient", "operation", "sources", "targets")

    def __init__(self, operation: str) -> None:
        self.operation = operation
        self.first = ""
        self.device: torch.device | None = None
        self.sources: list[Tensor] = []
        self.targets: list[Tensor] = []  # The caller's tensors that are written
        self.no_gradient = ""  # Why no input may require a gradient
        self.is_direct = not (is_dynamo_compiling() or is_observed())

    def tensor(self, name: str, tensor: Tensor) -> Tensor:
        """A tensor that the operation reads."""
        if (
            not self.is_direct
            or type(tensor) not in PLAIN_CLASSES
            or tensor.is_neg()
            or is_zero_tensor(tensor)
        ):
            self._take_unusual(name, tensor)
        if self.device is None:
            self._take_device(name, tensor)
        elif tensor.device != self.device:
            raise ValueError(
                f"{self.operation}: {name} is on {tensor.device}, but {self.first} is on "
                f"{self.device}; move them to one device"
            )
        if tensor.requires_grad and torch.is_grad_enabled():
            if not any(tensor is source for source in self.sources):
                self.sources.append(tensor)
            if self.no_gradient:
                self.require_no_gradient(self.no_gradient)
            return tensor.detach()
        return tensor

    def optional(self, name: str, tensor: Tensor | None) -> Tensor | None:
        return None if tensor is None else self.tensor(name, tensor)

    def factor(self, name: str, factor: Tensor | float) -> Tensor:
        """A scale or multiplier, which may be a number."""
        if not isinstance(factor, (int, float)):
            return self.tensor(name, factor)
        value = read_positive(f"{self.operation}: {name}", factor)
        return torch.full((), value, dtype=torch.float32, device=self.device)

    def written(self, name: str, tensor: Tensor) -> Tensor:
        """A tensor of the caller's that the operation changes."""
        if self.tensor(name, tensor) is not tensor:
            raise ValueError(f"{self.operation}: {name} requires grad, but is written; detach it")
        if not is_dynamo_compiling() and tensor.is_neg():
            raise ValueError(f"{self.operation}: {name} is a negated view, but is written; copy it")
        self.targets.append(tensor)
        return tensor

    def out(self, out: Tensor, out_dtype: torch.dtype | None) -> Tensor:
        """The caller's tensor for the result."""
        self.written("out", out)
        self.require_no_gradient("out is given")
        if out_dtype is not None and out_dtype != out.dtype:
            raise ValueError(
                f"{self.operation}: out_dtype is {out_dtype}, but out is {out.dtype}; give one"
            )
        return out

    def require_no_gradient(self, cause: str) -> None:
        """A result in the caller's tensor would lose its gradient unnoticed."""
        self.no_gradient = cause
        if self.sources:
            raise ValueError(
                f"{self.operation}: {cause}, but an input requires grad; use torch.no_grad()"
            )

    def operand(self, name: str, operand: Operand, packed: bool = False) -> OperandParts:
        """A Quantized or a plain tensor; `packed` says that the caller passes on `cu_seqlens`."""
        parts = self.extended_operand(name, operand, packed)
        if parts[7]:
            raise NotImplementedError(f"{self.operation}: {name} is prepacked; pass the plain one")
        if parts[4] is not None or parts[5] is not None or parts[6] is not None:
            raise NotImplementedError(
                f"{self.operation}: {name} has 8-bit scales, zero points or a tensor scale; "
                "use fp32 scales alone"
            )
        return parts[:4]

    def extended_operand(self, name: str, operand: Operand, packed: bool = False) -> ExtendedParts:
        if not isinstance(operand, Quantized):
            values = self.tensor(name, operand)
            return values, None, None, FORMAT_OF.get(values.dtype), None, None, None, False
        if operand.cu_seqlens is not None and not packed:
            raise NotImplementedError(f"{self.operation}: {name} is packed; pass a padded batch")
        if operand.is_prepacked and is_exporting():
            raise NotImplementedError(
                f"{self.operation}: {name} is prepacked, and a later release may not read that "
                "layout; export with the plain weight"
            )
        values = self.tensor(name, operand.stored_values)
        if values.dtype is not STORAGE.get(operand.dtype):
            raise ValueError(
                f"{self.operation}: {name}.values is {values.dtype}, but {name}.dtype is "
                f"{operand.dtype}; make a new Quantized"
            )
        scales = self.tensor(name + ".scales", operand.scales)
        zero_points, tensor_scale = operand.zero_points, operand.tensor_scale
        if zero_points is not None:
            zero_points = self.tensor(name + ".zero_points", zero_points)
            if zero_points.dtype is not torch.int8:
                raise ValueError(
                    f"{self.operation}: {name}.zero_points is {zero_points.dtype}; use torch.int8"
                )
        if tensor_scale is not None:
            tensor_scale = self.tensor(name + ".tensor_scale", tensor_scale)
        extension = BYTE_SCALES.get(scales.dtype), zero_points, tensor_scale, operand.is_prepacked
        return values, scales, list(operand.block), operand.dtype, *extension

    def storage(self, dtype: str) -> torch.dtype:
        """The type to allocate codes in: uint8 to cross an operator."""
        return STORAGE[dtype] if self.is_direct else torch.uint8

    def result(self, tensor: Tensor) -> Tensor:
        """An output, which refuses to pass a gradient back."""
        return without_backward(self.operation, tensor, self.sources) if self.sources else tensor

    def quantized(
        self,
        codes: Tensor,
        scales: Tensor,
        block: list[int],
        dtype: str,
        hadamard: int | None = None,
    ) -> Quantized:
        """An 8-bit output. Its scales refuse a gradient too, since integers cannot."""
        if codes.dtype is not STORAGE[dtype]:
            codes = codes.view(STORAGE[dtype])
        return assemble(
            self.result(codes), self.result(scales), tuple(block), dtype, None, None, hadamard
        )

    def _take_device(self, name: str, tensor: Tensor) -> None:
        """Outputs are allocated like the first tensor."""
        # Dynamo takes only dense tensors, and forbids asking for a layout in a backward.
        if not is_dynamo_compiling() and (tensor.layout is not torch.strided or tensor.is_nested):
            raise NotImplementedError(f"{self.operation}: {name} is not dense; convert it first")
        self.first, self.device = name, tensor.device
        if not (tensor.is_cuda or tensor.is_cpu):
            self.is_direct = False

    def _take_unusual(self, name: str, tensor: Tensor) -> None:
        self.is_direct = False
        require_tensor(self.operation, name, tensor)
        if forward_ad.unpack_dual(tensor).tangent is not None:
            raise NotImplementedError(f"{self.operation} has no forward derivative; detach {name}")
