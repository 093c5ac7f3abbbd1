"""What qk-profile does for every operation, shown on attention."""

import subprocess

import pytest
from profiler_tools import BUILD, built_problem, repeat, rows_of, run


@pytest.fixture(scope="module")
def problem():
    return built_problem("cpu")


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_verifies_and_times_every_instance(device):
    rows = rows_of(run(f"{built_problem(device)} --lse --csv"))
    assert [row["default"] for row in rows] == ["1"] + ["0"] * (len(rows) - 1)
    assert rows[0]["check"] == "pass"
    for row in rows:
        if row["check"] == "refused":
            assert row["note"] and not row["microseconds"]
            continue
        assert row["check"] == "pass"
        assert 0 < float(row["error"]) <= float(row["bound"])
        assert float(row["microseconds"]) > 0


@pytest.mark.parametrize(
    ("options", "pairs"),
    [
        ("", 70 * 150),
        ("--causal --keys 70", 70 * 70 / 2),
        ("--causal", 70 * 150 - 70 * 70 / 2),
        ("--causal --top-left", 70 * 70 / 2),
        ("--causal --window-left 9", 70 * 10),
        ("--query-lengths 70,0,35x2 --key-lengths 150,9,10x2 --pack-keys", 70 * 160),
    ],
)
def test_the_rate_counts_what_the_mask_leaves(problem, options, pairs):
    name = rows_of(run(f"{problem} --list --csv"))[0]["instance"]
    (row,) = rows_of(run(f"{problem} {options} --instance {name} --csv"))
    assert row["unit"] == "TFLOP/s"
    operations = float(row["rate"]) * float(row["microseconds"]) * 1e6
    assert operations == pytest.approx(2 * pairs * 2 * (64 + 64), rel=5e-3)


@pytest.mark.parametrize(
    ("options", "bytes_of_a_head"),
    [
        ("--key-lengths 300,100x2 --page-size 16", 500 * 128),
        ("--window-left 49 --latent", 50 * 64),
    ],
)
def test_the_bandwidth_counts_the_cache_that_is_seen(problem, options, bytes_of_a_head):
    name = rows_of(run(f"{problem} --list --csv"))[0]["instance"]
    (row,) = rows_of(run(f"{problem} --queries 1 {options} --instance {name} --csv"))
    element = next(size for word, size in [("32", 4), ("16", 2), ("", 1)] if word in name[:15])
    moved = float(row["terabytes_per_second"]) * float(row["microseconds"]) * 1e6
    assert moved == pytest.approx(2 * element * bytes_of_a_head, rel=2e-2)


def test_the_table_marks_the_default(problem):
    default = rows_of(run(f"{problem} --list --csv"))[0]["instance"]
    lines = run(f"{problem} --no-time").stdout.splitlines()
    (marked,) = (line.split() for line in lines if line.startswith("*"))
    assert (marked[1], marked[-1]) == (default, "pass")


def test_listing_runs_and_allocates_nothing(problem):
    result = run(f"{problem} --list --csv --batch 100000 --queries 1000000", QK_VERBOSE="1")
    assert not any(row["microseconds"] or row["check"] for row in rows_of(result))
    assert result.stderr == ""


@pytest.mark.parametrize(
    "options", ["", "--causal --top-left --lse --batch 2 --kv-heads 1 --value-size 32"]
)
def test_a_verbose_line_repeats_the_call(problem, options):
    first = run(f"{problem} {options} --out-type fp32 --no-time --csv", QK_VERBOSE="1")
    line = first.stderr.splitlines()[0]
    assert line.startswith("quantkernels: qk-profile attention ")
    assert repeat(line) == rows_of(first)[:1]


@pytest.mark.parametrize(
    "options",
    [
        "--query-lengths 70,1x2 --key-lengths 150,9,40 --page-size 16 --heads-first",
        "--query-lengths 70,0,5 --key-lengths 150,9,40 --pack-keys --int64-indices --bias bk",
        "--key-lengths 150,9 --latent --value-size 32 --batch-invariant",
        "--fast-accumulate",
        "--window-left 20 --window-right 3 --softcap 30 --bias hqk --alibi --sinks --k-mean",
    ],
)
def test_a_verbose_line_names_each_serving_option(problem, options):
    first = run(f"{problem} {options} --no-time --csv", QK_VERBOSE="1")
    line = first.stderr.splitlines()[0]
    assert all(
        word in line.split()
        for word in options.split()
        if word.startswith("--") and word != "--key-lengths"
    )
    assert {row["check"] for row in rows_of(first) + repeat(line)} == {"pass"}


@pytest.mark.parametrize("setting", ["", "0"])
def test_the_library_is_otherwise_silent(problem, setting):
    result = run(f"{problem} --no-time", QK_VERBOSE=setting)
    assert (result.returncode, result.stderr) == (0, "")


def test_letter_case_and_separators_make_no_difference(problem):
    plain = f"{problem} --list --csv --instance attention_*"
    typed = plain.replace("no_scale", "no-scale").replace("pertensor", "per_tensor")
    typed = typed.replace("blockscale", "block-scale").upper()
    assert rows_of(run(typed)) == rows_of(run(plain))


def test_instances_are_selected_by_name_or_glob(problem):
    names = [row["instance"] for row in rows_of(run(f"{problem} --list --csv"))]
    target = names[-1].rpartition("_")[2]
    rows = rows_of(run(f"{problem} --list --csv --instance *_{target},{names[0]}"))
    wanted = [name for name in names if name == names[0] or name.endswith(f"_{target}")]
    assert [row["instance"] for row in rows] == wanted

    result = run(f"{problem} --instance nothing*")
    assert result.returncode == 2
    assert all(word in result.stderr for word in ['"nothing*"', *names])


@pytest.mark.parametrize(
    ("options", "note"),
    [("--causal", "relative error"), ("--lse", "nan"), ("--lse --queries 1", "nan")],
)
def test_a_wrong_result_fails(problem, options, note):
    faulty = str(BUILD / "lib/libqk_faulty_attention.so")
    for row in rows_of(run(f"{problem} {options} --no-time --csv", LD_PRELOAD=faulty), status=1):
        assert row["check"] == "FAIL"
        assert note in row["note"]


@pytest.mark.parametrize("options", ["--batch 0", "--queries 0", "--keys 0", "--verify all"])
def test_edge_problems_pass(problem, options):
    assert {row["check"] for row in rows_of(run(f"{problem} {options} --no-time --csv"))} == {
        "pass"
    }


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("", ["operation is missing", "attention"]),
        ("atention --queries 4", ['"atention"', "attention"]),
        ("attention --seqlen 4", ["--seqlen", "--help"]),
        ("attention --queries", ["--queries"]),
        ("attention --queries -4", ['--queries is "-4"', "whole number"]),
        ("attention --keys 4k", ['--keys is "4k"', "whole number"]),
        ("attention --batch 99999999999999999999", ["--batch", "whole number"]),
        ("attention --type fp8", ['--type is "fp8"', "e4m3"]),
        ("attention --device tpu", ['--device is "tpu"', "gpu:N"]),
        ("attention --device gpu:99", ["GPU 99"]),
        ("attention --heads 7 --kv-heads 3 --out-type fp32", ["7 heads", "3"]),
        ("attention --head-size 513", ["513", "1 to 512"]),
        ("attention --type fp32 --scale blockscale", ["fp32 with scales"]),
        ("attention --key-lengths 512x", ['--key-lengths has "512x"', "32768,512x63"]),
        ("attention --key-lengths 1x99999999999", ["--key-lengths", "2^24"]),
        ("attention --key-lengths 4,096", ['--key-lengths has "096"', "thousands"]),
        ("attention --key-lengths ''", ['--key-lengths is ""', "give a value"]),
        ("attention --batch 64 --key-lengths 4096", ["--batch is 64", "list 1", "4096x64"]),
        ("append_kv --page-size 0", ["--page-size is 0"]),
        ("attention --query-lengths 1,2 --key-lengths 3", ["lists 2 sequences", "lists 1"]),
        ("attention --pack-keys --page-size 16", ["--pack-keys", "--page-size"]),
        ("attention --key-lengths 9 --max-keys 8", ["--max-keys is 8", "has 9"]),
        ("attention --latent --value-size 256", ["--value-size is 256", "--head-size"]),
        ("attention --threads 4294967297", ["--threads is 4294967297"]),
    ],
)
def test_a_bad_command_is_explained(command, words):
    result = run(command)
    assert (result.returncode, result.stdout) == (2, "")
    assert all(word in result.stderr for word in words), result.stderr


def test_help_lists_the_options():
    assert "attention" in run("--help").stdout
    result = run("attention --help")
    assert result.returncode == 0
    assert all(word in result.stdout for word in ["--kv-heads", "blockscale", "--csv"])


def test_an_installed_copy_runs_after_it_is_moved(tmp_path):
    install = ["cmake", "--install", BUILD, "--prefix", tmp_path / "first"]
    subprocess.run(install, check=True, capture_output=True)
    moved = (tmp_path / "first").rename(tmp_path / "moved")
    result = subprocess.run(
        [moved / "bin/qk-profile", "--version"],
        capture_output=True,
        text=True,
        check=True,
        env={"LD_DEBUG": "libs"},
    )
    assert result.stdout == run("--version").stdout
    loaded = [line for line in result.stderr.splitlines() if "calling init" in line]
    assert any(str(moved) in line and "libquantkernels" in line for line in loaded)


def test_a_history_that_timing_has_emptied_is_filled_again():
    result = run("update_multipliers --tensors 3 --length 5 --device cpu --csv")
    if "DTYPES" in result.stderr or "INSTANCE_FILTER" in result.stderr:
        pytest.skip(result.stderr)
    assert {row["check"] for row in rows_of(result)} == {"pass"}
