"""One library that holds several targets, on machines with other GPUs in other orders."""

import csv

import pytest

KNOWN = ["gfx90a", "gfx942", "gfx950", "gfx1030", "gfx1100", "gfx1201"]
CALL = ["gemm", "--type=bf16", "--m=32", "--n=32", "--k=64", "--no-time", "--csv"]


def multiply(build, gpus, *options, **environment):
    return build.run("qk-profile", *CALL, *options, QK_SIMULATED_GPUS=",".join(gpus), **environment)


def targets_that_passed(result):
    assert result.returncode == 0, result.stdout
    rows = csv.DictReader(result.stdout.splitlines())
    return {row["instance"].rpartition("_")[2] for row in rows if row["check"] == "pass"}


def test_each_gpu_gets_its_own_targets_kernels(build):
    gpus = build.targets[::-1]
    for index, target in enumerate(gpus):
        assert targets_that_passed(multiply(build, gpus, f"--device=gpu:{index}")) == {target}


def test_the_best_device_is_the_first_that_is_built_for(build):
    last = build.targets[-1]
    assert targets_that_passed(multiply(build, ["gfx906", last, *build.targets])) == {last}


def test_a_target_that_is_not_built_gets_the_option_to_use(build):
    missing = [target for target in KNOWN if target not in build.targets]
    if not missing:
        pytest.skip("the build holds every target")
    result = multiply(build, missing, "--device=gpu")
    assert result.returncode == 2
    assert f"reconfigure with {missing[0]} added to GPU_TARGETS" in result.stdout


def test_an_unknown_gpu_gets_the_known_ones(build):
    result = multiply(build, ["gfx906"], "--device=gpu")
    assert result.returncode == 2
    assert "is gfx906, but the library has kernels only for" in result.stdout
    assert all(target in result.stdout for target in KNOWN)


def test_a_gpu_that_hides_anothers_kernels_gets_the_variable_to_set(build):
    target = build.targets[-1]
    strict = {"QK_SIMULATED_LOADER": "strict"}
    result = multiply(build, ["gfx906", target], "--device=gpu:1", **strict)
    assert result.returncode != 0
    assert f"GPU 1 is {target} and GPU 0 is gfx906" in result.stdout
    assert "set HIP_VISIBLE_DEVICES" in result.stdout
    alike = multiply(build, [target, target], "--device=gpu:1", **strict)
    assert targets_that_passed(alike) == {target}


def test_an_unknown_gpu_gets_that_advice_only_beside_another(build):
    beside = multiply(build, ["gfx906", build.targets[0]], "--device=gpu:0")
    assert "HIP_VISIBLE_DEVICES" in beside.stdout
    assert "HIP_VISIBLE_DEVICES" not in multiply(build, ["gfx906"], "--device=gpu:0").stdout


def test_a_mistyped_simulated_gpu_is_named(build):
    assert "unknown target gfx943" in multiply(build, ["GFX943"], "--device=gpu").stdout
