"""The build under test, which QK_BUILD_DIR names, and running its tools."""

import json
import os
import re
import struct
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("QK_BUILD_DIR", ROOT / "build")).resolve()
SAMPLE = ROOT / "client_example/data/smollm2_layer15.safetensors"


def attempt(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, errors="replace", **options)


def run(*command, **options):
    result = attempt(*command, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def cached(variable):
    found = re.search(rf"^{variable}:\w+=(.*)$", (BUILD / "CMakeCache.txt").read_text(), re.M)
    return found[1] if found else ""


def cmake(*arguments):
    return cached("CMAKE_COMMAND"), *arguments


def configure(source, build, *options):
    """The command that configures a project with the compilers of the build under test."""
    compilers = [f"-D{name}={cached(name)}" for name in ("CMAKE_C_COMPILER", "CMAKE_CXX_COMPILER")]
    return cmake("-S", source, "-B", build, "-G", cached("CMAKE_GENERATOR"), *compilers, *options)


def macros_of(header, *flags):
    """The QK_ and CK_ macros that a program sees, without their quotes."""
    printed = run(cached("CMAKE_C_COMPILER"), "-E", "-dM", *flags, header)
    return dict(re.findall(r'#define ([QC]K_\w+) "?([^"\n]*)', printed))


def safetensors(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def encode(dtype, values):
    if dtype == "BF16":
        return b"".join(struct.pack("<f", value)[2:] for value in values)
    code = {"F16": "e", "F32": "f", "F64": "d"}[dtype]
    return struct.pack(f"<{len(values)}{code}", *values)


def lay_out(tensors, dtype="F32", **metadata):
    """The header and the data for a mapping of names to (shape, values)."""
    header, data = {"__metadata__": metadata}, b""
    for name, (shape, values) in tensors.items():
        begin, data = len(data), data + encode(dtype, values)
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [begin, len(data)]}
    return header, data
