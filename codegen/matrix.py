"""The table of each target's matrix instructions; docs/matrix.md says what it was checked against.

The run-time query, the compile-time query and the kernels' legality rules all read it.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import product

from codegen.targets import TARGETS

Shape = tuple[int, int, int]


@dataclass(frozen=True)
class Product:
    """An M x K matrix of `a` times a K x N matrix of `b`, added to `sums`.

    Types are named as in `matrix_type`.
    """

    a: str
    b: str
    sums: str
    shape: Shape

    def __str__(self) -> str:
        return f"{'x'.join(map(str, self.shape))} {self.a} x {self.b} -> {self.sums}"


@dataclass(frozen=True)
class Combination(Product):
    instruction: str
    """As the vendor's assembler spells it."""
    is_limit: bool = False
    """Any size up to `shape`'s will do."""

    def computes(self, wanted: Product) -> bool:
        if (wanted.a, wanted.b, wanted.sums) != (self.a, self.b, self.sums):
            return False
        if self.is_limit:
            return all(0 < n <= most for n, most in zip(wanted.shape, self.shape, strict=True))
        return wanted.shape == self.shape


def multiplies(a: str, b: str, m: int, n: int, k: int) -> Product:
    """For kernels to declare what they use. The sums are int32, fp64 or else fp32."""
    a, b = ("sint8" if name == "int8" else name for name in (a, b))
    sums = {"sint8": "sint32", "uint8": "sint32", "fp64": "fp64"}.get(a, "fp32")
    return Product(a, b, sums, (m, n, k))


INT8 = ("sint8", "uint8")
FP8 = ("e4m3", "e5m2")
FP8_FNUZ = ("e4m3fnuz", "e5m2fnuz")

PTX_TYPES = {
    **{name: name for name in ("bf16", "tf32", *FP8)},
    **{"fp16": "f16", "fp32": "f32", "fp64": "f64", "sint8": "s8", "uint8": "u8", "sint32": "s32"},
}
AMD_TYPES = {
    **{"fp16": "f16", "bf16": "bf16", "tf32": "xf32", "fp32": "f32", "fp64": "f64"},
    **{"sint8": "i8", "uint8": "u8", "sint32": "i32"},
    **{"e4m3": "fp8", "e5m2": "bf8", "e4m3fnuz": "fp8", "e5m2fnuz": "bf8"},
}
MMA_SYNC = "mma.sync.aligned.m{m}n{n}k{k}.row.col.{sums}.{a}.{b}.{sums}"
WGMMA = "wgmma.mma_async.sync.aligned.m{m}n{n}k{k}.{sums}.{a}.{b}"


def rows(
    spelling: str, inputs: Iterable[str], sums: Iterable[str], *shapes: Shape
) -> Iterator[Combination]:
    """One row for each pair of `inputs`, type of sums and shape."""
    names = AMD_TYPES if spelling.startswith("v_") else PTX_TYPES
    for (a, b), total, (m, n, k) in product(product(inputs, repeat=2), sums, shapes):
        instruction = spelling.format(m=m, n=n, k=k, a=names[a], b=names[b], sums=names[total])
        yield Combination(a, b, total, (m, n, k), instruction)


def warpgroup_shapes(k: int, widths: Iterable[int] = range(8, 257, 8)) -> list[Shape]:
    return [(64, n, k) for n in widths]


def mfma_shapes(k: int) -> tuple[Shape, Shape]:
    """Each single-block MFMA has a twin that is twice as wide and half as deep."""
    return (16, 16, k), (32, 32, k // 2)


AMPERE = (
    *rows(MMA_SYNC, ["fp16"], ["fp32", "fp16"], (16, 8, 8), (16, 8, 16)),
    *rows(MMA_SYNC, ["bf16"], ["fp32"], (16, 8, 8), (16, 8, 16)),
    *rows(MMA_SYNC, ["tf32"], ["fp32"], (16, 8, 4), (16, 8, 8)),
    *rows(MMA_SYNC, ["fp64"], ["fp64"], (8, 8, 4)),
    *rows(MMA_SYNC, INT8, ["sint32"], (8, 8, 16), (16, 8, 16), (16, 8, 32)),
)
ADA = (*AMPERE, *rows(MMA_SYNC, FP8, ["fp32", "fp16"], (16, 8, 16), (16, 8, 32)))
HOPPER_WARP = (*ADA, *rows(MMA_SYNC, ["fp64"], ["fp64"], (16, 8, 4), (16, 8, 8), (16, 8, 16)))
WARPGROUP = (
    *rows(WGMMA, ["fp16"], ["fp32", "fp16"], *warpgroup_shapes(16)),
    *rows(WGMMA, ["bf16"], ["fp32"], *warpgroup_shapes(16)),
    *rows(WGMMA, ["tf32"], ["fp32"], *warpgroup_shapes(8)),
    *rows(WGMMA, INT8, ["sint32"], *warpgroup_shapes(32, [8, 16, 24, *range(32, 257, 16)])),
    *rows(WGMMA, FP8, ["fp32", "fp16"], *warpgroup_shapes(32)),
)

OLD_MFMA = "v_mfma_{sums}_{m}x{n}x{k}{a}"
MFMA = "v_mfma_{sums}_{m}x{n}x{k}_{a}"
CDNA2 = (
    *rows(OLD_MFMA, ["fp16"], ["fp32"], *mfma_shapes(16)),
    *rows(OLD_MFMA, ["bf16"], ["fp32"], *mfma_shapes(8)),
    *rows(OLD_MFMA + "_1k", ["bf16"], ["fp32"], *mfma_shapes(16)),
    *rows(OLD_MFMA, ["fp32"], ["fp32"], *mfma_shapes(4)),
    *rows(OLD_MFMA, ["fp64"], ["fp64"], (16, 16, 4)),
    *rows(OLD_MFMA, ["sint8"], ["sint32"], *mfma_shapes(16)),
)
CDNA3_AND_4 = (
    *rows(MFMA, ["fp16"], ["fp32"], *mfma_shapes(16)),
    *rows(MFMA, ["bf16"], ["fp32"], *mfma_shapes(16)),
    *rows(MFMA, ["fp32"], ["fp32"], *mfma_shapes(4)),
    *rows(MFMA, ["fp64"], ["fp64"], (16, 16, 4)),
    *rows(MFMA, ["sint8"], ["sint32"], *mfma_shapes(32)),
)
CDNA3 = (
    *CDNA3_AND_4,
    *rows(MFMA, ["tf32"], ["fp32"], *mfma_shapes(8)),
    *rows(MFMA + "_{b}", FP8_FNUZ, ["fp32"], *mfma_shapes(32)),
)
CDNA4 = (
    *CDNA3_AND_4,
    *rows(MFMA, ["fp16"], ["fp32"], *mfma_shapes(32)),
    *rows(MFMA, ["bf16"], ["fp32"], *mfma_shapes(32)),
    *rows(MFMA, ["sint8"], ["sint32"], *mfma_shapes(64)),
    *rows(MFMA + "_{b}", FP8, ["fp32"], *mfma_shapes(32)),
    *rows("v_mfma_f32_{m}x{n}x{k}_f8f6f4", FP8, ["fp32"], *mfma_shapes(128)),
)

WMMA = "v_wmma_{sums}_{m}x{n}x{k}_{a}"
RDNA3 = (
    *rows(WMMA, ["fp16"], ["fp32", "fp16"], (16, 16, 16)),
    *rows(WMMA, ["bf16"], ["fp32", "bf16"], (16, 16, 16)),
    *rows("v_wmma_i32_{m}x{n}x{k}_iu8", INT8, ["sint32"], (16, 16, 16)),
)
RDNA4 = (*RDNA3, *rows(WMMA + "_{b}", FP8, ["fp32"], (16, 16, 16)))

AMX = (
    Combination("bf16", "bf16", "fp32", (16, 16, 32), "tdpbf16ps", is_limit=True),
    *(
        Combination(a, b, "sint32", (16, 16, 64), f"tdpb{a[0]}{b[0]}d", is_limit=True)
        for a, b in product(INT8, repeat=2)
    ),
)

BY_ARCHITECTURE = {
    "": (),
    "vnni": (),
    "amx": AMX,
    "ampere": AMPERE,
    "ada": ADA,
    "hopper": HOPPER_WARP,
    "blackwell": HOPPER_WARP,
    "cdna2": CDNA2,
    "cdna3": CDNA3,
    "cdna4": CDNA4,
    "rdna2": (),
    "rdna3": RDNA3,
    "rdna4": RDNA4,
}
TYPE_ORDER = ("fp16", "bf16", "tf32", "fp32", "fp64", *INT8, "sint32", *FP8, *FP8_FNUZ)


def order(row: Combination) -> tuple[int, ...]:
    """By types, and then the largest first, which makes that the default shape."""
    m, n, k = row.shape
    return *map(TYPE_ORDER.index, (row.a, row.b, row.sums)), -m * n * k, -k


COMBINATIONS = {
    name: sorted((*BY_ARCHITECTURE[each.architecture], *WARPGROUP * each.has_wgmma), key=order)
    for name, each in TARGETS.items()
}


def find_combination(target: str, wanted: Product) -> Combination | None:
    return next((row for row in COMBINATIONS[target] if row.computes(wanted)), None)
