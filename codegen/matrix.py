"""The table of each target's matrix instructions; docs/matrix.md says what it was checked against.

The run-time query, the compile-time query and the kernels' legality rules all read it.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import product

from codegen.targets import TARGETS, Target

Shape = tuple[int, int, int]


@dataclass(frozen=True)
class BlockScales:
    """Each row of `a` and each column of `b` has one scale for each `block` of K."""

    type: str
    block: int

    def __str__(self) -> str:
        return f"{self.type} scales per {self.block}"


MX = BlockScales("e8m0", 32)
NVFP4 = BlockScales("e4m3", 16)


@dataclass(frozen=True)
class Product:
    """An M x K matrix of `a` times a K x N matrix of `b`, added to `sums`.

    Types are named as in `matrix_type`.
    """

    a: str
    b: str
    sums: str
    shape: Shape
    scales: BlockScales | None = field(default=None, kw_only=True)

    def __str__(self) -> str:
        scaled = f" with {self.scales}" if self.scales else ""
        return f"{'x'.join(map(str, self.shape))} {self.a} x {self.b} -> {self.sums}{scaled}"


@dataclass(frozen=True)
class Combination(Product):
    instruction: str
    """As the vendor's assembler spells it."""
    is_limit: bool = False
    """Any size up to `shape`'s will do."""

    def computes(self, wanted: Product) -> bool:
        if (wanted.a, wanted.b, wanted.sums) != (self.a, self.b, self.sums):
            return False
        if wanted.scales != self.scales:
            return False
        if self.is_limit:
            return all(0 < n <= most for n, most in zip(wanted.shape, self.shape, strict=True))
        return wanted.shape == self.shape


def multiplies(
    a: str, b: str, m: int, n: int, k: int, scales: BlockScales | None = None
) -> Product:
    """For kernels to declare what they use. The sums are int32, fp64 or else fp32."""
    a, b = (f"s{name}" if name.startswith("int") else name for name in (a, b))
    sums = "sint32" if a in INT8 + INT4 else "fp64" if a == "fp64" else "fp32"
    return Product(a, b, sums, (m, n, k), scales=scales)


INT8 = ("sint8", "uint8")
INT4 = ("sint4", "uint4")
FP8 = ("e4m3", "e5m2")
FP8_AND_FP4 = (*FP8, "e2m1")
FP8_FNUZ = ("e4m3fnuz", "e5m2fnuz")

PTX_TYPES = {
    **{name: name for name in ("bf16", "tf32", *FP8_AND_FP4)},
    **{"sint4": "s4", "uint4": "u4"},
    **{"fp16": "f16", "fp32": "f32", "fp64": "f64", "sint8": "s8", "uint8": "u8", "sint32": "s32"},
}
AMD_TYPES = {
    **{"fp16": "f16", "bf16": "bf16", "tf32": "xf32", "fp32": "f32", "fp64": "f64"},
    **{"sint8": "i8", "uint8": "u8", "sint4": "i4", "uint4": "u4", "sint32": "i32", "e2m1": "fp4"},
    **{"e4m3": "fp8", "e5m2": "bf8", "e4m3fnuz": "fp8", "e5m2fnuz": "bf8"},
}
MMA_SYNC = "mma.sync.aligned.m{m}n{n}k{k}.row.col.{sums}.{a}.{b}.{sums}"
MMA_KIND = "mma.sync.aligned.m{m}n{n}k{k}.row.col.kind::%s.{sums}.{a}.{b}.{sums}"
WGMMA = "wgmma.mma_async.sync.aligned.m{m}n{n}k{k}.{sums}.{a}.{b}"


def rows(
    spelling: str, inputs: Iterable[str], sums: Iterable[str], *shapes: Shape
) -> Iterator[Combination]:
    """One row for each pair of `inputs`, type of sums and shape."""
    names = AMD_TYPES if spelling.startswith("v_") else PTX_TYPES
    for (a, b), total, (m, n, k) in product(product(inputs, repeat=2), sums, shapes):
        instruction = spelling.format(m=m, n=n, k=k, a=names[a], b=names[b], sums=names[total])
        yield Combination(a, b, total, (m, n, k), instruction)


def scaled(scales: BlockScales, unscaled: Iterable[Combination]) -> Iterator[Combination]:
    return (replace(row, scales=scales) for row in unscaled)


def scaled_mma(
    kind: str, inputs: Iterable[str], k: int, scales: BlockScales
) -> Iterator[Combination]:
    qualifiers = f"{kind}.block_scale.scale_vec::{k // scales.block}X"
    spelling = f"{MMA_KIND % qualifiers}.u{scales.type}"
    return scaled(scales, rows(spelling, inputs, ["fp32"], (16, 8, k)))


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
    *rows(MMA_SYNC, INT4, ["sint32"], (8, 8, 32), (16, 8, 32), (16, 8, 64)),
)
ADA = (*AMPERE, *rows(MMA_SYNC, FP8, ["fp32", "fp16"], (16, 8, 16), (16, 8, 32)))
HOPPER_WARP = (*ADA, *rows(MMA_SYNC, ["fp64"], ["fp64"], (16, 8, 4), (16, 8, 8), (16, 8, 16)))
# Those with a `kind` need sm_120a. Where two spellings compute the same, the plainer one is listed.
SCALED_WARP = (
    *(
        row
        for row in rows(MMA_KIND % "f8f6f4", FP8_AND_FP4, ["fp32", "fp16"], (16, 8, 32))
        if "e2m1" in (row.a, row.b)
    ),
    *scaled_mma("mxf8f6f4", FP8_AND_FP4, 32, MX),
    *scaled_mma("mxf4", ["e2m1"], 64, MX),
    *scaled_mma("mxf4nvf4", ["e2m1"], 64, NVFP4),
)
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
    *rows("v_mfma_f32_{m}x{n}x{k}_f8f6f4", FP8_AND_FP4, ["fp32"], *mfma_shapes(128)),
    *scaled(
        MX, rows("v_mfma_scale_f32_{m}x{n}x{k}_f8f6f4", FP8_AND_FP4, ["fp32"], *mfma_shapes(128))
    ),
)

WMMA = "v_wmma_{sums}_{m}x{n}x{k}_{a}"
WMMA_INT4 = "v_wmma_i32_{m}x{n}x{k}_iu4"
RDNA3 = (
    *rows(WMMA, ["fp16"], ["fp32", "fp16"], (16, 16, 16)),
    *rows(WMMA, ["bf16"], ["fp32", "bf16"], (16, 16, 16)),
    *rows("v_wmma_i32_{m}x{n}x{k}_iu8", INT8, ["sint32"], (16, 16, 16)),
    *rows(WMMA_INT4, INT4, ["sint32"], (16, 16, 16)),
)
RDNA4 = (
    *RDNA3,
    *rows(WMMA + "_{b}", FP8, ["fp32"], (16, 16, 16)),
    *rows(WMMA_INT4, INT4, ["sint32"], (16, 16, 32)),
)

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
    "avx512bf16": (),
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
TYPE_ORDER = (
    "fp16",
    "bf16",
    "tf32",
    "fp32",
    "fp64",
    *INT8,
    "sint32",
    *FP8,
    *FP8_FNUZ,
    *INT4,
    "e2m1",
)


def order(row: Combination) -> tuple[int, ...]:
    """By types, then unscaled before scaled, then the largest first, which is the default shape."""
    m, n, k = row.shape
    block = row.scales.block if row.scales else 0
    return *map(TYPE_ORDER.index, (row.a, row.b, row.sums)), block, -m * n * k, -k


def rows_of(target: Target) -> list[Combination]:
    extras = *WARPGROUP * target.has_wgmma, *SCALED_WARP * target.has_scaled_mma
    return sorted((*BY_ARCHITECTURE[target.architecture], *extras), key=order)


COMBINATIONS = {name: rows_of(target) for name, target in TARGETS.items()}


def find_combination(target: str, wanted: Product) -> Combination | None:
    return next((row for row in COMBINATIONS[target] if row.computes(wanted)), None)
