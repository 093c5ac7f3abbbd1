"""Finds the barriers that an AMD wave can reach while its LDS reads or writes are outstanding.

s_barrier does not wait for them, so another wave could overwrite what this one has yet to read.
"""

import re
from collections import defaultdict
from collections.abc import Mapping

from scripts.amd_listing import BARRIER, NO_FALLTHROUGH, read_listing

LDS_ACCESS = re.compile(r"ds_(?!b?permute|swizzle)")
LDS_WAIT = re.compile(r"s_waitcnt .*lgkmcnt\(0\)|s_wait_(\w+_)?dscnt 0x(0|\w+00)$")


def unguarded_barriers(disassembly: str) -> list[int]:
    """Their addresses, over every path through one kernel."""
    listing = read_listing(disassembly)
    text_at = {address: text for address, text, _ in listing}
    long_jumps = [address for address, text in text_at.items() if text.startswith("s_setpc")]
    sources = defaultdict(list)
    for index, (address, text, target) in enumerate(listing):
        if target is not None:
            sources[target].append(address)
        if index + 1 < len(listing):
            # A long jump's target is computed, so it may be any block that nothing falls into.
            sources[listing[index + 1].address] += (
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
