"""What an operation's argument table is made of, and how each kind of argument is spelled."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Kind:
    """In each text, `@` is the argument's name."""

    member: str
    """Its declaration in the C++ struct."""
    slots: str
    """Its part of the PyTorch operator's schema, where `Tensor!` is written."""
    take: str
    """The C++ that takes those slots from python/native/call.hpp's Call."""
    annotation: str
    """Its type in the Python function that launches the operation."""
    fill: str = "@"
    """The Python that fills the slots. It checks options; the caller checks other tensors."""
    to_c: Mapping[str, str] = field(default_factory=lambda: {"@": "@.to_c()"})
    """The C struct's fields, and their values."""
    header: str = ""
    """The public header that declares its type, if tensor.hpp does not."""
    enum: "Enum | None" = None


@dataclass(frozen=True)
class Enum:
    cpp: str
    c: str
    constants: Mapping[str, str]
    """The C constant of each enumerator. They count from 0, which is the default."""


@dataclass(frozen=True)
class Argument:
    name: str
    kind: Kind
    python: str = ""
    """What Python's messages call it, if not `name`."""
    flag: str = ""
    """qk-profile's option for it. Where the Problem's member of this name is set, the flag ends the
    tuning key. Without one, the operation's `profile_options` describes the argument."""


@dataclass(frozen=True)
class Signature:
    """The arguments, in the C++ struct's order. Append new ones: programs depend on the order."""

    arguments: tuple[Argument, ...]
    header: str = ""
    """The C header's stem, if it is not the operation's name."""
    in_place: tuple[str, str] | None = None
    """An input, and the output that may overwrite it. A PyTorch operator that got the tensor twice
    would copy it, so it gets the output and a flag."""


def _option(reader: str) -> str:
    return f'None if @ is None else {reader}(f"{{call.operation}}: @", @)'


def _scalar(cpp: str, schema: str, annotation: str, fill: str = "@") -> Kind:
    return Kind(f"{cpp} @{{}}", f"{schema} @", f"scalar<{cpp}>()", annotation, fill, {"@": "@"})


def _optional_number(cpp: str) -> Kind:
    kind = _scalar(f"std::optional<{cpp}>", "float?", "float | None", _option("read_number"))
    return replace(kind, to_c={"has_@": "@ ? 1 : 0", "@": "@.value_or(0)"})


def _input(use: str) -> Kind:
    return Kind("Tensor @{}", "Tensor? @", f'tensor("@", Use::{use})', "Tensor | None")


def _codes(slot: str, use: str) -> Kind:
    slots, take = f"{slot} @, str? @_dtype", f'codes("@", Use::{use})'
    return Kind("Tensor @{}", slots, take, "tuple[Tensor | None, str]", "*@")


def _operand(use: str) -> Kind:
    slots = "Tensor? @, Tensor? @_scales, int[]? @_block, str? @_dtype"
    return Kind("Operand @{}", slots, f'operand("@", Use::{use})', "OperandParts", "*@")


def extended(operand: Kind) -> Kind:
    """One that is read, and may have 8-bit scales, zero points, a tensor scale and a layout."""
    return replace(
        operand,
        slots=f"{operand.slots}, str? @_scale_dtype, Tensor? @_zero_points, "
        "Tensor? @_tensor_scale, bool @_is_prepacked",
        take=f"extended_{operand.take}",
        annotation="ExtendedParts",
    )


def choice(enum: Enum, header: str, default: str | None, last: str | None = None) -> Kind:
    """Python names a value by its enumerator, and the first one by `default`. The operation takes
    none after `last`."""
    names = list(enum.constants)
    words = (default, *names[1 : None if last is None else names.index(last) + 1])
    fill = f'None if @ == {default!r} else read_choice(f"{{call.operation}}: @", @, {words})'
    kind = _scalar(enum.cpp, "int?", "str | None", fill.replace("== None", "is None"))
    return replace(kind, to_c={"@": f"static_cast<{enum.c}>(@)"}, header=header, enum=enum)


FLAG = replace(
    _scalar("bool", "bool", "bool", '@ is not False and read_flag(f"{call.operation}: @", @)'),
    to_c={"@": "@ ? 1 : 0"},
)
# Python's None is 0 for these three.
SIZE = _scalar("std::int64_t", "SymInt?", "int | None", _option("read_int"))
NUMBER = _scalar("float", "float?", "float | None", _option("read_number"))
POSITIVE = replace(NUMBER, fill=_option("read_positive"))
OPTIONAL_FLOAT = _optional_number("float")
OPTIONAL_DOUBLE = _optional_number("double")
INT = _scalar("int", "int", "int")
DTYPE = Kind("DType @{}", "str @", "dtype()", "str", to_c={"@": "static_cast<qk_dtype>(@)"})
DROPOUT = Kind(
    member="Dropout @{}",
    slots="float probability, Tensor? mask, SymInt seed, SymInt offset, Tensor? device_seed, "
    "Tensor? device_offset",
    take="dropout()",
    annotation="tuple[float, Tensor | None, int, int, Tensor | None, Tensor | None]",
    fill="*@",
    header="dropout",
)

# Use, in python/native/call.hpp, says which inputs are copied first.
INPUT = _input("read")
ROWS = _input("read_rows")
OPTIONAL_INPUT = replace(INPUT, fill='None if @ is None else call.tensor("@", @)')
OPTIONAL_ROWS = replace(ROWS, fill=OPTIONAL_INPUT.fill)
CODES = _codes("Tensor?", "read_rows")
OPERAND = _operand("read")
OPERAND_ROWS = _operand("read_rows")
OPERAND_MATRIX = _operand("read_matrix")

# What is only read has other slots than what is written, or torch.compile would copy it.
OUTPUT = replace(_input("write"), slots="Tensor! @")
OUTPUT_CODES = _codes("Tensor!", "write")
ROWS_OR_OUTPUT = Kind(
    "Tensor @{}",
    "Tensor? @, Tensor! new_@",
    'given_or_new("@", Use::read_rows)',
    "tuple[Tensor | None, Tensor | None]",
    "*@",
)
OUTPUT_OPERAND = Kind(
    "Operand @{}",
    "Tensor! @, Tensor? @_scales, Tensor! new_@_scales, int[]? @_block, str? @_dtype",
    'operand("@", Use::write)',
    "OutputParts",
    "*@",
)
EXTENDED_OUTPUT = replace(
    OUTPUT_OPERAND,
    slots=f"{OUTPUT_OPERAND.slots}, str? @_scale_dtype, Tensor? @_zero_points, "
    "Tensor! new_@_zero_points, Tensor? @_tensor_scale, Tensor! new_@_tensor_scale",
    take='extended_output("@")',
    annotation="ExtendedOutputParts",
)
