"""Tuning files from Python. The library's own tests cover their format."""

import json
import os
import subprocess
import sys

import pytest
import quantkernels as qk

PROBLEM = "norm --kind rms --shape 3,7 --type fp32"
PROGRAM = """
import sys, torch, quantkernels as qk
qk.rms_norm(torch.ones(3, 7))
assert [entry.why_skipped for entry in qk.load_tuning(sys.argv[1])] == [None]
qk.rms_norm(torch.ones(3, 7))
qk.clear_tuning()
qk.rms_norm(torch.ones(3, 7))
"""


def write(path, instance):
    cpu = qk.devices()[0]
    entry = {"device": f"{cpu.name} ({cpu.target})", "problem": PROBLEM, "instance": instance}
    path.write_text(json.dumps({"format": "quantkernels tuning", "version": 1, "entries": [entry]}))
    return path


def test_a_loaded_file_decides_until_it_is_cleared(tmp_path):
    if qk.devices()[0].target in ("generic", "neon"):
        pytest.skip("this processor runs one instance")
    path = write(tmp_path / "tuning.json", "norm_fp32_generic")
    log = subprocess.run(
        [sys.executable, "-c", PROGRAM, path],
        env={**os.environ, "QK_VERBOSE": "1"},
        capture_output=True,
        text=True,
        check=True,
    ).stderr
    assert [line.endswith("_generic") for line in log.splitlines()] == [False, True, False]


def test_a_skipped_entry_is_reported(tmp_path):
    [entry] = qk.load_tuning(write(tmp_path / "tuning.json", "gone"))
    assert (entry.problem, entry.instance) == (PROBLEM, "gone")
    assert entry.why_skipped == "this build has no instance gone"


def test_a_bad_file_or_path_names_its_cause(tmp_path):
    (tmp_path / "bytes.json").write_bytes(b'{"format": \xff')
    for path, cause in [
        (tmp_path / "bytes.json", "not valid JSON"),
        (tmp_path / "none.json", "No such file"),
        (None, "name a file"),
        ("a\0b", "name a file"),
    ]:
        with pytest.raises(ValueError, match=cause):
            qk.load_tuning(path)
