"""Checks the kernels in compiled HIP objects: their matrix instructions and their scratch memory.

Usage: check_code_objects.py COMPILER TARGET OBJECT...
"""

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

MATRIX = r"v_mfma_\w+|v_wmma_\w+|v_dot\d\w+"
# By the instruction type in a kernel's name, what each of its matrix instructions must be.
# Dot products of bf16, fp32 and fp64 are plain multiply-adds.
INTENDED = {
    "Mfma<Fp16, 16>": r"v_mfma_f32_16x16x16_?f16",
    "Mfma<Bf16, 16>": r"v_mfma_f32_16x16x16_?bf16(_1k)?",
    "Mfma<signed char, 16>": r"v_mfma_i32_16x16x16i8",
    "Mfma<signed char, 32>": r"v_mfma_i32_16x16x32_i8",
    "Mfma<Tf32Word, 8>": r"v_mfma_f32_16x16x8_xf32",
    "Mfma<float, 4>": r"v_mfma_f32_16x16x4_?f32",
    "Mfma<double, 4>": r"v_mfma_f64_16x16x4_?f64",
    "Wmma<Fp16,": r"v_wmma_f32_16x16x16_f16",
    "Wmma<Bf16,": r"v_wmma_f32_16x16x16_bf16",
    "Wmma<signed char,": r"v_wmma_i32_16x16x16_iu8",
    "DotProducts<Fp16,": r"v_dot2(c|acc)?_f32_f16(_e32)?",
    "DotProducts<signed char,": r"v_dot4c?_i32_iu?8(_e32)?",
}


class Tools:
    """The LLVM programs that came with the compiler."""

    def __init__(self, compiler: str) -> None:
        self.compiler = compiler

    def run(self, program: str, *arguments: str | Path) -> str:
        path = subprocess.check_output([self.compiler, f"-print-prog-name={program}"], text=True)
        return subprocess.check_output([path.strip(), *arguments], text=True)


def extract(tools: Tools, target: str, host_object: str, folder: Path) -> Path:
    bundle, code = folder / "bundle", folder / "code"
    tools.run("llvm-objcopy", f"--dump-section=.hip_fatbin={bundle}", host_object, folder / "copy")
    tools.run(
        "clang-offload-bundler",
        *("--unbundle", "--type=o", f"--targets=hipv4-amdgcn-amd-amdhsa--{target}"),
        *(f"--input={bundle}", f"--output={code}"),
    )
    return code


def kernels(tools: Tools, code: Path) -> Iterator[tuple[str, int, str]]:
    """Each kernel's readable name, bytes of scratch memory and disassembly."""
    notes = tools.run("llvm-readelf", "--notes", code)
    found = re.findall(r"\.name: +(\S+)\n +\.private_segment_fixed_size: +(\d+)", notes)
    parts = re.split(r"(?m)^[0-9a-f]+ <(\S+)>:$", tools.run("llvm-objdump", "-d", code))
    bodies = dict(zip(parts[1::2], parts[2::2], strict=True))
    names = tools.run("llvm-cxxfilt", *(symbol for symbol, _ in found)) if found else ""
    for (symbol, scratch), name in zip(found, names.splitlines(), strict=True):
        yield re.sub(r"\w+::", "", name), int(scratch), bodies[symbol]


def faults(name: str, scratch: int, body: str) -> Iterator[str]:
    if scratch and "DotProducts<" not in name:
        yield f"uses {scratch} bytes of scratch memory"
    used = set(re.findall(MATRIX, body))
    intended = [pattern for marker, pattern in INTENDED.items() if marker in name]
    if intended and not (used and all(re.fullmatch(intended[0], each) for each in used)):
        yield f"should use {intended[0]}, but uses {sorted(used)}"
    if not intended and any(not each.startswith("v_dot") for each in used):
        yield f"uses {sorted(used)}, which INTENDED does not list for it"


def main(compiler: str, target: str, *host_objects: str) -> int:
    tools = Tools(compiler)
    complaints = []
    for host_object in host_objects:
        with tempfile.TemporaryDirectory() as folder:
            found = list(kernels(tools, extract(tools, target, host_object, Path(folder))))
        print(f"{Path(host_object).name}: {len(found)} kernels")
        if not found:
            complaints.append(f"{host_object} holds no kernel")
        complaints += [f"{kernel[0]} {fault}" for kernel in found for fault in faults(*kernel)]
    print(*complaints, sep="\n")
    return 1 if complaints else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
