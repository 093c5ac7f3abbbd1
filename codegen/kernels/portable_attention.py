"""library/gpu/attention.hpp"""

from dataclasses import replace

from codegen.kernels.rules import HAS_MATRIX_UNITS, one_of, takes
from codegen.matrix import Product, multiplies
from codegen.model import Instance, Kernel, Rule


def matrix_products(instance: Instance) -> list[Product]:
    """e4m3 is widened to fp16, and NVIDIA's 16 x 16 tile is two instructions side by side."""
    element = "bf16" if instance.types["input"].name == "bf16" else "fp16"
    return [multiplies(element, element, 16, 8 if instance.target.family == "nvidia" else 16, 16)]


def waves_share_queries(instance: Instance) -> bool:
    return instance.tile["queries"] / instance.tile["waves"] in (16, 32, 64)


def threads_share_copies(instance: Instance) -> bool:
    """Each thread copies as many runs of 8 elements, and the threads span a row in pairs."""
    tile = instance.tile
    threads = tile["waves"] * instance.target.wave_size
    return tile["head_size"] <= 2 * threads and tile["keys"] * tile["head_size"] >= 8 * threads


def fits_shared_memory(instance: Instance) -> bool:
    """Q, K and V are held in 16 bits, and each row is padded by 16 bytes."""
    tile = instance.tile
    rows = tile["queries"] + 2 * tile["keys"]
    return rows * (2 * tile["head_size"] + 16) <= instance.target.shared_bytes


RULES = (
    takes("input", "e4m3", "fp16", "bf16"),
    one_of("head_size", 32, 64, 128, 256),
    one_of("keys", 16, 32, 64, 128),
    one_of("waves", 1, 2, 4, 8),
    Rule("each wave has 16, 32 or 64 of tile.queries", waves_share_queries),
    Rule(
        "a block has from head_size / 2 to keys * head_size / 8 threads",
        threads_share_copies,
    ),
    Rule("the tiles of Q, K and V fit in the target's shared memory", fits_shared_memory),
)

PORTABLE = Kernel(
    name="portable",
    header="gpu/attention.hpp",
    cpp="gpu::Attention",
    families=("nvidia", "amd"),
    tile_fields=("head_size", "queries", "keys", "waves"),
    tile_name="d{head_size}_{queries}x{keys}_portable",
    rules=(HAS_MATRIX_UNITS, *RULES),
    matrix_products=matrix_products,
)

DL = replace(
    PORTABLE,
    name="dl",
    cpp="gpu::DlAttention",
    tile_name="d{head_size}_{queries}x{keys}_dl",
    rules=RULES,
    is_dl=True,
    matrix_products=None,
)

KERNELS = (PORTABLE, DL)
