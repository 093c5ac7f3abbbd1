"""qk-profile tune, and the library's use of its file through QK_TUNING_FILE."""

import json
import random
import re
import resource
import shutil
import subprocess
from pathlib import Path

import pytest
from profiler_tools import BUILD, built_problem, rows_of, run

VERSION_1 = Path(__file__).with_name("tuning_version_1.json")


@pytest.fixture(scope="module")
def problem():
    return built_problem("cpu")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "tuning.json"


def tune(text, out, options="", status=0, **environment):
    result = run(f"tune - --out {out} {options}", stdin=text, **environment)
    assert result.returncode == status, result.stderr + result.stdout
    return result


def entries_of(path):
    return json.loads(path.read_text())["entries"]


def log_of(problem):
    return run(f"{problem} --no-time", QK_VERBOSE="1").stderr


def problem_of(line):
    words = line.split()
    return " ".join([words[2], *words[5:-2]])


def default_of(problem, **environment):
    rows = rows_of(run(f"{problem} --list --csv", **environment))
    return next(row["instance"] for row in rows if row["default"] == "1")


def slowest_of(problem):
    rows = [row for row in rows_of(run(f"{problem} --list --csv")) if row["check"] != "refused"]
    if len(rows) < 2:
        pytest.skip("one instance alone runs the problem")
    return rows[-1]["instance"]


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_a_log_gives_the_winner_that_a_later_run_gets(device, out):
    problem = built_problem(device)
    log = log_of(problem)
    tune(log, out)
    [entry] = entries_of(out)
    assert entry["problem"] == problem_of(log.splitlines()[0])
    assert entry["default_instance"] == default_of(problem)
    assert 0 < entry["microseconds"] <= entry["default_microseconds"]
    assert default_of(problem, QK_TUNING_FILE=str(out)) == entry["instance"]


def test_a_typed_problem_is_saved_as_the_library_words_it(problem, out):
    slowest = slowest_of(problem)
    tune(problem, out, f"--instance {slowest}")
    assert default_of(problem, QK_TUNING_FILE=str(out)) == slowest
    assert default_of(f"{problem} --causal", QK_TUNING_FILE=str(out)) != slowest

    tune(problem, out, QK_TUNING_FILE=str(out))
    [entry] = entries_of(out)
    assert entry["default_instance"] == default_of(problem)


def test_a_list_is_read_as_people_and_launchers_write_it(problem, out):
    logged = log_of(problem).splitlines()[0]
    lines = [
        f"\ufeff{problem.upper()} --causal  # mine",
        "",
        "# a comment",
        "attention is all you need",
        "x" * 3_000_000,
        f"[rank0]: {logged}",
        f"12:00:01\t{logged}",
        f"  build/bin/qk-profile\t{problem} --lse",
    ]
    result = tune("\r\n".join(lines), out, f"--instance {default_of(problem)}")
    assert "passed over: 2, from line 4" in result.stdout
    plain = problem_of(logged)
    assert [entry["problem"] for entry in entries_of(out)] == [
        f"{plain} --causal",
        plain,
        f"{plain} --lse",
    ]


def test_other_entries_links_and_permissions_are_kept(problem, out, tmp_path):
    shutil.copy(VERSION_1, out)
    out.chmod(0o640)
    link = tmp_path / "link.json"
    link.symlink_to(out)
    tune(problem, link, f"--instance {default_of(problem)}")
    assert entries_of(out)[:-1] == entries_of(VERSION_1)
    assert link.is_symlink()
    assert out.stat().st_mode & 0o777 == 0o640
    assert sorted(path.name for path in tmp_path.iterdir()) == ["link.json", "tuning.json"]


def test_runs_at_the_same_time_lose_nothing(problem, out, tmp_path):
    runs = []
    for batch in range(1, 5):
        problems = tmp_path / f"{batch}.txt"
        problems.write_text(f"{problem} --batch {batch}")
        command = ["tune", problems, "--out", out, "--instance", default_of(problem)]
        runs.append(subprocess.Popen([BUILD / "bin/qk-profile", *command]))
    assert [one.wait(120) for one in runs] == [0] * 4
    assert len(entries_of(out)) == 4


@pytest.mark.parametrize("killed", [False, True])
def test_a_save_that_is_cut_short_leaves_the_old_file(problem, out, killed):
    shutil.copy(VERSION_1, out)
    result = subprocess.run(
        [BUILD / "bin/qk-profile", "tune", "-", "--out", out, "--instance", default_of(problem)],
        input=problem,
        capture_output=True,
        text=True,
        check=False,
        restore_signals=killed,  # Python ignores SIGXFSZ, which otherwise kills.
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
    )
    assert result.returncode < 0 if killed else "File too large" in result.stderr
    assert out.read_bytes() == VERSION_1.read_bytes()
    tune(problem, out, f"--instance {default_of(problem)}")
    assert list(out.parent.iterdir()) == [out]


def test_a_wrong_instance_never_wins(problem, out):
    faulty = BUILD / "lib/libqk_faulty_attention.so"
    result = tune(f"{problem} --causal", out, status=1, LD_PRELOAD=str(faulty))
    assert "FAIL" in result.stdout
    assert not out.exists()


@pytest.mark.parametrize("option", ["--batch-invariant", "--BATCH-INVARIANT"])
def test_a_batch_invariant_problem_is_not_tuned(problem, out, option):
    assert "not tuned" in tune(f"{problem} {option}", out).stdout
    assert not out.exists()


def test_show_all_gives_each_instance_its_time(problem, out):
    rows = [row for row in rows_of(run(f"{problem} --list --csv")) if row["check"] != "refused"]
    times = dict(re.findall(r"(\w+): ([0-9.]+) us", tune(problem, out, "--show-all").stdout))
    assert set(times) == {row["instance"] for row in rows}
    [entry] = entries_of(out)
    assert entry["microseconds"] == pytest.approx(float(times[entry["instance"]]), abs=0.011)
    assert entry["microseconds"] <= 1.02 * min(map(float, times.values())) + 0.02


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("gemm --m many", '--m is "many"'),
        ("gemm --frobnicate", "--frobnicate"),
        ("attention --heads 3 --kv-heads 2", "heads"),
        ("quantkernels: qk-profile gemm --device cpu --m 12", "cut short"),
    ],
)
def test_a_bad_line_is_named_before_anything_is_timed(problem, out, line, cause):
    result = tune(f"{problem}\n\n{line}\n", out, status=2)
    assert "line 3" in result.stderr
    assert cause in result.stderr
    assert not result.stdout
    assert not out.exists()


@pytest.mark.parametrize(
    ("text", "cause"), [("", "no problem"), ("hello", "QK_VERBOSE"), ("g\0e\0m\0m\0", "UTF-8")]
)
def test_a_list_without_problems_is_refused(out, text, cause):
    assert cause in tune(text, out, status=2).stderr


@pytest.mark.parametrize("seed", range(40))
def test_a_damaged_list_is_tuned_or_refused_whole(problem, out, seed):
    draw = random.Random(seed)
    words = problem.split()
    junk = ["", "-", "--", "-1", "0", "9" * 25, "1e9", "nan", "#", "\0", "\r", "\n", '"', "{}", "é"]
    for _ in range(draw.randint(1, 3)):
        at = draw.randrange(len(words))
        words[at : at + draw.randint(0, 1)] = [draw.choice(junk + words[:4])]
    result = run(f"tune - --out {out} --device cpu", stdin=" ".join(words))
    if result.returncode == 0:
        assert out.exists() or "not tuned" in result.stdout + result.stderr
    else:
        assert result.returncode == 2
        assert result.stderr.startswith("qk-profile")
        assert not out.exists()


def test_a_bad_path_is_named(problem, tmp_path):
    assert "No such file" in tune(problem, tmp_path / "none/out.json", status=2).stderr
    assert "not a plain file" in tune(problem, tmp_path, status=2).stderr
    assert "No such file" in run(f"tune {tmp_path}/none --out {tmp_path}/out").stderr
    assert "cannot be read" in run(f"tune {tmp_path} --out {tmp_path}/out").stderr
    assert "--out is required" in run("tune -").stderr


def test_a_damaged_file_is_neither_replaced_nor_followed(problem, out):
    damaged = VERSION_1.read_bytes()[:-20]
    out.write_bytes(damaged)
    assert "not valid JSON" in tune(problem, out, status=2).stderr
    assert out.read_bytes() == damaged
    result = run(f"{problem} --no-time", QK_TUNING_FILE=str(out))
    assert result.returncode == 2
    assert f'QK_TUNING_FILE is set, but the tuning file "{out}" is not valid JSON' in result.stderr


def test_skipped_entries_are_reported_once(problem):
    result = run(f"{problem} --no-time", QK_TUNING_FILE=str(VERSION_1))
    assert result.returncode == 0
    assert result.stderr == (
        f"quantkernels: QK_TUNING_FILE: skipped {len(entries_of(VERSION_1))} entries, as this "
        "machine has no CPU (example)\n"
    )


@pytest.mark.parametrize("stored", [entry["problem"] for entry in entries_of(VERSION_1)])
def test_a_stored_problem_is_still_worded_the_same(stored):
    """Or users' files would quietly stop applying."""
    log = log_of(f"{stored} --device cpu")
    if "DTYPES" in log or "INSTANCE_FILTER" in log:
        pytest.skip(log)
    assert problem_of(log.splitlines()[0]) == stored


@pytest.mark.parametrize("stored", [entry["problem"] for entry in entries_of(VERSION_1)])
def test_a_plan_without_pointers_follows_the_entry(stored, out):
    problem = f"{stored} --device cpu"
    if (listing := run(f"{problem} --list")).returncode != 0:
        assert "DTYPES" in listing.stderr or "INSTANCE_FILTER" in listing.stderr
        pytest.skip(listing.stderr)
    slowest = slowest_of(problem)
    tune(problem, out, f"--instance {slowest}")
    assert default_of(problem, QK_TUNING_FILE=str(out)) == slowest
