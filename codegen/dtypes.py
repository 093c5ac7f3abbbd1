"""Element types, and the DTYPES flags that gate them."""

from collections.abc import Iterable
from dataclasses import dataclass

FLAGS = ("int8", "fp8", "bf8", "hif8", "fp16", "bf16", "fp32", "fp64")


@dataclass(frozen=True)
class DType:
    name: str
    cpp: str
    size: int
    flag: str


DTYPES = {
    dtype.name: dtype
    for dtype in (
        DType("fp32", "float", 4, "fp32"),
        DType("fp16", "Fp16", 2, "fp16"),
        DType("bf16", "Bf16", 2, "bf16"),
        DType("fp64", "double", 8, "fp64"),
        DType("e4m3", "E4M3", 1, "fp8"),
        DType("e5m2", "E5M2", 1, "bf8"),
        DType("e4m3fnuz", "E4M3Fnuz", 1, "fp8"),
        DType("e5m2fnuz", "E5M2Fnuz", 1, "bf8"),
        DType("hif8", "HiF8", 1, "hif8"),
        DType("int8", "std::int8_t", 1, "int8"),
    )
}


def required_flags(types: Iterable[DType]) -> tuple[str, ...]:
    """The flags that an instance of these types needs.

    fp32 counts only when it stands alone, so that DTYPES=fp8 can still go fp32 -> fp8 -> fp32.
    """
    flags = {dtype.flag for dtype in types}
    if len(flags) > 1:
        flags.discard("fp32")
    return tuple(flag for flag in FLAGS if flag in flags)


def macro(flag: str) -> str:
    return f"CK_ENABLE_{flag.upper()}"
