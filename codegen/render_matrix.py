"""What the matrix templates need: C++ rows, compile-time messages, and who uses each row."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from codegen.matrix import COMBINATIONS, Combination, find_combination
from codegen.model import Instance


def cpp_row(row: Combination) -> str:
    """The maximum sizes, the exact sizes, the four types and any scales."""
    sizes = (*row.shape, 0, 0, 0) if row.is_limit else (0, 0, 0, *row.shape)
    types = (f"matrix_type::{name}" for name in (row.a, row.b, row.sums, row.sums))
    scales = (f"matrix_type::{row.scales.type}", str(row.scales.block)) if row.scales else ()
    return ", ".join((*map(str, sizes), *types, *scales))


def either(names: Iterable[str]) -> str:
    return "|".join(dict.fromkeys(names))


def by_scales(describe: Callable[[Sequence[Combination]], str], rows: Sequence[Combination]) -> str:
    """Describes the unscaled rows, and then those with each kind of scales."""
    return "; ".join(
        (f"with {scales}, " if scales else "")
        + describe([row for row in rows if row.scales == scales])
        for scales in dict.fromkeys(row.scales for row in rows)
    )


def describe_types(rows: Sequence[Combination]) -> str:
    """Such as "fp16 x fp16 -> fp16|fp32, sint8|uint8 x sint8|uint8 -> sint32"."""
    families = defaultdict(list)
    for row in rows:
        families[either(other.b for other in rows if other.a == row.a)].append(row.sums)
    return ", ".join(f"{names} x {names} -> {either(sums)}" for names, sums in families.items())


def describe_widths(widths: Sequence[int]) -> str:
    if len(widths) == 1:
        return str(widths[0])
    step = widths[-1] - widths[-2]
    listed = list(map(str, widths))
    # Keep what comes before the evenly spaced tail, and two of the tail to show its step.
    tail = next(i for i, n in enumerate(widths) if n + step * (len(widths) - 1 - i) == widths[-1])
    if len(widths) - tail > 4:
        listed[tail + 2 : -1] = ["..."]
    return f"{{{','.join(listed)}}}"


def describe_shapes(rows: Sequence[Combination]) -> str:
    """Such as "fp16|bf16: 16x8x16 64x{8,16,...,256}x16; fp64: 8x8x4"."""
    by_type = defaultdict(list)
    for row in rows:  # FP8 has fewer shapes beside e2m1, so those pairs count as e2m1's.
        by_type[row.b if row.b == "e2m1" else row.a].append(row)
    types_by_shapes = defaultdict(list)
    for a, alike in by_type.items():
        widths = defaultdict(set)
        for row in alike:
            m, n, k = row.shape
            widths["up to " * row.is_limit, m, k].add(n)
        shapes = " ".join(
            f"{limit}{m}x{describe_widths(sorted(ns))}x{k}" for (limit, m, k), ns in widths.items()
        )
        types_by_shapes[shapes].append(a)
    return "; ".join(f"{either(types)}: {shapes}" for shapes, types in types_by_shapes.items())


def row_notes(built: Sequence[Instance]) -> list[tuple[str, str]]:
    """For each row of each target in turn, its instruction and the operations that issue it."""
    users = defaultdict(set)
    for instance in built:
        for wanted in instance.matrix_products:
            target = instance.target.name
            users[target, find_combination(target, wanted)].add(instance.operation.name)
    return [
        (row.instruction, ";".join(sorted(users[target, row])))
        for target, rows in COMBINATIONS.items()
        for row in rows
    ]
