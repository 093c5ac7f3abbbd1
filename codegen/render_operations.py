"""What the templates make of the operations' argument tables."""

import itertools
import string
from collections import defaultdict
from collections.abc import Sequence

from codegen.arguments import Argument
from codegen.model import Operation


def spell(text: str, argument: Argument, in_python: bool = False) -> str:
    return text.replace("@", argument.python if in_python and argument.python else argument.name)


def by_header(operations: Sequence[Operation]) -> dict[str, list[Operation]]:
    groups = defaultdict(list)
    for operation in operations:
        groups[operation.signature.header or operation.name].append(operation)
    return groups


def slots(operation: Operation) -> list[str]:
    """The arguments of its PyTorch operator, which are also those of its native function."""
    listed = [
        spell(argument.kind.slots, argument, in_python=True).split(", ")
        for argument in operation.signature.arguments
    ]
    aliases = iter(string.ascii_lowercase)
    return [
        slot.replace("!", f"({next(aliases)}!)?") if "!" in slot else slot
        for slot in itertools.chain(*listed, ["bool in_place"] * bool(operation.signature.in_place))
    ]
