"""Verifies, then times, quantkernels and every installed peer, and draws the results."""

import argparse
import pkgutil
import re
import sys
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path

from benchmarks import operations, results
from benchmarks.libraries import OURS, PEERS
from benchmarks.results import Result, Status, UsageError

OPERATIONS = [module.name for module in pkgutil.iter_modules(operations.__path__)]
ROOT = Path(__file__).parents[1]


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    for option, metavar, text in (
        ("--operations", "NAME", f"any of {', '.join(OPERATIONS)} (default: all)"),
        ("--peers", "NAME", f"none, or any of {', '.join(PEERS)} (default: all)"),
        ("--only", "WORD", "only cases whose heading, variant and shape hold all these words"),
    ):
        add(option, nargs="+", action="extend", metavar=metavar, help=text)
    add("--device", help="cpu, gpu or gpu:N (default: the first GPU, or else the CPU)")
    add("--out", type=Path, metavar="FOLDER", help="for the results (default: build/benchmarks)")
    saved = parser.add_mutually_exclusive_group().add_argument
    saved("--redraw", type=Path, metavar="CSV", help="draw a saved run's report; measure nothing")
    saved("--publish", type=Path, metavar="CSV", help="put a saved run into docs/performance.md")
    options = parser.parse_args(arguments)

    if options.redraw or options.publish:
        unused = ["operations", "peers", "only", "device"] + (["out"] if options.publish else [])
        if given := [name for name in unused if getattr(options, name) is not None]:
            parser.error(f"--{given[0]} has no effect on a saved run; leave it out")
    options.out = options.out or ROOT / "build" / "benchmarks"
    return options


def split(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(word for text in texts for word in re.split(r"[\s,;]+", text) if word)


def choose(option: str, texts: Sequence[str] | None, names: Sequence[str]) -> tuple[str, ...]:
    """The names that were asked for, in their usual order; all of them by default."""

    def plain(name: str) -> str:
        return re.sub(r"[-_.]", "", name.lower())

    words = split(texts or names) or ("",)
    for word in words:
        if plain(word) not in map(plain, names):
            raise UsageError(f'{option} has "{word}"; choose from {", ".join(names)}')
    return tuple(name for name in names if plain(name) in map(plain, words))


def require(*modules: str) -> None:
    if absent := [module for module in modules if find_spec(module) is None]:
        packages = ["." if module == OURS else module for module in absent]
        raise UsageError(f"{absent[0]} is not installed; run: pip install {' '.join(packages)}")


def measure(options: argparse.Namespace) -> list[Result]:
    chosen = choose("--operations", options.operations, OPERATIONS)
    peers = choose("--peers", options.peers, [*PEERS, "none"])
    require("torch", OURS)
    # Imported late: PyTorch takes seconds to load, and a saved run is drawn without it.
    from benchmarks import machine, session
    from benchmarks.selection import Selection

    device = machine.choose_device(options.device)
    selection = Selection(device, chosen, peers, split(options.only or ()))
    selection.cases()  # Refuses an empty selection before an earlier run's file is replaced.
    options.out.mkdir(parents=True, exist_ok=True)
    return results.save(session.run(selection), options.out / "results.csv")


def verdict(measured: Sequence[Result]) -> int:
    ours = [result for result in measured if result.library == OURS]
    failed = [result for result in ours if result.status == Status.FAILED]
    for result in failed:
        title = f"{result.figure}, {result.variant}, {result.shape}"
        print(f"FAILED: {title}: {result.note}", file=sys.stderr)
    if ours and all(result.status == Status.REFUSED for result in ours):
        raise UsageError(f"quantkernels refused every case: {ours[0].note}")
    return 1 if failed else 0


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse(arguments)
    try:
        require("matplotlib")
        from benchmarks.report import pages

        if options.publish:
            print(pages.publish(results.load(options.publish), ROOT / "docs" / "performance.md"))
            return 0
        measured = results.load(options.redraw) if options.redraw else measure(options)
        print(pages.write_report(measured, options.out))
        return verdict(measured)
    except (UsageError, OSError) as error:
        print(f"benchmarks: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
