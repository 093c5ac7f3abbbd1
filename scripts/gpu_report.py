#!/usr/bin/env python3
"""Runs a build's conformance tests and benchmarks on the GPU, and writes a report to send in.

The report names the GPU, the compilers and the build's options, and no user or machine.
"""

import argparse
import csv
import platform
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
GPU_TESTS = "*/gpu*:*_gfx*:*_sm*"
SECONDS_PER_PROGRAM = 3600
LINES_PER_FAILURE = 200

# For each operation: its usual size, a small one, and what varies. FP8 is the GPU's own format.
BENCHMARKS = {
    "gemm": (
        "--m 4096 --n 4096 --k 7168",
        "--m 64 --n 64 --k 256",
        (
            "--type bf16",
            "--type FP8 --scale pertensor",
            "--type FP8 --scale blockscale",
            "--type int8 --scale rowwise",
            "--type FP8 --scale blockscale --m 16",
        ),
    ),
    "attention": (
        "--batch 4 --queries 4096 --heads 32 --kv-heads 8",
        "--queries 64 --heads 2",
        (
            "--type bf16",
            "--type bf16 --causal",
            "--type FP8 --scale blockscale",
            "--type bf16 --queries 1 --keys KEYS",
        ),
    ),
    "quantize": ("--shape 32768x8192", "--shape 64x256", ("--out-type FP8 --block 1x128",)),
    "quant_max": ("--shape 32768x8192", "--shape 64x256", ("--out-type FP8",)),
    "norm": ("--shape 32768x8192", "--shape 64x256", ("",)),
}


@dataclass(frozen=True)
class Run:
    status: int
    text: str


def run(*command: str | Path) -> Run:
    """A fault on a GPU ends its process or hangs it, and the report must outlive both."""
    try:
        done = subprocess.run(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=SECONDS_PER_PROGRAM
        )
    except subprocess.TimeoutExpired as expired:
        text = (expired.stdout or b"").decode(errors="replace")
        return Run(-1, f"{text}\nStopped after {SECONDS_PER_PROGRAM} s")
    except OSError as error:
        return Run(-1, str(error))
    return Run(done.returncode, done.stdout.decode(errors="replace"))


def table(heading: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (heading, ["---"] * len(heading), *rows))


class Report:
    def __init__(self, build: Path) -> None:
        self.build = build
        self.tests = build / "bin/qk-tests"
        self.profiler = build / "bin/qk-profile"
        self.matrix = run(self.profiler, "matrix", "--device", "gpu")
        self.failures: list[str] = []

    def fail(self, what: str, result: Run) -> None:
        lines = [line for line in result.text.splitlines() if not line.startswith("[       OK ]")]
        tail = "\n".join(lines[-LINES_PER_FAILURE:])
        self.failures.append(f"### {what}, exit status {result.status}\n\n```\n{tail}\n```")

    def obstacle(self) -> str | None:
        """Without this check, every test would skip and nothing would fail."""
        if self.matrix.status != 0:
            return self.matrix.text.strip()
        listing = run(self.profiler, "gemm", "--list", "--device", "gpu")
        return listing.text.strip() if "GPU_TARGETS" in listing.text else None

    def machine(self) -> str:
        cache = (self.build / "CMakeCache.txt").read_text(encoding="utf-8")
        options = dict(re.findall(r"(?m)^(\w+):\w+=(.*)", cache))
        commit = run("git", "-C", ROOT, "describe", "--always", "--dirty")
        rows = [
            ["GPU", re.findall(r"(?m)^(.*\(\w+\)): ", self.matrix.text)[0]],
            ["Kernel", platform.release()],
            ["quantkernels", run(self.profiler, "--version").text.strip()],
            ["Commit", commit.text.strip() if commit.status == 0 else "unknown"],
        ]
        for name in ("CMAKE_CXX_COMPILER", "CMAKE_HIP_COMPILER"):
            if name in options:
                rows.append([name, run(options[name], "--version").text.splitlines()[0]])
        for name in ("GPU_TARGETS", "DTYPES", "DL_KERNELS", "INSTANCE_FILTER", "GPU_SIMULATOR"):
            rows.append([name, f"`{options[name]}`" if options[name] else ""])
        if "QK_HIP_LIBRARY" in options:
            rows.append(["HIP runtime", Path(options["QK_HIP_LIBRARY"]).resolve().name])
        return table(["Item", "Value"], rows)

    def suites(self, pattern: str) -> list[str]:
        listed = run(self.tests, "--gtest_list_tests", f"--gtest_filter={pattern}")
        suites = re.findall(r"(?m)^([\w/]+)\.(?:  #.*)?$", listed.text)
        if listed.status != 0 or not suites:
            self.fail(f"No test matches {pattern}", listed)
        return suites

    def conformance(self, pattern: str) -> str:
        """Each suite has its own process."""
        rows = []
        suites = self.suites(pattern)
        for suite in suites:
            print(f"Testing {suite}", flush=True)
            others = ":".join(f"{other}.*" for other in suites if other != suite)
            result = run(self.tests, f"--gtest_filter={pattern}-{others}")
            passed, skipped, failed = (
                len(re.findall(rf"(?m)^\[ +{word} +\] .* \(\d+ ms\)$", result.text))
                for word in ("OK", "SKIPPED", "FAILED")
            )
            verdict = {0: "", 1: "FAIL"}.get(result.status, "CRASH")
            rows.append([suite, str(passed), str(skipped), str(failed), verdict])
            if result.status != 0:
                self.fail(suite, result)
        return table(["Suite", "Passed", "Skipped", "Failed", "Verdict"], rows)

    def problems(self, is_small: bool) -> Iterator[list[str]]:
        fp8 = "e4m3fnuz" if "e4m3fnuz" in self.matrix.text else "e4m3"
        for operation, (usual, small, variants) in BENCHMARKS.items():
            for variant in variants:
                options = variant.replace("FP8", fp8).replace("KEYS", "64" if is_small else "32768")
                yield [operation, *(small if is_small else usual).split(), *options.split()]

    def benchmark(self, problem: list[str]) -> str:
        command = f"qk-profile {' '.join(problem)}"
        print(command, flush=True)
        result = run(self.profiler, *problem, "--device", "gpu", "--csv")
        is_left_out = result.status == 2 and re.search("INSTANCE_FILTER|DTYPES", result.text)
        if result.status != 0 and not is_left_out:
            self.fail(command, result)
        if result.status not in (0, 1):
            return f"`{command}`\n\nNot run: {result.text.strip()}"
        # The runtime may print warnings of its own.
        lines = [line for line in result.text.splitlines() if re.match(r"\w+,", line)]
        columns = ["instance", "default", "microseconds", "rate", "unit", "error", "check"]
        rows = [[row[name] for name in columns] for row in csv.DictReader(lines)]
        return f"`{command}`\n\n{table(columns, [row for row in rows if row[-1] != 'refused'])}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a build folder with qk-tests and qk-profile")
    parser.add_argument("--output", type=Path, default=Path("gpu-report.md"))
    parser.add_argument("--tests", default=GPU_TESTS, help="GoogleTest patterns, separated by ':'")
    parser.add_argument("--small", action="store_true", help="time tiny problems, as a trial")
    arguments = parser.parse_args()
    build = arguments.build.resolve()
    if not arguments.output.parent.is_dir():
        parser.error(f"--output is in {arguments.output.parent}, which is not a folder")
    report = Report(build)
    if obstacle := report.obstacle():
        parser.error(f"this build cannot use the GPU: {obstacle}")

    is_simulated = "Simulated" in report.matrix.text
    parts = [
        *("## Machine", report.machine()),
        *("## Conformance", report.conformance(arguments.tests)),
        "## Benchmarks",
        *["These times are the simulator's, and say nothing of a GPU."] * is_simulated,
        *map(report.benchmark, report.problems(arguments.small or is_simulated)),
    ]
    verdict = f"{len(report.failures)} runs FAILED." if report.failures else "Nothing failed."
    text = "\n\n".join(["# quantkernels on a GPU", verdict, *parts, *report.failures]) + "\n"
    for path, name in ((build, "<build>"), (ROOT, "<source>")):
        text = text.replace(str(path), name)
    arguments.output.write_text(text, encoding="utf-8")
    print(f"{verdict} The report is in {arguments.output}")
    sys.exit(1 if report.failures else 0)


if __name__ == "__main__":
    main()
