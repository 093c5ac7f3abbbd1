#!/usr/bin/env python3
"""Checks the machine code of a build's GPU instances, without a GPU.

In each compiled file, the kernels must issue exactly the sets of matrix instructions that the
generator gives its instances. No tuned kernel of an untimed target may use scratch memory, and
static shared memory must fit. Dynamic shared memory is not in the code; each kernel checks its own
with a static_assert. On AMD, every path to a barrier must wait for its LDS accesses, decode has no
flat loads, and the tuned main loops' counts are printed and must keep to their budgets.
"""

import argparse
import json
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from codegen.targets import TARGETS, Target
from scripts.amd_barriers import unguarded_barriers
from scripts.amd_budgets import BUDGETS
from scripts.amd_loops import main_loop
from scripts.code_objects import AmdReader, Kernel, NvidiaReader

# Where a GPU has timed the kernels, the time says whether a spill matters.
TIMED_TARGETS = ("sm_90",)
# Dot products of the other types are plain multiply-adds.
DOT_PRODUCTS = {"DotProducts<Fp16,": "v_dot2", "DotProducts<signed char,": "v_dot4"}


@dataclass
class Unit:
    """One compiled file."""

    path: Path
    target: Target
    instructions: set[frozenset[str]] = field(default_factory=set)  # Each kernel's
    instances: list[str] = field(default_factory=list)


def units_of(build: Path) -> list[Unit]:
    commands = json.loads((build / "compile_commands.json").read_text(encoding="utf-8"))
    objects = {
        Path(entry["file"]).stem: Path(entry["directory"], found[1])
        for entry in commands
        if (found := re.search(r" -o (\S+)", entry["command"]))
    }
    manifest = json.loads((build / "generated/manifest.json").read_text(encoding="utf-8"))
    units: dict[str, Unit] = {}
    for instance in manifest["instances"]:
        name, target = instance["unit"], TARGETS[instance["target"]]
        if target.family != "cpu":
            unit = units.setdefault(name, Unit(objects[name], target))
            unit.instructions.update(map(frozenset, instance["instructions"]))
            unit.instances.append(instance["name"])
    return list(units.values())


def kernel_faults(kernel: Kernel, target: Target) -> Iterator[str]:
    is_fallback = re.search(r"DotProducts<|_general(_|\b)", kernel.name)
    if kernel.scratch_bytes and not is_fallback and target.name not in TIMED_TARGETS:
        yield f"uses {kernel.scratch_bytes} bytes of scratch memory"
    if kernel.shared_bytes > target.shared_bytes:
        yield f"has {kernel.shared_bytes} bytes of shared memory, of {target.shared_bytes}"
    if kernel.is_serialized:
        yield "waits for each wgmma in turn; see the assembler's note C7510 or C7512"
    for address in unguarded_barriers(kernel.disassembly):
        yield f"can reach the barrier at {address:#x} with an LDS access outstanding"
    if kernel.wave_size != target.wave_size:
        yield f"has waves of {kernel.wave_size}, and not {target.wave_size}"
    if target.family == "amd":
        if "decode_kernel<" in kernel.name and "flat_load" in kernel.disassembly:
            yield "has flat loads, which hold up its waits for LDS"
        for marker, prefix in DOT_PRODUCTS.items():
            if marker in kernel.name and not any(op.startswith(prefix) for op in kernel.opcodes):
                yield f"has no {prefix} instruction"


def faults(unit: Unit, kernels: Sequence[Kernel], wanted: set[frozenset[str]]) -> Iterator[str]:
    if not kernels:
        yield "holds no kernel"
    found = {frozenset(kernel.matrix_opcodes) for kernel in kernels}
    for opcodes in filter(None, wanted - found):
        yield f"lacks a kernel whose matrix instructions are {sorted(opcodes)}"
    for opcodes in filter(None, found - wanted):
        yield f"has a kernel with {sorted(opcodes)}, which no instance declares"
    for kernel in kernels:
        yield from (f"{kernel.name} {fault}" for fault in kernel_faults(kernel, unit.target))


def report_loops(unit: Unit, kernels: Sequence[Kernel]) -> Iterator[str]:
    """Prints the counts, and yields the faults."""
    for instance in sorted(BUDGETS.keys() & unit.instances):
        budget = BUDGETS[instance]
        found = [kernel for kernel in kernels if budget.matches(kernel.name)]
        if not found:
            yield f"{instance} has no kernel that its budget's pattern matches"
        for kernel in found:
            loop = main_loop(kernel.disassembly)
            counts = (f"{count:g} {name}" for name, count in budget.counts(loop).items())
            print(f"{instance}: {', '.join(counts)}")
            yield from (f"{instance} {fault}" for fault in budget.faults(loop))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a folder with an optimised GPU build")
    parser.add_argument("--only", default="", help="check the files whose name holds this text")
    arguments = parser.parse_args()
    if not (arguments.build / "compile_commands.json").is_file():
        parser.error(f"{arguments.build} is not a configured build folder")
    units = [unit for unit in units_of(arguments.build) if arguments.only in unit.path.name]
    if not units:
        parser.error(f"{arguments.build} has no such GPU instances")
    if missing := [unit.path for unit in units if not unit.path.is_file()]:
        parser.error(f"{missing[0]} is missing; build the library first")

    reader = AmdReader(arguments.build) if units[0].target.family == "amd" else NvidiaReader()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        contents = list(pool.map(lambda unit: reader.kernels(unit.path, unit.target), units))

    complaints = []
    targets_of = defaultdict(set)
    for unit, kernels in zip(units, contents, strict=True):
        wanted = {
            frozenset(reader.opcode(instruction, unit.target) for instruction in instructions)
            for instructions in unit.instructions
        }
        complaints += [f"{unit.path.name}: {fault}" for fault in faults(unit, kernels, wanted)]
        complaints += report_loops(unit, kernels)
        for kernel in kernels:
            targets_of[kernel.symbol].add(unit.target.name)
    # The linker would merge their stubs, and a launch would find only one target's code.
    complaints += [
        f"{symbol} has one name for {' and '.join(sorted(targets))}; make it depend on Target"
        for symbol, targets in targets_of.items()
        if len(targets) > 1
    ]
    print(f"{len(targets_of)} kernels in {len(units)} files")
    if complaints:
        sys.exit("\n".join(complaints))


if __name__ == "__main__":
    main()
