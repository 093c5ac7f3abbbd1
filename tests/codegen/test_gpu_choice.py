"""Which of GPU_TARGETS, other projects' variables and the machine decides, and what is said."""

import pytest

from codegen import detect
from codegen.__main__ import parse_arguments, read_options
from codegen.errors import GeneratorError
from codegen.targets import GROUPS

CUDA_CONTAINER = "--preset=TORCH_CUDA_ARCH_LIST=7.5 8.0 9.0 12.0+PTX"
ROCM_CONTAINER = "--preset=PYTORCH_ROCM_ARCH=gfx908;gfx90a;gfx942"


@pytest.fixture
def options(monkeypatch):
    def on_machine(*arguments, gpus=()):
        monkeypatch.setattr(detect, "installed_gpus", lambda: list(gpus))
        return read_options(parse_arguments(["--list", *arguments]))

    return on_machine


@pytest.fixture
def choose(options, capsys):
    """Gives the targets, and the warnings."""

    def chosen(*arguments, gpus=()):
        targets = options(*arguments, gpus=gpus).gpu_targets
        return " ".join(target.name for target in targets), capsys.readouterr().err

    return chosen


@pytest.mark.parametrize("setting", ["--gpu-targets=", "--variable=A=", "--preset=A="])
@pytest.mark.parametrize(
    ("text", "targets"),
    [
        *((text, "sm_90") for text in ("9.0", "90", "90a", "9.0A", "90a-real", "SM_90", "Hopper")),
        ("120f-real; 8.9,80", "sm_80 sm_89 sm_120"),
        ("12.0", "sm_120"),
        ("Ampere 12.1", "sm_80 sm_86 sm_121"),
        ("Blackwell", "sm_100 sm_120"),
        ("10.3a 100f", "sm_100"),
        ("GFX942:sramecc+:xnack- gfx90a:xnack+", "gfx90a gfx942"),
    ],
)
def test_spellings(choose, setting, text, targets):
    assert choose(setting + text) == (targets, "")


@pytest.mark.parametrize("setting", ["--gpu-targets=", "--variable=A=", "--preset=A="])
@pytest.mark.parametrize("text", ["9.0+PTX", "90-virtual", "compute_90"])
def test_ptx_becomes_machine_code(choose, setting, text):
    targets, warning = choose(setting + text)
    assert targets == "sm_90"
    assert f"skipping the PTX of {text.lower()}" in warning


@pytest.mark.parametrize("setting", ["--gpu-targets=", "--variable=A=", "--preset=A="])
def test_native(choose, setting):
    assert choose(setting + "Native", gpus=["sm_89"]) == ("sm_89", "")
    assert choose(setting + "native;90", gpus=["sm_89"]) == ("sm_89 sm_90", "")
    assert choose(setting + "native") == ("", "")


def test_cmakes_special_values(choose):
    every = " ".join(target.name for target in GROUPS["nvidia"] if target.name != "sm_121")
    assert choose("--variable=CMAKE_CUDA_ARCHITECTURES=all-major") == (every, "")
    assert choose("--variable=CMAKE_CUDA_ARCHITECTURES=OFF", gpus=["sm_89"]) == ("sm_89", "")


def test_quotes_from_a_file_of_variables(choose):
    assert choose('--preset=TORCH_CUDA_ARCH_LIST="8.0 9.0"') == ("sm_80 sm_90", "")


def test_only_an_inherited_entry_may_be_unknown(choose):
    targets, warning = choose(CUDA_CONTAINER)
    assert targets == "sm_80 sm_90 sm_120"
    assert "TORCH_CUDA_ARCH_LIST in the environment: skipping 7.5;" in warning
    with pytest.raises(GeneratorError, match="GPU_TARGETS cannot hold 'sm_75'"):
        choose("--gpu-targets=7.5 9.0")


def test_a_variable_without_a_known_entry_leaves_the_choice_to_the_next(choose):
    old = "--variable=CMAKE_CUDA_ARCHITECTURES=52"
    assert choose(old, ROCM_CONTAINER)[0] == "gfx90a gfx942"
    assert choose(old, gpus=["sm_89"])[0] == "sm_89"


def test_the_option_then_cmakes_variables_then_the_environment(choose):
    given = ["--variable=GPU_ARCHS=gfx950", CUDA_CONTAINER]
    assert choose("--gpu-targets=none", *given, gpus=["sm_90"]) == ("", "")
    assert choose(*given, gpus=["sm_90"]) == ("gfx950", "")
    targets, warning = choose("--preset=GPU_ARCHS=gfx950", "--preset=AMDGPU_TARGETS=gfx942")
    assert targets == "gfx950"
    assert "AMDGPU_TARGETS in the environment (gfx942) yields to GPU_ARCHS" in warning


@pytest.mark.parametrize(
    ("compilers", "gpus", "targets"),
    [
        ("amd", [], "gfx90a gfx942"),
        ("nvidia", [], "sm_80 sm_90 sm_120"),
        ("nvidia amd", ["gfx942"], "gfx90a gfx942"),
        ("nvidia amd", [], "sm_80 sm_90 sm_120"),
    ],
)
def test_both_vendors(choose, compilers, gpus, targets):
    chosen, warning = choose(
        CUDA_CONTAINER, ROCM_CONTAINER, f"--gpu-compilers={compilers}", gpus=gpus
    )
    assert chosen == targets
    assert "yields to" in warning


def test_the_environment_never_takes_away_this_machines_gpu(choose):
    assert choose(CUDA_CONTAINER, gpus=["sm_89"])[0] == "sm_80 sm_89 sm_90 sm_120"
    targets, warning = choose(CUDA_CONTAINER, gpus=["gfx942"])
    assert targets == "gfx942"
    assert "another vendor's" in warning


def test_a_missing_compiler(options):
    def outcome(*arguments, gpus=()):
        read = options("--gpu-compilers=", *arguments, gpus=gpus)
        return [target.name for target in read.gpu_targets], read.why_cpu_alone

    reason = "no nvcc was found for TORCH_CUDA_ARCH_LIST in the environment"
    assert outcome(CUDA_CONTAINER) == ([], reason)
    optional = "--gpu-compiler-optional"
    assert outcome(optional, gpus=["gfx942"]) == ([], "no HIP compiler was found for gfx942")
    # CMake stops at these, and names the compiler.
    assert outcome(gpus=["gfx942"]) == (["gfx942"], "")
    assert outcome(optional, "--variable=CMAKE_CUDA_ARCHITECTURES=90") == (["sm_90"], "")
    assert outcome(optional, "--gpu-targets=90") == (["sm_90"], "")


def test_only_none_gives_the_cpu_without_a_reason(options):
    assert options().why_cpu_alone == "no supported GPU was found"
    assert options("--gpu-targets=native", gpus=["sm_75"]).why_cpu_alone
    for none in ("--gpu-targets=none", "--preset=GPU_TARGETS=NONE"):
        declined = options(none, CUDA_CONTAINER, gpus=["sm_90"])
        assert (declined.gpu_targets, declined.why_cpu_alone) == ((), "")


def test_cross_compiling_ignores_this_machine_and_its_environment(choose):
    assert choose("--cross-compiling", CUDA_CONTAINER, gpus=["sm_90"]) == ("", "")
    assert choose("--cross-compiling", "--variable=CMAKE_CUDA_ARCHITECTURES=90")[0] == "sm_90"


def test_gfx1030_gets_its_kernels_unless_the_option_spells_it_out(options):
    assert options(gpus=["gfx1030"]).dl_kernels
    assert options("--gpu-targets=native", gpus=["gfx1030"]).dl_kernels
    assert options("--preset=PYTORCH_ROCM_ARCH=gfx942;gfx1030").dl_kernels
    assert not options(gpus=["gfx1100"]).dl_kernels
    assert not options("--gpu-targets=gfx1030").dl_kernels
