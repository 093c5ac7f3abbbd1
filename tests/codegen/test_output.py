"""What is written, and what is left alone."""

import os
import subprocess
import sys
from pathlib import Path

SMALL = {"tile": "{ queries = 96, keys = 128 }"}
SMALLER = {"tile": "{ queries = 48, keys = 128 }"}


def files_in(folder):
    return {str(path.relative_to(folder)): path for path in folder.rglob("*") if path.is_file()}


def rewritten_by(generator, *arguments):
    for path in files_in(generator.output).values():
        os.utime(path, (0, 0))
    generator.write(*arguments)
    return {name for name, path in files_in(generator.output).items() if path.stat().st_mtime}


def test_output_depends_on_neither_the_folder_nor_the_hash_seed(tmp_path):
    outputs = []
    for seed in "12":
        command = [sys.executable, "-Bm", "codegen", "--gpu-targets=gfx942,gfx1030", "--dl-kernels"]
        subprocess.run(
            [*command, "--filter=*e4m3*", f"--output={tmp_path / seed}"],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"PYTHONHASHSEED": seed},
            check=True,
        )
        outputs.append({n: path.read_bytes() for n, path in files_in(tmp_path / seed).items()})
    assert "registry.cpp" in outputs[0]
    assert outputs[0] == outputs[1]


def test_a_second_run_rewrites_nothing(generator):
    generator.write()
    assert rewritten_by(generator) == set()


def test_a_one_row_edit_rewrites_one_source(generator):
    generator.set_attention_rows(SMALL, {})
    generator.write()
    generator.set_attention_rows(SMALLER, {})
    assert rewritten_by(generator) == {"instances/all_avx2.cpp", "manifest.json"}


def test_a_removed_row_takes_its_source_with_it(generator):
    generator.set_attention_rows({}, {"targets": '["avx512"]'})
    generator.write("--filter=attention_*")
    source = generator.output / "instances/all_avx512.cpp"
    assert source.exists()
    generator.set_attention_rows({})
    generator.write("--filter=attention_*")
    assert not source.exists()
    assert "register_attention_cpu_2" not in (generator.output / "registry.cpp").read_text()


def test_which_rows_share_a_file(generator):
    def units(instances, target, operation):
        return {
            e["unit"] for e in instances if (e["target"], e["operation"]) == (target, operation)
        }

    amd, nvidia = (generator.write(f"--gpu-targets={target}") for target in ("gfx942", "sm_90"))
    assert units(amd, "avx2", "gemm") == units(amd, "avx2", "norm") == {"all_avx2"}
    assert units(amd, "gfx942", "gemm") == {"gemm_all_gfx942"}
    assert len(units(nvidia, "sm_90", "gemm")) > 1
    cover = generator.write("--gpu-targets=gfx942", "--filter=cover")
    assert units(cover, "gfx942", "norm") == units(cover, "gfx942", "route")
    assert "gemm_cover_gfx942" in units(cover, "gfx942", "gemm") - units(cover, "gfx942", "norm")


def test_the_manifest_describes_an_instance(generator):
    generator.set_attention_rows({})
    assert generator.write("--filter=attention_*_blockscale_*") == [
        {
            "name": "attention_e4m3_blockscale_192x128_avx2",
            "operation": "attention",
            "kernel": "cpu",
            "types": {"input": "e4m3"},
            "scale_mode": "blockscale",
            "tile": {"queries": 192, "keys": 128},
            "target": "avx2",
            "instructions": [],
            "unit": "all_avx2",
        }
    ]
