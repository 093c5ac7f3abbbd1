"""library/gpu/portable/mx_gemm/gemm.hpp"""

from codegen.kernels.portable_gemm import threads_span_tile, waves_share_tile
from codegen.kernels.rules import one_of, scales_depth, takes
from codegen.matrix import MX, Product, multiplies
from codegen.model import Instance, Kernel, Rule


def products(instance: Instance) -> list[Product]:
    return [multiplies(instance.types["a"].name, instance.types["b"].name, 16, 16, 128, MX)]


def instruction(instance: Instance) -> dict[str, str]:
    return {"Instruction": f"gpu::ScaledMfma<{instance.types['a'].cpp}, {instance.types['b'].cpp}>"}


GEMM = Kernel(
    name="mx",
    header="gpu/portable/mx_gemm/gemm.hpp",
    cpp="Gemm",
    families=("amd",),
    tile_fields=("rows", "columns", "depth", "waves_down", "waves_across"),
    tile_name="{rows}x{columns}x{depth}_mx",
    rules=(
        takes("a", "e4m3"),
        takes("b", "e4m3", "e2m1"),
        Rule("the scales change along K", scales_depth),
        one_of("depth", 128, 256),
        Rule("each wave has 16, 32, 64 or 128 of tile.rows and of tile.columns", waves_share_tile),
        Rule("a block has a thread for each row and column, and at most 512", threads_span_tile),
    ),
    matrix_products=products,
    derived=instruction,
)

KERNELS = (GEMM,)
