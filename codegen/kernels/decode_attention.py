"""library/gpu/portable/decode/decode.hpp"""

from codegen.kernels.rules import FNUZ_IS_NATIVE, HAS_MATRIX_UNITS, one_of, takes, with_dot_products
from codegen.matrix import Product, multiplies
from codegen.model import Instance, Kernel, Rule

LATENT_HEAD_SIZE = 576
ROWS = 16


def matrix_products(instance: Instance) -> list[Product]:
    """An 8-bit cache is widened to fp16, and NVIDIA's 16 x 16 tile is two instructions."""
    element = "bf16" if instance.type_of("value").name == "bf16" else "fp16"
    return [multiplies(element, element, 16, 8 if instance.target.family == "nvidia" else 16, 16)]


def target_has_stages(instance: Instance) -> bool:
    return instance.tile["stages"] == 2 or instance.target.family == "nvidia"


def fits_shared_memory(instance: Instance) -> bool:
    """The stages, Q and the output take turns in one space. Addresses, scales and the waves' shares
    of the scores have their own. Padding is counted whether or not the target uses it."""
    tile = instance.tile
    is_latent = tile["head_size"] == LATENT_HEAD_SIZE
    row_bytes = tile["head_size"] * instance.type_of("value").size + 16
    stage = tile["keys"] * row_bytes * (1 if is_latent else 2)
    earlier_stages = tile["stages"] - 1 if instance.target.family == "nvidia" else 0
    queries = ROWS * (2 * tile["head_size"] + 16)
    output = ROWS * (4 * min(tile["head_size"], 512) + 16)
    shared = max(earlier_stages * stage + max(stage, queries), output)
    own = tile["keys"] * (24 * tile["stages"] + 64 * tile["waves"]) + 48 * ROWS
    return shared + own <= instance.target.shared_bytes


RULES = (
    takes("input", "e4m3", "e4m3fnuz", "fp16", "bf16"),
    FNUZ_IS_NATIVE,
    one_of("head_size", 64, 128, 256, LATENT_HEAD_SIZE),
    one_of("keys", 16, 32),
    one_of("waves", 1, 2, 4, 8, 16),
    one_of("stages", 2, 3, 4),
    Rule("tile.stages is 2 on AMD, where the next tile waits in registers", target_has_stages),
    Rule("the tiles fit in the target's shared memory", fits_shared_memory),
)

DECODE = Kernel(
    name="decode",
    header="gpu/portable/decode/decode.hpp",
    cpp="Decode",
    families=("nvidia", "amd"),
    tile_fields=("head_size", "keys", "waves", "stages"),
    tile_name="d{head_size}_16x{keys}_decode",
    rules=(HAS_MATRIX_UNITS, *RULES),
    matrix_products=matrix_products,
)

DL = with_dot_products(
    DECODE,
    name="decode_dl",
    cpp="DlDecode",
    tile_name="d{head_size}_16x{keys}_decodedl",
)

KERNELS = (DECODE, DL)
