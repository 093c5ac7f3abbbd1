"""What the tuned AMD main loops may cost, since no GPU has timed them. See docs/amd.md."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from scripts.amd_loops import Loop


@dataclass(frozen=True)
class Budget:
    kernel: str
    """A pattern for its demangled name."""
    most: Mapping[str, float]
    """Of some of `Loop.counts`."""
    units: float = 1
    """The work in one turn, which the counts are divided by."""

    def matches(self, name: str) -> bool:
        return bool(re.search(self.kernel, name))

    def counts(self, loop: Loop) -> dict[str, float]:
        return {name: count / self.units for name, count in loop.counts().items()}

    def faults(self, loop: Loop) -> Iterator[str]:
        if not loop.instructions:
            yield "has no main loop"
        counts = self.counts(loop)
        for name, most in self.most.items():
            if counts[name] > most:
                yield f"has {counts[name]:g} {name} in its main loop, and may have {most:g}"


def attention(element: str, keys: int, most: Mapping[str, float]) -> Budget:
    """At head size 128, for each 2,048 scores of a wave. It has 32 queries."""
    mmas = rf"(Mfma<{element}.*?, 16>, ){{2}}"
    return Budget(
        rf"attention_kernel<TileShape<\w+, {mmas}128, 128, 256, {keys}, 8,",
        {"stalls": 2, "MFMAs in the softmax": 8, **most},
        units=32 * keys / 2048,
    )


def fp8_gemm(accumulation: int, rows: int, most: Mapping[str, float]) -> Budget:
    """Of e4m3 in the target's own form, for each k-block."""
    operands = r"(Float8<\(DType\)\d+, 3, [^>]*>, )\1Mfma<\1"
    tile = rf"\(Accumulation\){accumulation}, {rows}, 128, 128,"
    return Budget(rf"gemm_kernel<TileShape<\w+, {operands}.*?{tile}", most)


BUDGETS = {
    "attention_bf16_d128_256x32_portable_gfx942": attention("Bf16", 32, {"VALU": 300}),
    "attention_e4m3fnuz_d128_256x64_portable_gfx942": attention("Float8", 64, {"VALU": 200}),
    "attention_bf16_d128_256x64_portable_gfx950": attention("Bf16", 64, {"VALU": 200}),
    "attention_e4m3_d128_256x128_portable_gfx950": attention(
        "Float8", 128, {"VALU": 200, "KiB of LDS reads": 18}
    ),
    "gemm_e4m3fnuz_e4m3fnuz_blockscale_128x128x128_portable_gfx942": fp8_gemm(
        1, 128, {"stalls": 2, "KiB of LDS reads": 16}
    ),
    "gemm_e4m3_e4m3_pertensor_256x128x128_portable_gfx950": fp8_gemm(0, 256, {"copies": 0}),
    "gemm_e4m3_e4m3_blockscale_256x128x128_portable_gfx950": fp8_gemm(1, 256, {"copies": 0}),
}
