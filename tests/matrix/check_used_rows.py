"""Checks that the AMX rows which qk-profile calls used are the instructions in the objects.

scripts/check_code_objects.py does the like for GPUs.
Usage: check_used_rows.py QK_PROFILE MANIFEST OBJECT...
"""

import csv
import json
import re
import subprocess
import sys
from pathlib import Path


def output(*command):
    return subprocess.check_output(command, text=True)


def main(profiler, manifest, *objects):
    table = output(profiler, "matrix", "--target", "amx", "--used", "--csv")
    rows = list(csv.DictReader(table.splitlines()))
    compiled = set(re.findall(r"\t(tdp\w+)", output("objdump", "-d", *objects)))
    assert compiled == {row["instruction"] for row in rows}, (compiled, rows)
    instances = json.loads(Path(manifest).read_text())["instances"]
    operations = {entry["operation"] for entry in instances if entry["target"] == "amx"}
    assert operations == {name for row in rows for name in row["used_by"].split(";")}, rows


if __name__ == "__main__":
    main(*sys.argv[1:])
