"""The cases and contenders that a command asks for."""

from dataclasses import dataclass, replace
from importlib import import_module

import torch

from benchmarks.libraries import OURS
from benchmarks.model import Case
from benchmarks.results import UsageError


@dataclass(frozen=True)
class Selection:
    """Plain values, so that a worker process can list the same cases."""

    device: torch.device
    operations: tuple[str, ...]
    peers: tuple[str, ...]
    only: tuple[str, ...] = ()

    def cases(self) -> list[tuple[str, Case]]:
        """Each case with its operation's name."""
        chosen = []
        for operation in self.operations:
            for case in import_module(f"benchmarks.operations.{operation}").cases(self.device):
                contenders = [c for c in case.contenders if c.library in (OURS, *self.peers)]
                if contenders and self._matches(case):
                    chosen.append((operation, replace(case, contenders=contenders)))
        if not chosen:
            raise UsageError(
                f'no case matches --only "{" ".join(self.only)}"; '
                "use words from the headings and rows of docs/performance.md"
            )
        return chosen

    def _matches(self, case: Case) -> bool:
        title = f"{case.figure} {case.variant} {case.shape}".lower()
        return all(word.lower() in title for word in self.only)
