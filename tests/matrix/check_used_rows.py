"""Checks that the AMX rows which qk-profile calls used are the instructions in the objects.

scripts/check_code_objects.py does the like for GPUs. Usage: check_used_rows.py QK_PROFILE OBJECT...
"""

import csv
import re
import subprocess
import sys
from pathlib import Path

from codegen.operations import OPERATIONS


def output(*command):
    return subprocess.check_output(command, text=True)


def main(profiler, *objects):
    table = output(profiler, "matrix", "--target", "amx", "--used", "--csv")
    rows = list(csv.DictReader(table.splitlines()))
    status = 0
    for name in (operation.name for operation in OPERATIONS):
        declared = {row["instruction"] for row in rows if name in row["used_by"].split(";")}
        own = [path for path in objects if Path(path).name.startswith(f"{name}_")]
        compiled = set(re.findall(r"\t(tdp\w+)", output("objdump", "-d", *own) if own else ""))
        print(f"{name}: {len(own)} objects hold {sorted(compiled)}")
        if compiled != declared:
            print(f"but the kernels' matrix_products declare {sorted(declared)}")
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
