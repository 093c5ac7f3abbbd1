"""Which of a model's modules a `skip` option names."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from torch.nn import Module


def find_skipped(operation: str, model: Module, skip: object) -> set[Module]:
    skipped: set[Module] = set()
    if skip is None:
        return skipped
    for pattern in skip if isinstance(skip, Iterable) and not isinstance(skip, str) else [skip]:
        if not isinstance(pattern, str):
            raise ValueError(
                f"{operation}: skip has a value of type {type(pattern).__name__}; use modules' "
                'names, such as "down_proj"'
            )
        matched = [
            module
            for name, module in model.named_modules(remove_duplicate=False)
            if fnmatchcase(f".{name}", f"*.{pattern}")
        ]
        if not matched:
            raise ValueError(
                f"{operation}: skip has {pattern!r}, which names no module; see print(model)"
            )
        skipped.update(inner for module in matched for inner in module.modules())
    return skipped
