"""Checks that the rows which qk-profile calls used are the instructions in the compiled objects.

Usage: check_used_rows.py QK_PROFILE COMPILER TARGET OBJECT...
"""

import csv
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from amd.check_code_objects import Tools, extract
from assembly import architecture, ptx_header, ptx_kernel

from codegen.matrix import COMBINATIONS
from codegen.operations import OPERATIONS

SKIPPED = 77


def output(*command):
    return subprocess.check_output(command, text=True)


def instructions_in(path, compiler, target, folder):
    if target.startswith("sm_"):
        # ptxas pads some groups of wgmma with one that writes no register.
        return set(re.findall(r"\b([A-Z]+MMA\.\S+) R\d", output("cuobjdump", "-sass", path)))
    if target.startswith("gfx"):
        tools = Tools(compiler)
        code = tools.run("llvm-objdump", "-d", extract(tools, target, path, folder))
        return set(re.findall(r"\bv_(?:mfma|wmma)_\w+", code))
    return set(re.findall(r"\t(tdp\w+)", output("objdump", "-d", path)))


def as_disassembled(instructions, compiler, target, folder):
    """NVIDIA's objects hold no PTX, so its rows are compiled to see what they become."""
    if not target.startswith("sm_") or not instructions:
        return instructions
    rows = [row for row in COMBINATIONS[target] if row.instruction in instructions]
    kernels = [ptx_kernel(f"k{index}", row) for index, row in enumerate(rows)]
    source, cubin = folder / "rows.ptx", folder / "rows.cubin"
    source.write_text("\n".join([ptx_header(target), *kernels]))
    output(compiler, "-cubin", f"-arch={architecture(target)}", source, "-o", cubin)
    return instructions_in(cubin, compiler, target, folder)


def main(profiler, compiler, target, *objects):
    if target.startswith("sm_") and not (shutil.which("cuobjdump") and shutil.which("nvdisasm")):
        print("cuobjdump and nvdisasm are not both on PATH")
        return SKIPPED
    table = output(profiler, "matrix", "--target", target, "--used", "--csv")
    rows = list(csv.DictReader(table.splitlines()))
    status = 0
    with tempfile.TemporaryDirectory() as folder:
        setting = (compiler, target, Path(folder))
        for name in (operation.name for operation in OPERATIONS):
            used = {row["instruction"] for row in rows if name in row["used_by"].split(";")}
            declared = as_disassembled(used, *setting)
            own = [path for path in objects if Path(path).name.startswith(f"{name}_")]
            compiled = set().union(*(instructions_in(path, *setting) for path in own))
            print(f"{name}: {len(own)} objects hold {sorted(compiled)}")
            if compiled != declared:
                print(f"but the kernels' matrix_products declare {sorted(declared)}")
                status = 1
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
