"""Runs qk-profile as a user does. QK_BUILD_DIR names the build; ctest sets it."""

import csv
import json
import os
import shlex
import subprocess
from pathlib import Path

import pytest

if "QK_BUILD_DIR" not in os.environ:
    pytest.skip("QK_BUILD_DIR does not name a build", allow_module_level=True)

BUILD = Path(os.environ["QK_BUILD_DIR"])
INSTANCES = json.loads((BUILD / "generated/manifest.json").read_text())["instances"]
SMALL = "--queries 70 --keys 150 --heads 2 --head-size 64"


def run(command, stdin=None, **environment):
    return subprocess.run(
        [BUILD / "bin/qk-profile", *shlex.split(command)],
        input=stdin,
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
        env={**os.environ, "QK_VERBOSE": "", **environment},
    )


def rows_of(result, status=0):
    assert result.returncode == status, result.stderr + result.stdout
    rows = list(csv.DictReader(result.stdout.splitlines()))
    assert rows
    return rows


def built_problem(device):
    """A small problem of some type and scale that the device has an instance for."""
    kinds = {
        f"--type {instance['types']['input']} --scale {instance['scale_mode']}"
        for instance in INSTANCES
        if instance["operation"] == "attention" and "value" not in instance["types"]
    }
    reason = "this build has no attention instance"
    for kind in sorted(kinds):
        command = f"attention --device {device} {SMALL} {kind}"
        result = run(f"{command} --list")
        if result.returncode == 0:
            return command
        reason = result.stderr
        causes = ("GPU", "INSTANCE_FILTER", "DL_KERNELS", "use another type or device")
        assert any(cause in reason for cause in causes), reason
        if "GPU" in reason:
            break
    pytest.skip(reason)


def types_on_every_cpu(operation):
    """The types of some instance of the operation that any CPU runs."""
    for instance in INSTANCES:
        if instance["kernel"].startswith("groupwise_"):
            continue
        if instance["operation"] == operation and instance["target"] in ("generic", "neon"):
            return instance["types"]
    pytest.skip(f"this build has no {operation} for every CPU")


def assert_verified_and_repeated(problem):
    """Gives the line that QK_VERBOSE logs."""
    first = run(f"{problem} --device cpu --no-time --csv", QK_VERBOSE="1")
    assert {row["check"] for row in rows_of(first)} == {"pass"}
    line = own_log(first, problem.split()[0])[0]
    assert [row["check"] for row in repeat(line)] == ["pass"]
    return line


def own_log(result, operation):
    """Without the calls that it makes or needs, as moe's GEMMs and a backward's forward pass."""
    return [line for line in result.stderr.splitlines() if line.split()[2] == operation]


def repeat(line):
    """Runs a line of the log, which must log itself again, and gives its rows."""
    again = run(line.removeprefix("quantkernels: qk-profile") + " --no-time --csv", QK_VERBOSE="1")
    assert own_log(again, line.split()[2]) == [line]
    return rows_of(again)
