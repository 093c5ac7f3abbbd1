"""INSTANCE_FILTER=cover: few GPU instances that between them have every kernel and instruction."""

import zlib
from collections import defaultdict
from collections.abc import Hashable, Iterable

from codegen.matrix import COMBINATIONS
from codegen.model import Instance

WORD = "cover"


def traits(instance: Instance) -> set[Hashable]:
    """What some instance of each operation and target must have."""
    kernel = instance.kernel.name
    if instance.target.is_variant:
        return {kernel}
    if instance.kernel.is_dl and COMBINATIONS[instance.target.name]:
        return {kernel}  # The target that has no matrix units covers the rest of it.
    return {
        instance.source,
        instance.scale_mode,
        *((kernel, product) for product in instance.matrix_products),
        *(
            (role, dtype.name, instance.kernel.is_groupwise)
            for role, dtype in instance.types.items()
        ),
    }


def cover_greedily(instances: Iterable[Instance]) -> Iterable[Instance]:
    # A checksum breaks ties, so that the targets take different combinations.
    shuffled = sorted(instances, key=lambda instance: zlib.crc32(instance.name.encode()))
    candidates = [(instance, traits(instance)) for instance in shuffled]
    missing = set().union(*(own for _, own in candidates))
    while missing:
        instance, own = max(candidates, key=lambda candidate: len(candidate[1] & missing))
        missing -= own
        yield instance


def cover(instances: Iterable[Instance]) -> frozenset[str]:
    """The names of the chosen ones."""
    groups = defaultdict(list)
    for instance in instances:
        if instance.target.family != "cpu":
            groups[instance.operation.name, instance.target].append(instance)
    return frozenset(chosen.name for group in groups.values() for chosen in cover_greedily(group))
