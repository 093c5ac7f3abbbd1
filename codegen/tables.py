"""Reads an operation's TOML table and expands each row into its combinations."""

import itertools
import tomllib
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from codegen.dtypes import DTYPES, DType
from codegen.errors import GeneratorError
from codegen.model import Instance, Kernel, Operation
from codegen.targets import GROUPS

T = TypeVar("T")
LARGEST_TILE_VALUE = 2**31 - 1


def fields_of(
    what: str, value: object, expected: Collection[str], optional: Collection[str] = ()
) -> Mapping[str, object]:
    if not isinstance(value, dict):
        raise GeneratorError(f"{what} is {value!r}, but must be a table of {', '.join(expected)}")
    for name in value:
        if name not in expected and name not in optional:
            known = ", ".join((*expected, *optional))
            raise GeneratorError(f"{what} has the unknown field {name!r}; its fields are {known}")
    for name in expected:
        if name not in value:
            raise GeneratorError(f"{what} lacks the field {name!r}")
    return value


def choice(what: str, word: object, known: Mapping[str, T]) -> T:
    if not isinstance(word, str) or word.lower() not in known:
        raise GeneratorError(f"{what} cannot be {word!r}; choose from {', '.join(known)}")
    return known[word.lower()]


def choices(what: str, value: object, known: Mapping[str, T]) -> list[T]:
    """A list of names, or one name by itself."""
    listed = value if isinstance(value, list) else [value]
    if not listed:
        raise GeneratorError(f"{what} is empty; choose from {', '.join(known)}")
    chosen = [choice(what, word, known) for word in listed]
    for index, word in enumerate(listed):
        if chosen[index] in chosen[:index]:
            raise GeneratorError(f"{what} lists {word!r} twice")
    return chosen


def read_tile(value: object, kernel: Kernel) -> dict[str, int]:
    given = fields_of("tile", value, kernel.tile_fields)
    tile = {}
    for name in kernel.tile_fields:
        size = given[name]
        if type(size) is not int or not 0 < size <= LARGEST_TILE_VALUE:
            raise GeneratorError(f"tile.{name} is {size!r}, but must be a positive 32-bit integer")
        tile[name] = size
    return tile


def read_types(value: object, operation: Operation) -> list[dict[str, DType]]:
    """Every combination of a row's types."""
    given = fields_of("types", value, operation.roles, operation.optional_roles)
    roles = [role for role in (*operation.roles, *operation.optional_roles) if role in given]
    listed = [choices(f"types.{role}", given[role], DTYPES) for role in roles]
    return [
        {
            role: dtype
            for role, dtype in zip(roles, chosen, strict=True)
            if role in operation.roles or dtype != chosen[0]
        }
        for chosen in itertools.product(*listed)
    ]


def expand_row(operation: Operation, value: object, rows_seen: Counter[str]) -> list[Instance]:
    """Every combination, legal or not. A row with no legal one is a mistake."""
    modes = {mode.key: mode for mode in operation.scale_modes}
    expected = ["kernel", "targets", "types", *["scales"] * bool(modes), "tile"]
    row = fields_of("the row", value, expected)
    kernel = choice("kernel", row["kernel"], {kernel.name: kernel for kernel in operation.kernels})
    groups = choices("targets", row["targets"], GROUPS)
    combinations = read_types(row["types"], operation)
    scales = choices("scales", row["scales"], modes) if modes else [None]
    tile = read_tile(row["tile"], kernel)

    # Numbered per kernel, so that editing or appending a row leaves the other files as they are.
    rows_seen[kernel.name] += 1
    stem = f"{operation.name}_{kernel.name}_{rows_seen[kernel.name]}"
    instances = [
        Instance(
            operation=operation,
            kernel=kernel,
            types=types,
            scale_mode=scale_mode,
            tile=tile,
            target=target,
            source=f"{stem}_{target.suffix}",
        )
        for target in dict.fromkeys(itertools.chain(*groups))
        for types in combinations
        for scale_mode in scales
    ]
    if all(instance.broken_rule for instance in instances):
        first = instances[0]
        raise GeneratorError(
            f"no combination is legal; {first.name} breaks the rule that {first.broken_rule}"
        )
    return instances


def read_rows(path: Path) -> list[object]:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise GeneratorError(f"{path}: {error.strerror}") from None
    except (UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise GeneratorError(f"{path}: {error}") from None
    rows = fields_of(str(path), table, ["row"])["row"]
    if not isinstance(rows, list):
        raise GeneratorError(f"{path}: each row must begin with [[row]]")
    return rows


def expand_table(operation: Operation, folder: Path) -> list[Instance]:
    path = folder / f"{operation.name}.toml"
    instances: list[Instance] = []
    rows_seen: Counter[str] = Counter()
    row_of: dict[str, int] = {}
    for number, row in enumerate(read_rows(path), start=1):
        try:
            for instance in expand_row(operation, row, rows_seen):
                instances.append(instance)
                if instance.broken_rule:
                    continue
                if instance.name in row_of:
                    raise GeneratorError(
                        f"row {row_of[instance.name]} already gives {instance.name}, "
                        "which breaks the rule that names are unique"
                    )
                row_of[instance.name] = number
        except GeneratorError as error:
            raise GeneratorError(f"{path}, row {number}: {error}") from None
    return instances


def expand_tables(operations: Sequence[Operation], folder: Path) -> list[Instance]:
    names = [operation.name for operation in operations]
    for path in sorted(folder.glob("*.toml")):
        if path.stem not in names:
            raise GeneratorError(
                f"{path} is not the table of any operation ({', '.join(names)}); rename it, or "
                "add its operation to codegen/operations/"
            )
    return [instance for operation in operations for instance in expand_table(operation, folder)]
