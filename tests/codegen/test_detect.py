"""An empty GPU_TARGETS, on a mock machine."""

import pytest

from codegen import detect


@pytest.fixture
def machine(tmp_path, monkeypatch, generator):
    """Returns the targets that a machine with these GPUs gets, and the warning."""

    def targets_of(nvidia_smi=None, kfd_versions=()):
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.setattr(detect, "KFD_NODES", tmp_path / "nodes")
        if nvidia_smi:
            (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{nvidia_smi}\n")
            (tmp_path / "nvidia-smi").chmod(0o755)
        for index, version in enumerate(kfd_versions):
            node = tmp_path / "nodes" / str(index)
            node.mkdir(parents=True)
            (node / "properties").write_text(f"simd_count 4\ngfx_target_version {version}\n")
        status, _, warning = generator.run("--gpu-targets=", f"--output={generator.output}")
        assert status == 0, warning
        settings = (generator.output / "build.cmake").read_text()
        return settings.split('set(QK_GPU_TARGETS "')[1].split('"')[0], warning

    return targets_of


def test_no_gpu(machine):
    assert machine() == ("", "")


def test_nvidia_gpus_of_two_kinds(machine):
    assert machine(r"printf '12.0\n9.0\n9.0\n'") == ("sm_90;sm_120", "")
    assert machine("echo 10.3") == ("sm_100", "")


def test_nvidia_smi_without_a_driver(machine):
    assert machine("echo NVIDIA-SMI has failed; exit 9") == ("", "")


def test_amd_gpus_beside_the_cpu_node(machine):
    assert machine(kfd_versions=[0, 90010, 90402, 120001]) == ("gfx90a;gfx942;gfx1201", "")


def test_nvidia_wins_over_integrated_amd(machine):
    assert machine("echo 8.9", kfd_versions=[110000])[0] == "sm_89"


def test_an_unsupported_gpu_is_named_and_left_out(machine):
    targets, warning = machine("echo 7.5")
    assert targets == ""
    assert "sm_75" in warning


def test_an_unsupported_nvidia_gpu_does_not_hide_a_supported_amd_one(machine):
    assert machine("echo 6.1", kfd_versions=[90402])[0] == "gfx942"
