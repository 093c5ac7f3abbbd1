"""Finds the barriers that an AMD wave can reach while its LDS reads or writes are outstanding.

s_barrier does not wait for them, so another wave could overwrite what this one has yet to read.
"""

import re
from collections import defaultdict
from collections.abc import Mapping

# As llvm-objdump prints it: the text, the address, and a branch's offset within the kernel.
INSTRUCTION = re.compile(r"(?m)^\s*(\S.*?)\s*// ([0-9A-F]+):.*?(?:<\S+?(?:\+0x([0-9a-f]+))?>)?$")
BARRIER = re.compile(r"s_barrier(_signal)?\b")
LDS_ACCESS = re.compile(r"ds_(?!b?permute|swizzle)")
LDS_WAIT = re.compile(r"s_waitcnt .*lgkmcnt\(0\)|s_wait_(\w+_)?dscnt 0x(0|\w+00)$")
BRANCH = re.compile(r"s_c?branch")
NO_FALLTHROUGH = re.compile(r"s_branch|s_endpgm|s_setpc")


def unguarded_barriers(disassembly: str) -> list[int]:
    """Their addresses, over every path through one kernel."""
    listing = [(int(at, 16), text, to) for text, at, to in INSTRUCTION.findall(disassembly)]
    text_at = {address: text for address, text, _ in listing}
    long_jumps = [address for address, text in text_at.items() if text.startswith("s_setpc")]
    sources = defaultdict(list)
    for index, (address, text, offset) in enumerate(listing):
        if BRANCH.match(text):
            sources[listing[0][0] + int(offset or "0", 16)].append(address)
        if index + 1 < len(listing):
            # A long jump's target is computed, so it may be any block that nothing falls into.
            sources[listing[index + 1][0]] += (
                long_jumps if NO_FALLTHROUGH.match(text) else [address]
            )
    return [
        address
        for address, text in text_at.items()
        if BARRIER.match(text) and follows_access(address, text_at, sources)
    ]


def follows_access(
    barrier: int, text_at: Mapping[int, str], sources: Mapping[int, list[int]]
) -> bool:
    """Walks back along each path until it meets a wait."""
    pending, seen = [barrier], {barrier}
    while pending:
        for address in set(sources[pending.pop()]) - seen:
            seen.add(address)
            if LDS_ACCESS.match(text_at[address]):
                return True
            if not LDS_WAIT.match(text_at[address]):
                pending.append(address)
    return False
