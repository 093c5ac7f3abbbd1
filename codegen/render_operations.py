"""What the templates make of the operations' argument tables."""

import re
import string
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from codegen.arguments import Argument
from codegen.errors import GeneratorError
from codegen.model import Operation

HEADERS = Path(__file__).parents[1] / "include/quantkernels"


def spell(text: str, argument: Argument, in_python: bool = False) -> str:
    return text.replace("@", argument.python if in_python and argument.python else argument.name)


def by_header(operations: Sequence[Operation]) -> dict[str, list[Operation]]:
    groups = defaultdict(list)
    for operation in operations:
        groups[operation.header].append(operation)
    return groups


def c_fields(operation: Operation) -> list[str]:
    """Those after `struct_size`, in the header's order."""
    text = (HEADERS / f"{operation.header}.h").read_text(encoding="utf-8")
    code = re.sub(r"/\*.*?\*/", "", text, flags=re.S)
    body = code.partition(f"struct qk_{operation.name}_args {{")[2].partition("}")[0]
    return re.findall(r"(\w+);", body)[1:]


def c_values(operation: Operation) -> list[str]:
    """What `to_c` initialises those fields with. Assigning by name would cost a copy of each."""
    values = {
        spell(field, argument): spell(value, argument)
        for argument in operation.signature.arguments
        for field, value in argument.kind.to_c.items()
    }
    fields = c_fields(operation)
    if lone := sorted((set(fields) - {"reserved"}) ^ set(values)):
        raise GeneratorError(
            f"{', '.join(lone)} must be both in {operation.header}.h's qk_{operation.name}_args "
            "and in its table in codegen/operations/"
        )
    return [values.get(field, "0") for field in fields]


def schema(operation: Operation) -> list[str]:
    """The slots of its PyTorch operator, which are also those of its native function."""
    signature = operation.signature
    texts = [spell(each.kind.slots, each, in_python=True) for each in signature.arguments]
    text = ", ".join(texts + ["bool in_place"] * bool(signature.in_place))
    aliases = iter(string.ascii_lowercase)
    text = re.sub("!", lambda _: f"({next(aliases)}!)?", text)
    # To PyTorch, `out` names the keyword of an out variant.
    return re.sub(r"\bout\b", "result", text).split(", ")
