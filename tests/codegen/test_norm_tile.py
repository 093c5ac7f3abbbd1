"""The generator and the C++ tile refuse the same norm tiles, each naming the broken rule."""

import os
import subprocess
from pathlib import Path

import pytest

from codegen.render import table_files, write_changed

ROOT = Path(__file__).parents[2]
LEGAL = {
    "wg_tile_n": 8192,
    "wg_tile_m": 2,
    "sg_tile_n": 1024,
    "sg_tile_m": 1,
    "wg_num_m": 64,
    "wg_num_n": 1,
    "chunk_size": 512,
}
# What changes, then the generator's rule and the compiler's message.
BROKEN = [
    ({"sg_tile_m": 2}, "tile.sg_tile_m is 1", "sg_tile_m must be 1"),
    ({"wg_num_n": 2}, "tile.wg_num_n is 1", "wg_num_n must be 1"),
    (
        {"wg_tile_n": 8704},
        "tile.sg_tile_n divides tile.wg_tile_n",
        "sg_tile_n must divide wg_tile_n",
    ),
    (
        {"wg_tile_n": 6144, "sg_tile_n": 768},
        "tile.chunk_size divides tile.sg_tile_n",
        "chunk_size must divide sg_tile_n",
    ),
    ({"chunk_size": 128}, "tile.chunk_size is one of 256, 512, 1024", "chunk_size must be 256"),
    ({"wg_tile_m": 8}, "is even and at most 32", "an even number up to 32"),
    ({"wg_tile_m": 1, "wg_tile_n": 3072}, "is even and at most 32", "an even number up to 32"),
    ({"wg_num_m": 2**22}, "tile.wg_num_m is below 2^22", "wg_num_m must be below 2^22"),
]


def set_row(generator, operation, kernel, tile):
    fields = ", ".join(f"{name} = {size}" for name, size in tile.items())
    (generator.tables / f"{operation}.toml").write_text(
        f'[[row]]\nkernel = "{kernel}"\ntargets = "gpu"\n'
        f'types.input = "bf16"\ntile = {{ {fields} }}\n'
    )


def compiler_errors(tile, folder):
    write_changed(table_files(), folder / "generated")
    fields = ", ".join(f"{name} = {size}" for name, size in tile.items())
    source = f"""
        #include "gpu/portable/norm/tile.hpp"
        struct Config {{
          struct Target {{ static constexpr int wave_size = 64; }};
          using Input = float;
          static constexpr int {fields};
        }};
        template struct quantkernels::gpu::portable::norm::NormTile<Config, 4>;
    """
    includes = ROOT / "include", ROOT / "library", folder, folder / "generated/include"
    flags = ["-std=c++20", "-fsyntax-only", *(f"-I{path}" for path in includes)]
    result = subprocess.run(
        [os.environ.get("CXX", "c++"), *flags, "-xc++", "-"],
        input=source,
        capture_output=True,
        text=True,
        env=os.environ | {"LC_ALL": "C"},
    )
    errors = [line for line in result.stderr.splitlines() if "error:" in line]
    assert bool(errors) == bool(result.returncode), result.stderr
    return errors


@pytest.mark.parametrize("operation", ["norm", "norm_backward"])
def test_a_legal_tile_is_generated_for_both_wave_sizes(generator, operation):
    set_row(generator, operation, "vectors", LEGAL)
    name = f"{operation}_bf16_2x8192_sg1024_chunk512_vectors"
    names = generator.list("--gpu-targets=gfx942;gfx1100", f"--filter={operation}_bf16_*_gfx*")
    assert names == [f"{name}_gfx942", f"{name}_gfx1100"]


def test_a_legal_tile_compiles(tmp_path):
    assert compiler_errors(LEGAL, tmp_path) == []


@pytest.mark.parametrize(
    ("operation", "kernel"), [("norm", "vectors"), ("norm_backward", "general")]
)
@pytest.mark.parametrize(("change", "rule", "_"), BROKEN)
def test_the_generator_names_the_broken_rule(generator, operation, kernel, change, rule, _):
    set_row(generator, operation, kernel, LEGAL | change)
    assert rule in generator.refusal()


@pytest.mark.parametrize(("change", "_", "message"), BROKEN)
def test_the_compiler_names_the_broken_rule(tmp_path, change, _, message):
    errors = compiler_errors(LEGAL | change, tmp_path)
    assert len(errors) == 1
    assert message in errors[0]
