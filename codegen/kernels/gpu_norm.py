"""library/gpu/portable/norm/. tile.hpp explains the tile and asserts the same rules."""

from codegen.kernels.rules import one_of, takes
from codegen.model import Instance, Kernel, Rule

TILE_FIELDS = (
    "wg_tile_n",
    "wg_tile_m",
    "sg_tile_n",
    "sg_tile_m",
    "wg_num_m",
    "wg_num_n",
    "chunk_size",
)


def is_one(field: str) -> Rule:
    return Rule(f"tile.{field} is 1", lambda instance: instance.tile[field] == 1)


def divides(part: str, whole: str) -> Rule:
    return Rule(
        f"tile.{part} divides tile.{whole}",
        lambda instance: instance.tile[whole] % instance.tile[part] == 0,
    )


def fills_a_block(instance: Instance) -> bool:
    tile = instance.tile
    return tile["wg_tile_m"] * tile["wg_tile_n"] // tile["sg_tile_n"] in range(2, 33, 2)


TILE_RULES = (
    is_one("sg_tile_m"),
    is_one("wg_num_n"),
    divides("sg_tile_n", "wg_tile_n"),
    divides("chunk_size", "sg_tile_n"),
    one_of("chunk_size", 256, 512, 1024),
    Rule("tile.wg_tile_m * wg_tile_n / sg_tile_n is even and at most 32", fills_a_block),
    Rule("tile.wg_num_m is below 2^22", lambda instance: instance.tile["wg_num_m"] < 2**22),
)


def gpu_kernels(header: str, cpp: str, *, rotates: bool = False) -> tuple[Kernel, ...]:
    def kernel(name: str, *rules: Rule) -> Kernel:
        return Kernel(
            name=name,
            header=f"gpu/portable/{header}",
            cpp=f"{cpp}{name.title().replace('_', '')}",
            families=("nvidia", "amd"),
            tile_fields=TILE_FIELDS,
            tile_name=f"{{wg_tile_m}}x{{wg_tile_n}}_sg{{sg_tile_n}}_chunk{{chunk_size}}_{name}",
            rules=(*TILE_RULES, *rules),
        )

    no_fp64 = takes("input", "fp32", "fp16", "bf16")
    plain = kernel("vectors", no_fp64), kernel("general")
    rotated = kernel("rotated_vectors", no_fp64), kernel("rotated_general", no_fp64)
    return plain + rotated if rotates else plain
