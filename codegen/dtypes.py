"""The format table: every element type, and the DTYPES word that gates it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

FLAGS = ("int4", "fp4", "int8", "fp8", "bf8", "hif8", "fp16", "bf16", "fp32", "fp64")
"""In the order that config.h lists them."""


@dataclass(frozen=True)
class DType:
    name: str
    bits: int
    kind: Literal["wide", "half", "fp8", "fp4", "tapered", "integer", "exponent", "index", "mask"]
    """FormatKind in templates/dtype_table.hpp.jinja describes each."""
    cpp: str
    """The C++ type that stores it."""
    torch: str
    """The PyTorch dtype that stores it."""
    flag: str
    dlpack: str = ""
    """Its DLPack type code, unless its storage stands for other formats too."""
    nan_byte: int = 0x7F
    """The top byte of a NaN whose other bytes are all ones. A type with no NaN has 0."""

    @property
    def size(self) -> int:
        """Bytes. To ask what a type is, use the properties below."""
        return self.bits // 8

    @property
    def is_quantized(self) -> bool:
        """Whether its values are codes, which may have scales."""
        return self.kind in ("fp8", "fp4", "tapered", "integer")

    @property
    def is_fp8(self) -> bool:
        return self.kind == "fp8"

    @property
    def is_half(self) -> bool:
        return self.kind == "half"


FORMATS = (
    DType("fp32", 32, "wide", "float", "float32", "fp32", "Float"),
    DType("fp16", 16, "half", "Fp16", "float16", "fp16", "Float"),
    DType("bf16", 16, "half", "Bf16", "bfloat16", "bf16", "Bfloat"),
    DType("fp64", 64, "wide", "double", "float64", "fp64", "Float"),
    DType("e4m3", 8, "fp8", "E4M3", "float8_e4m3fn", "fp8", "Float8_E4M3FN"),
    DType("e5m2", 8, "fp8", "E5M2", "float8_e5m2", "bf8", "Float8_E5M2"),
    DType("e4m3fnuz", 8, "fp8", "E4M3Fnuz", "float8_e4m3fnuz", "fp8", "Float8_E4M3FNUZ", 0x80),
    DType("e5m2fnuz", 8, "fp8", "E5M2Fnuz", "float8_e5m2fnuz", "bf8", "Float8_E5M2FNUZ", 0x80),
    DType("hif8", 8, "tapered", "HiF8", "uint8", "hif8", nan_byte=0x80),
    DType("int8", 8, "integer", "std::int8_t", "int8", "int8", "Int", nan_byte=0),
    DType("int32", 32, "index", "std::int32_t", "int32", "", "Int"),
    DType("int64", 64, "index", "std::int64_t", "int64", "", "Int"),
    DType("boolean", 8, "mask", "bool", "bool", "", "Bool"),
    DType("int4", 4, "integer", "Int4", "uint8", "int4", nan_byte=0),
    DType("e2m1", 4, "fp4", "E2M1", "uint8", "fp4", nan_byte=0),
    DType("e8m0", 8, "exponent", "E8M0", "float8_e8m0fnu", "", nan_byte=0xFF),
)

DTYPES = {dtype.name: dtype for dtype in FORMATS if dtype.flag}
"""The types that an instance may have."""
HALF = tuple(dtype.name for dtype in FORMATS if dtype.is_half)
REAL = ("fp32", *HALF)
QUANTIZED = tuple(dtype.name for dtype in FORMATS if dtype.is_quantized and dtype.bits == 8)
"""The 8-bit formats, which most operations take."""
FOUR_BIT = tuple(dtype.name for dtype in FORMATS if dtype.bits == 4)
SCALES = (*REAL, "e4m3", "e8m0")
"""The types of scales, where an operation takes more than fp32. They gate no instance."""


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
