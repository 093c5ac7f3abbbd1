"""qk-profile's norms, on the CPU."""

import pytest
from profiler_tools import BUILD, assert_verified_and_repeated, rows_of, run, types_on_every_cpu

CONFIG = (BUILD / "include/quantkernels/config.h").read_text()
PROBLEMS = [
    "norm --weight --zero-centered --bias --statistics --amax",
    "norm --kind RMS --residual --sum --smoothing --fp32-vectors --dropout-percent 10 --mask",
    "norm --out-type e4m3 --block 1x128 --pow2 --input-bias --dropout-percent 35 --dropout-after",
    "norm --out-type e4m3 --block 1x0 --scales-given",
    "norm --out-type e4m3 --block 1x0 --residual --sum --amax --hadamard 32",
    "norm_backward --weight --bias --input-bias --residual --sum --dropout-percent 20",
    "norm_backward --kind rms --weight --leave-out grad_weight",
]


def type_option(operation):
    return f"--type {types_on_every_cpu(operation)['input']}"


@pytest.mark.parametrize("problem", PROBLEMS)
def test_a_problem_is_verified_and_its_verbose_line_repeats_it(problem):
    if "e4m3" in problem and "#define CK_ENABLE_FP8" not in CONFIG:
        pytest.skip("fp8 is not in DTYPES")
    width = 288 if "--hadamard" in problem else 300
    line = assert_verified_and_repeated(
        f"{problem} --shape 9x{width} {type_option(problem.split()[0])}"
    )
    options = {word for word in problem.split() if word.startswith("--")}
    assert options - {"--fp32-vectors"} <= set(line.split())


def test_the_rate_counts_each_matrix_once():
    command = f"norm --shape 64x256 --weight --device cpu --csv {type_option('norm')}"
    plain, fused = (rows_of(run(command + more))[0] for more in ("", " --residual --sum"))
    size = {"fp32": 4, "fp64": 8}.get(type_option("norm").split()[1], 2)
    for row, matrices in ((plain, 2), (fused, 4)):
        moved = float(row["rate"]) * float(row["microseconds"]) * 1e3
        assert moved == pytest.approx(matrices * size * 64 * 256, rel=1e-2)


@pytest.mark.parametrize(
    ("command", "fragment"),
    [
        ("norm --kind rms --bias", "RMS norm has no"),
        ("norm --block 128", "one size for each axis"),
        ("norm --dropout-percent 150", "use 0 to 1"),
        ("norm_backward --leave-out bias", "use grad_input or grad_weight"),
    ],
)
def test_a_bad_problem_is_named(command, fragment):
    result = run(f"{command} --device cpu --list")
    assert result.returncode == 2
    assert fragment in result.stderr
