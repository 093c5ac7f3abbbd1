"""Reads one AMD kernel's instructions and branches out of llvm-objdump's text."""

import re
from typing import NamedTuple

# The text, the address, and a branch's offset within the kernel.
LINE = re.compile(r"(?m)^\s*(\S.*?)\s*// ([0-9A-F]+):.*?(?:<\S+?(?:\+0x([0-9a-f]+))?>)?$")
BARRIER = re.compile(r"s_barrier(_signal)?\b")
BRANCH = re.compile(r"s_c?branch")
NO_FALLTHROUGH = re.compile(r"s_branch|s_endpgm|s_setpc")


class Instruction(NamedTuple):
    address: int
    text: str
    target: int | None
    """The address that a branch goes to."""


def read_listing(disassembly: str) -> list[Instruction]:
    lines = [(int(at, 16), text, int(to or "0", 16)) for text, at, to in LINE.findall(disassembly)]
    return [
        Instruction(address, text, lines[0][0] + offset if BRANCH.match(text) else None)
        for address, text, offset in lines
    ]
