"""Reads the arguments that are not tensors. `name` begins the message, as in "quantize: block"."""

from collections.abc import Collection, Mapping, Sequence
from typing import TypeAlias, cast

import torch

from quantkernels._core.build import build_info
from quantkernels._formats import FORMAT_OF, FORMATS, TYPES

DType: TypeAlias = str | torch.dtype
Block: TypeAlias = Sequence[int] | int | None

REAL_TYPES = {name: TYPES[name] for name in ("fp32", "fp16", "bf16")}
WIDENED_TYPE = torch.bfloat16 if "bf16" in build_info().dtypes else torch.float32

_SIZE_TYPES = (int, torch.SymInt)
_FLOAT32 = torch.finfo(torch.float32)


def read_format(name: str, dtype: object, known: Collection[str] = FORMATS) -> str:
    """The name of an 8-bit type, or of another that is `known`."""
    if isinstance(dtype, str) and (lowered := dtype.lower()) in known:
        return lowered
    if isinstance(dtype, torch.dtype) and dtype in FORMAT_OF:
        return FORMAT_OF[dtype]
    if dtype is torch.float4_e2m1fn_x2 and "e2m1" in known:
        return "e2m1"
    raise ValueError(f"{name} is {dtype!r}; use one of {', '.join(known)}")


def read_real_type(
    name: str, dtype: object, named: Mapping[str, torch.dtype] = REAL_TYPES
) -> torch.dtype:
    """An output's type. The library decides which torch dtypes it can write."""
    if isinstance(dtype, torch.dtype):
        return dtype
    if isinstance(dtype, str) and dtype.lower() in named:
        return named[dtype.lower()]
    raise ValueError(f"{name} is {dtype!r}; use one of {', '.join(named)}, or its torch dtype")


def read_sizes(name: str, sizes: object) -> tuple[int, ...]:
    if not isinstance(sizes, (tuple, list)):
        raise ValueError(f"{name} is {sizes!r}; use a tuple of ints")
    for size in sizes:
        if not isinstance(size, _SIZE_TYPES) or not 0 <= size < 2**63:
            raise ValueError(f"{name} is {sizes!r}; use ints from 0 to 2**63 - 1")
    return tuple(sizes)


def read_block(name: str, block: object, rank: int) -> tuple[int, ...]:
    """One size per axis. None is the whole tensor; a short block gets 1 for the leading axes."""
    if block is None:
        return (0,) * rank
    sizes = read_sizes(name, (block,) if isinstance(block, int) else block)
    if len(sizes) > rank:
        raise ValueError(f"{name} is {block!r}, but the tensor has {rank} axes; give one size each")
    return (1,) * (rank - len(sizes)) + sizes


def read_flag(name: str, flag: object) -> bool:
    if not isinstance(flag, int):
        raise ValueError(f"{name} is {flag!r}; use True or False")
    return bool(flag)


def read_word(name: str, word: object) -> str | None:
    """An option's name in lower case."""
    if word is None:
        return None
    if not isinstance(word, str):
        raise ValueError(f"{name} is {word!r}; use a str")
    return word.lower()


def read_choice(name: str, word: object, choices: Sequence[str | None]) -> int:
    lowered = read_word(name, word)
    if lowered not in choices:
        raise ValueError(f"{name} is {word!r}; use one of {', '.join(filter(None, choices))}")
    return choices.index(lowered)


def read_int(name: str, number: object) -> int:
    """The library validates its value."""
    if not isinstance(number, _SIZE_TYPES) or not -(2**63) <= number < 2**63:
        raise ValueError(f"{name} is {number!r}; use a Python int of up to 64 bits")
    return cast(int, number)


def read_window(name: str, window: object) -> list[int]:
    if not isinstance(window, (tuple, list)) or len(window) != 2:
        raise ValueError(f"{name} is {window!r}; use (left, right), with -1 for no bound")
    return [read_int(f"{name}[0]", window[0]), read_int(f"{name}[1]", window[1])]


def read_number(name: str, number: object) -> float:
    if not isinstance(number, (int, float)):
        raise ValueError(f"{name} is {number!r}; use a Python float")
    if not -_FLOAT32.max <= number <= _FLOAT32.max:
        raise ValueError(f"{name} is {number!r}; use a number that is finite in fp32")
    return float(number)


def read_positive(name: str, number: object) -> float:
    value = read_number(name, number)
    if value < _FLOAT32.tiny:
        raise ValueError(f"{name} is {number!r}; use a positive number, at least 2**-126")
    return value
