#!/usr/bin/env python3
"""Compares the C API's binary interface with the committed baseline, through abidiff.

The interface is read from a stub that defines every function of the public headers, so no build of
the library is needed. New functions and constants pass, as do fields at the end of a sized struct.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[1]
BASELINE = ROOT / "tests/abi/libquantkernels.abi"
WITHOUT_PLACES = ["--no-corpus-path", "--no-show-locs", "--no-architecture"]


def stub_source(include: Path) -> str:
    headers = sorted(include.glob("quantkernels/*.h"))
    text = "".join(header.read_text(encoding="utf-8") for header in headers)
    text = re.sub(r"/\*.*?\*/", "", text, flags=re.S)
    functions = re.findall(r"^QK_API [^;]*", text, re.M)
    constants = re.findall(r"\b(QK_\w+)(?= =\s| \(?-?\d)", text)
    # No function's type holds a constant, so each gets a variable whose type does.
    return "\n".join(
        [f"#include <quantkernels/{header.name}>" for header in headers]
        + [f"{function} {{ __builtin_trap(); }}" for function in functions]
        + [f"enum {{ {name}_IS = {name} }} value_of_{name};" for name in constants]
    )


def interface_of(include: Path, scratch: Path) -> str:
    """As abidw's XML."""
    (scratch / "stub.c").write_text(stub_source(include), encoding="utf-8")
    compile_stub = ["gcc", "-std=c11", "-g", "-shared", "-fPIC", "-I", str(include), "stub.c"]
    subprocess.run([*compile_stub, "-o", "stub.so"], cwd=scratch, check=True)
    plain = ["--no-comp-dir-path", "--no-elf-needed", "--no-parameter-names", *WITHOUT_PLACES]
    describe = ["abidw", *plain, "--type-id-style", "hash", "stub.so"]
    return subprocess.check_output(describe, cwd=scratch, text=True)


def without_appended_fields(interface: str, baseline: str) -> str:
    """Cuts each sized struct to its released size.

    abidiff can suppress such growth itself, but then overlooks the same struct's other changes.
    """
    released = {
        struct.attrib["name"]: int(struct.attrib["size-in-bits"])
        for struct in ElementTree.fromstring(baseline).iter("class-decl")
        if struct.find("data-member/var-decl[@name='struct_size']") is not None
    }
    tree = ElementTree.fromstring(interface)
    for struct in tree.iter("class-decl"):
        size = released.get(struct.attrib["name"])
        if size is None or int(struct.attrib["size-in-bits"]) <= size:
            continue
        struct.set("size-in-bits", str(size))
        for field in struct.findall("data-member"):
            if int(field.attrib["layout-offset-in-bits"]) >= size:
                struct.remove(field)
    return ElementTree.tostring(tree, encoding="unicode")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--refresh", action="store_true", help="rewrite the baseline instead")
    parser.add_argument("--include", type=Path, default=ROOT / "include", help="other headers")
    arguments = parser.parse_args()
    if not (arguments.include / "quantkernels/core.h").is_file():
        parser.error(f"{arguments.include} has no quantkernels/core.h; name an include folder")
    if shutil.which("abidiff") is None:
        sys.exit("abidiff is missing; install libabigail's tools (Debian's abigail-tools)")

    with tempfile.TemporaryDirectory() as scratch:
        interface = interface_of(arguments.include.resolve(), Path(scratch))
        if arguments.refresh:
            BASELINE.write_text(interface, encoding="utf-8")
            return
        current = Path(scratch) / "current.abi"
        baseline = BASELINE.read_text(encoding="utf-8")
        current.write_text(without_appended_fields(interface, baseline), encoding="utf-8")
        compare = ["abidiff", "--no-default-suppression", "--no-added-syms", *WITHOUT_PLACES]
        if subprocess.run([*compare, BASELINE, current], check=False).returncode != 0:
            sys.exit(
                "These changes break programs built against the baseline. Undo them, or raise "
                "SOVERSION and run scripts/check_abi.py --refresh."
            )
    print("The interface is compatible with the baseline.")


if __name__ == "__main__":
    main()
