"""Reads the kernels out of compiled HIP and CUDA files, with the vendors' own tools."""

import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from codegen.targets import Target

MATRIX_OPCODE = re.compile(r"v_mfma_|v_wmma_|[HIQD]G?MMA\.")


@dataclass(frozen=True)
class Kernel:
    symbol: str
    name: str
    opcodes: frozenset[str]
    scratch_bytes: int
    shared_bytes: int
    wave_size: int
    is_serialized: bool = False
    """Each wgmma ends its own batch, as when the assembler is short of registers."""
    disassembly: str = ""
    """On AMD."""

    @property
    def matrix_opcodes(self) -> set[str]:
        return set(filter(MATRIX_OPCODE.match, self.opcodes))


def output(*command: str | Path, given: str = "") -> str:
    return subprocess.check_output(command, input=given, text=True)


def readable(demangler: str, symbols: list[str]) -> list[str]:
    return re.sub(r"\w+::", "", output(demangler, given="\n".join(symbols))).splitlines()


def sections(heading: str, text: str) -> dict[str, str]:
    """The text after each heading, by the heading's one group."""
    parts = re.split(heading, text)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def number(label: str, text: str) -> int:
    return int(re.findall(rf"{label}: *(\d+)", text)[0])


def used_scratch_bytes(note: str, body: str) -> int:
    """LLVM can leave the slot of a scalar spill that it then removed, which nothing addresses."""
    may_address = re.search(r"\b(scratch_|buffer_load|buffer_store|src_private_base)", body)
    return number("private_segment_fixed_size", note) if may_address else 0


class AmdReader:
    """Uses the LLVM programs that came with the build's compiler."""

    def __init__(self, build: Path) -> None:
        cache = (build / "CMakeCache.txt").read_text(encoding="utf-8")
        compiler = re.findall(r"(?m)^CMAKE_HIP_COMPILER:\w+=(.*)", cache)[0]
        self.objcopy, self.bundler, self.readelf, self.objdump, self.demangler = (
            output(compiler, f"-print-prog-name={name}").strip()
            for name in (
                *("llvm-objcopy", "clang-offload-bundler"),
                *("llvm-readelf", "llvm-objdump", "llvm-cxxfilt"),
            )
        )

    def opcode(self, instruction: str, _target: Target) -> str:
        return instruction

    def kernels(self, host_object: Path, target: Target) -> list[Kernel]:
        with tempfile.TemporaryDirectory() as folder:
            bundle, code, copy = (Path(folder, name) for name in ("bundle", "code", "copy"))
            output(self.objcopy, f"--dump-section=.hip_fatbin={bundle}", host_object, copy)
            output(
                self.bundler,
                *("--unbundle", "--type=o", f"--targets=hipv4-amdgcn-amd-amdhsa--{target.name}"),
                *(f"--input={bundle}", f"--output={code}"),
            )
            notes = re.split(r"(?m)^  - \.", output(self.readelf, "--notes", code))
            bodies = sections(r"(?m)^[0-9a-f]+ <(\S+)>:$", output(self.objdump, "-d", code))
        note_of = {
            found[1]: note for note in notes if (found := re.search(r"\.symbol: +(\S+)\.kd", note))
        }
        names = readable(self.demangler, list(note_of))
        return [
            Kernel(
                symbol=symbol,
                name=name,
                opcodes=frozenset(re.findall(r"\bv_\w+", bodies[symbol])),
                scratch_bytes=used_scratch_bytes(note, bodies[symbol]),
                shared_bytes=number("group_segment_fixed_size", note),
                wave_size=number("wavefront_size", note),
                disassembly=bodies[symbol],
            )
            for (symbol, note), name in zip(note_of.items(), names, strict=True)
        ]


class NvidiaReader:
    def __init__(self) -> None:
        if not (shutil.which("cuobjdump") and shutil.which("nvdisasm")):
            sys.exit("This needs the CUDA toolkit's cuobjdump and nvdisasm on the PATH")

    def opcode(self, instruction: str, target: Target) -> str:
        """What a PTX instruction assembles to: the unit, the shape and the types."""
        m, n, k, a, b = re.findall(
            r"\.m(\d+)n(\d+)k(\d+)(?:\.row\.col)?\.\w+\.(\w+)\.(\w+)", instruction
        )[0]
        is_fp8, is_warpgroup = a in ("e4m3", "e5m2"), instruction.startswith("wgmma")
        if a == "f64":
            return f"DMMA.{m}{n}{k}"
        if is_fp8 and target.emulates_fp8_mma and not is_warpgroup:
            return "HMMA.16816.F32"
        unit = "Q" if is_fp8 else "I" if a == "s8" else "H"
        types = {"f16": "F32", "s8": "S8.S8"}.get(a, f"F32.{a}.{b}" if is_fp8 else f"F32.{a}")
        return f"{unit}{'G' * is_warpgroup}MMA.{m}{n}{k}.{types.upper()}"

    def kernels(self, host_object: Path, _target: Target) -> list[Kernel]:
        usage = sections(r"Function (\S+):", output("cuobjdump", "-res-usage", host_object))
        bodies = sections(r"Function : (\S+)", output("cuobjdump", "-sass", host_object))
        return [
            Kernel(
                symbol=symbol,
                name=name,
                # Some shapes are written 8x8x4, and others 16816.
                opcodes=frozenset(
                    opcode.replace("x", "") for opcode in re.findall(r"\b\w+MMA\.[\w.]+", body)
                ),
                scratch_bytes=number("STACK", usage[symbol]),
                shared_bytes=number("SHARED", usage[symbol]),
                wave_size=32,
                is_serialized=0 < body.count("GMMA.") == len(re.findall(r"GMMA\..*gsb0", body)),
            )
            for (symbol, body), name in zip(
                bodies.items(), readable("c++filt", list(bodies)), strict=True
            )
        ]
