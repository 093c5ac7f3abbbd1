"""Every GPU target serves the calls that the others of its kind do."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
RELATIVES = {
    "sm_120": ["sm_80", "sm_86", "sm_89", "sm_100", "sm_121"],
    "gfx1100": ["gfx1101", "gfx1102", "gfx1151"],
    "gfx1201": ["gfx1200"],
}


def instances_by_target(folder, targets):
    command = [sys.executable, "-Bm", "codegen", "--tables=instances", f"--output={folder}"]
    subprocess.run([*command, f"--gpu-targets={','.join(targets)}"], cwd=ROOT, check=True)
    instances = json.loads((folder / "manifest.json").read_text())["instances"]
    return [[each for each in instances if each["target"] == name] for name in targets]


def calls(instances):
    return {
        (e["operation"], *e["types"].values(), e["scale_mode"], e["tile"].get("head_size"))
        for e in instances
    }


@pytest.mark.parametrize("target", RELATIVES)
def test_its_relatives_serve_its_calls(tmp_path, target):
    own, *others = map(calls, instances_by_target(tmp_path, [target, *RELATIVES[target]]))
    assert own
    assert [own - each for each in others] == [set()] * len(others)
