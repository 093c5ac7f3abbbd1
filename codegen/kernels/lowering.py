"""Which instruction a portable kernel multiplies with. Its C++ takes that from the config."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from codegen.dtypes import DTYPES
from codegen.matrix import COMBINATIONS, Product, find_combination, multiplies
from codegen.model import Instance, Kernel, Rule
from codegen.targets import Target

CPP_TYPES = {name: dtype.cpp for name, dtype in DTYPES.items()} | {"tf32": "gpu::Tf32Word"}


@dataclass(frozen=True)
class Instruction:
    cpp: str
    """A type of library/gpu/arch/matrix.hpp."""
    product: Product | None = None

    def __str__(self) -> str:
        return self.cpp


def dot_products(target: Target, element: str, *, is_short: bool = False) -> Instruction:
    arguments = f"{CPP_TYPES[element]}, {target.wave_size}, {str(is_short).lower()}"
    return Instruction(f"gpu::DotProducts<{arguments}>")


def product_for(target: Target, a: str, b: str, depth: int = 128) -> Product:
    """AMD has some in two depths, and gets the deepest that divides `depth`."""
    if target.family == "nvidia":  # A tile of 16 x 16 is two or four of these, 256 bits deep.
        bits = 32 if a == "tf32" else DTYPES[a].bits
        return multiplies(a, b, 8 if a == "fp64" else 16, 8, 256 // bits)
    products = [multiplies(a, b, 16, 16, k) for k in (128, 64, 32, 16, 8, 4)]
    known = [each for each in products if find_combination(target.name, each)] or products
    return next((each for each in known if depth % each.shape[2] == 0), known[-1])


def is_native(target: Target, name: str) -> bool:
    return any(row.a == name for row in COMBINATIONS[target.name])


def instruction_for(instance: Instance, a: str, b: str, depth: int = 128) -> Instruction:
    target, left, right = instance.target, CPP_TYPES[a], CPP_TYPES[b]
    if instance.kernel.is_dl:
        return dot_products(target, a)
    product = product_for(target, a, b, depth)
    if target.family == "nvidia":
        return Instruction(f"gpu::MmaSync<{left}, {right}>", product)
    if target.wave_size == 64:
        return Instruction(f"gpu::Mfma<{left}, {product.shape[2]}, {right}>", product)
    generation = 11 if target.architecture == "rdna3" else 12
    return Instruction(f"gpu::Wmma<{left}, {generation}, {right}>", product)


def with_and_without_matrix_units(
    kernel: Kernel,
    instructions: Callable[[Instance], Mapping[str, Instruction]],
    *,
    dl_name: str,
    dl_tile_name: str,
) -> tuple[Kernel, Kernel]:
    """The second is for DL_KERNELS."""
    kernel = replace(kernel, derived=instructions)
    has_units = Rule(
        "the target has matrix units", lambda instance: bool(COMBINATIONS[instance.target.name])
    )

    def products(instance: Instance) -> list[Product]:
        return [each.product for each in instructions(instance).values() if each.product]

    return (
        replace(kernel, rules=(has_units, *kernel.rules), matrix_products=products),
        replace(kernel, name=dl_name, tile_name=dl_tile_name, is_dl=True),
    )


def fnuz_is_native(role: str) -> Rule:
    def holds(instance: Instance) -> bool:
        name = instance.type_of(role).name
        return not name.endswith("fnuz") or is_native(instance.target, name)

    return Rule(f"types.{role} is FNUZ only if the target's matrix units take that", holds)
