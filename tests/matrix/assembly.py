"""A row of the matrix table as assembly."""

from codegen.targets import TARGETS

BITS = {"fp64": 64, "fp32": 32, "tf32": 32, "sint32": 32, "fp16": 16, "bf16": 16}
REGISTERS = ".reg .b32 %r<128>; .reg .f32 %f<128>; .reg .f64 %d<8>; .reg .b64 %l;"
PTX_TYPES = {"r": "b32", "f": "f32", "d": "f64"}


def words(row, threads):
    """The 32-bit registers that a thread holds of the sums, of A and of B."""
    m, n, k = row.shape
    tiles = ((row.sums, m * n), (row.a, m * k), (row.b, k * n))
    return [count * BITS.get(name, 8) // (32 * threads) for name, count in tiles]


def architecture(target):
    return target + TARGETS[target].nvcc_suffix


def ptx_header(target):
    return f".version 8.7 .target {architecture(target)} .address_size 64"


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
        return f"{row.instruction} {sums},{inputs[0]},{inputs[1]},{sums};"
    options = "" if row.sums == "sint32" else ",1,1" + ",0,0" * (BITS.get(row.a) == 16)
    return f"{row.instruction} {sums},%l,%l,1{options};"
