"""A row of the matrix table as assembly."""

import re

from codegen.targets import TARGETS

BITS = {"fp64": 64, "fp32": 32, "tf32": 32, "sint32": 32, "fp16": 16, "bf16": 16}
BITS |= {"sint4": 4, "uint4": 4, "e2m1": 4}
REGISTERS = ".reg .b32 %r<128>; .reg .f32 %f<128>; .reg .f64 %d<8>; .reg .b64 %l;"
PTX_TYPES = {"r": "b32", "f": "f32", "d": "f64"}


def words(row, threads):
    """The 32-bit registers that a thread holds of the sums, of A and of B."""
    m, n, k = row.shape
    tiles = ((row.sums, m * n), (row.a, m * k), (row.b, k * n))
    least = 8 if re.search("kind::(mx)?f8f6f4", row.instruction) else 4  # A byte for each e2m1
    return [count * max(BITS.get(name, 8), least) // (32 * threads) for name, count in tiles]


def architecture(target):
    """With the suffix that all the target's rows need, whether or not the library's kernels do."""
    return target + ("a" if TARGETS[target].has_scaled_mma else TARGETS[target].nvcc_suffix)


def ptx_header(name):
    version = "8.8" if name.startswith("sm_121") else "8.7"
    return f".version {version} .target {name} .address_size 64"


def ptx_operands(row):
    """The registers of the sums and, unless they are in shared memory, of A and B."""
    is_wgmma = row.instruction.startswith("wgmma")
    counts = words(row, 128)[:1] if is_wgmma else words(row, 32)
    kinds = [{"fp64": "d", "fp32": "f"}.get(name, "r") for name in (row.sums, row.a, row.b)]
    return [
        [f"%{kind}{index}" for index in range(count // 2 if kind == "d" else count)]
        for kind, count in zip(kinds, counts, strict=False)
    ]


def ptx_line(row):
    sums, *inputs = ("{" + ",".join(registers) + "}" for registers in ptx_operands(row))
    if inputs:
        scales = ",%r0,{0,0}" * 2 if row.scales else ""
        return f"{row.instruction} {sums},{inputs[0]},{inputs[1]},{sums}{scales};"
    options = "" if row.sums == "sint32" else ",1,1" + ",0,0" * (BITS.get(row.a) == 16)
    return f"{row.instruction} {sums},%l,%l,1{options};"
