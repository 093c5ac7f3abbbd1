"""Prints what was built, the devices found and the CMake package's folder."""

import argparse

from quantkernels import build_info, cmake_dir, devices
from quantkernels._configured import WHY_CPU_ALONE


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m quantkernels", description=__doc__)
    parser.add_argument("--cmake-dir", action="store_true", help="print that folder alone")
    if parser.parse_args().cmake_dir:
        print(cmake_dir())
        return

    build = build_info()
    rows = {
        "quantkernels": build.version,
        "DTYPES": " ".join(build.dtypes),
        "GPU_TARGETS": " ".join(build.gpu_targets) or "none",
    }
    if WHY_CPU_ALONE:
        rows["CPU alone"] = f"because {WHY_CPU_ALONE}"
    if build.instance_filter:
        rows["INSTANCE_FILTER"] = " ".join(build.instance_filter)
    for found in devices():
        advice = "" if found.is_built else f"; reinstall with {found.target} in GPU_TARGETS"
        rows[found.device] = f"{found.name} ({found.target}){advice}"
    rows["CMake package"] = str(cmake_dir()) if cmake_dir().is_dir() else "not installed"
    for label, value in rows.items():
        print(f"{label:16} {value}")


if __name__ == "__main__":
    main()
