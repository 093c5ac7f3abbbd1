#!/usr/bin/env python3
"""Runs clang-tidy on the C and C++ sources of configured build folders.

A source that several builds compile is checked once for each GPU runtime that it names. Kernel
headers are checked through the first generated file that holds each, for each GPU vendor.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SHARED_FLAG = re.compile(r"-(I|D|std=|isystem=)")
# Its kernels are those of avx2.
SKIPPED_TARGET = "_avx512"


@dataclass(frozen=True)
class Job:
    source: Path
    directory: Path
    flags: tuple[str, ...]

    @property
    def identity(self) -> tuple[str, ...]:
        runtime = [flag for flag in self.flags if flag in ("-DQK_CUDA", "-DQK_HIP")]
        if self.source.parent.match("generated/instances"):
            return (re.sub(r"_(\d+|all|cover)_[a-z0-9]+$", "", self.source.stem), *runtime)
        names_runtime = re.search(r"QK_(CUDA|HIP|GPU)\b", self.source.read_text(encoding="utf-8"))
        return (str(self.source), *(runtime if names_runtime else []))

    @property
    def is_wanted(self) -> bool:
        if self.source.parent.match("generated/instances"):
            is_simulated = "-femulated-tls" in self.flags
            return not is_simulated and not self.source.stem.endswith(SKIPPED_TARGET)
        # nanobind's own sources are compiled into the extension from the build's environment.
        return {"generated", "site-packages"}.isdisjoint(self.source.parts)


def clang_flags_for_nvcc(command: Sequence[str]) -> list[str]:
    """The device side, which sees the code behind __CUDA_ARCH__."""
    text = " ".join(command)
    architecture = re.search(r"code=\[?(sm_\w+)", text)
    flags = ["-x", "cuda", "--cuda-device-only", "-Wno-unknown-cuda-version"]
    flags.append(f"--cuda-path={Path(command[0]).resolve().parents[1]}")
    flags += ["-include", str(ROOT / "scripts" / "tidy_cuda.hpp")]
    if architecture:
        flags.append(f"--cuda-gpu-arch={architecture[1]}")
    for previous, flag in pairwise(command):
        if previous == "-isystem":
            flags.append(f"-isystem{flag}")
        elif SHARED_FLAG.match(flag):
            flags.append(flag.replace("-isystem=", "-isystem"))
    return flags


def clang_flags(command: Sequence[str]) -> list[str]:
    if Path(command[0]).name == "nvcc":
        return clang_flags_for_nvcc(command)
    flags = list(command[1:])
    for option in ("-o", "-c"):
        at = flags.index(option)
        del flags[at : at + 2]
    return [*flags, "--offload-device-only"] if "hip" in flags else flags


def sources_in(file: Path) -> list[Path]:
    """Some checks look at the main file alone, so those that CMake has joined are taken apart."""
    if file.parent.name != "Unity":
        return [file]
    return list(map(Path, re.findall(r'#include "(.+)"', file.read_text(encoding="utf-8"))))


def jobs_of(build: Path) -> Iterator[Job]:
    for entry in json.loads((build / "compile_commands.json").read_text(encoding="utf-8")):
        flags = clang_flags(shlex.split(entry["command"]))
        for source in sources_in(Path(entry["file"])):
            yield Job(source, Path(entry["directory"]), tuple(flags))


def passes(job: Job) -> bool:
    start = time.monotonic()
    command = ["clang-tidy-22", "--quiet", f"--config-file={ROOT / '.clang-tidy'}", str(job.source)]
    result = subprocess.run(
        [*command, "--", *job.flags, "-w"],
        cwd=job.directory,
        capture_output=True,
        text=True,
        check=False,
    )
    findings = result.stdout + result.stderr if result.returncode else ""
    name = os.path.relpath(job.source, ROOT)
    print(f"{time.monotonic() - start:5.1f} s  {name}\n{findings}", end="", flush=True)
    return result.returncode == 0


def unchecked_sources(jobs: Sequence[Job]) -> list[str]:
    tracked = subprocess.check_output(["git", "ls-files", "*.c", "*.cpp", "*.cu"], cwd=ROOT)
    checked = {job.source.resolve() for job in jobs}
    return [name for name in tracked.decode().splitlines() if ROOT / name not in checked]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("builds", nargs="+", type=Path, help="folders with compile_commands.json")
    scope = parser.add_mutually_exclusive_group()
    scope.add_argument("--only", default="", help="check the sources whose path holds this text")
    scope.add_argument("--all", action="store_true", help="fail if the builds miss a source")
    arguments = parser.parse_args()

    distinct: dict[tuple[str, ...], Job] = {}
    for build in arguments.builds:
        if not (build / "compile_commands.json").is_file():
            parser.error(f"{build} has no compile_commands.json; configure it first")
        for job in jobs_of(build):
            if job.is_wanted and arguments.only in str(job.source):
                distinct.setdefault(job.identity, job)
    jobs = list(distinct.values())
    if not jobs:
        parser.error(f"no source's path holds {arguments.only!r}")
    if arguments.all and (unchecked := unchecked_sources(jobs)):
        sys.exit(f"None of these builds compiles {', '.join(unchecked)}")

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failures = list(pool.map(passes, jobs)).count(False)
    if failures:
        sys.exit(f"clang-tidy has findings in {failures} of {len(jobs)} sources")


if __name__ == "__main__":
    main()
