"""benchmarks/default_choice.py, which needs the profiler rather than PyTorch."""

import json

import pytest
from profiler_tools import BUILD, run

from benchmarks import default_choice


@pytest.mark.parametrize("shrink", [1, 8])
def test_the_problems_are_seeded_distinct_and_valid(shrink):
    problems = default_choice.draw_problems(100, 0, shrink)
    assert problems == default_choice.draw_problems(100, 0, shrink)
    assert problems != default_choice.draw_problems(100, 1, shrink)
    assert len(set(problems)) >= 98
    for problem in problems:
        result = run(f"{problem} --device cpu --list")
        is_left_out = "DTYPES" in result.stderr or "INSTANCE_FILTER" in result.stderr
        assert result.returncode == 0 or is_left_out, f"{problem}: {result.stderr}"


def test_the_summary_counts_the_near_and_leads_with_the_worst(tmp_path):
    def entry(name, default_microseconds):
        chosen = "best" if default_microseconds == 100 else "usual"
        return {
            "problem": name,
            "instance": "best",
            "microseconds": 100,
            "default_instance": chosen,
            "default_microseconds": default_microseconds,
        }

    entries = [entry("a", 100), entry("b", 106), entry("c", 150), entry("d", 104)]
    (tmp_path / "times.json").write_text(json.dumps({"entries": entries}))
    lines = default_choice.summary(tmp_path / "times.json").splitlines()
    assert lines[0] == "The default is within 5% of the best on 2 of 4."
    assert lines[1::2] == ["1.50x: c", "1.06x: b", "1.04x: d"]


def test_a_refused_device_ends_the_run(capfd):
    assert default_choice.main(["--build", str(BUILD), "--device", "gpu:99", "--count", "1"]) == 2
    assert "GPU 99" in capfd.readouterr().err
