"""Counts what an AMD wave issues in one turn of a kernel's main loop."""

import heapq
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

from scripts.amd_listing import BARRIER, BRANCH, NO_FALLTHROUGH, read_listing

WAVE_SIZE = 64
MFMA = re.compile(r"v_mfma_\w*?_(\d+)x(\d+)x(\d+)")
LDS_READ = re.compile(r"ds_read(2?)(?:st64)?_[biu](\d+)")
COUNTED_BY_LGKM = re.compile(r"ds_|s_load|s_buffer_load|flat_")
LGKM_WAIT = re.compile(r"s_waitcnt .*lgkmcnt\((\d+)\)")
WRITES_EXEC = re.compile(r"\w+_saveexec_|s_\w+ exec,")
REGISTER_COPY = re.compile(r"v_(mov_b\d+\w* \S+ v|pk_mov|accvgpr_)")


@dataclass(frozen=True)
class Loop:
    instructions: tuple[str, ...]

    def count(self, pattern: str | re.Pattern[str]) -> int:
        return sum(bool(re.match(pattern, text)) for text in self.instructions)

    @property
    def multiply_adds(self) -> int:
        shapes = filter(None, map(MFMA.match, self.instructions))
        return sum(int(shape[1]) * int(shape[2]) * int(shape[3]) for shape in shapes)

    @property
    def valu(self) -> int:
        return self.count("v_") - self.count(MFMA)

    @property
    def lds_read_bytes(self) -> int:
        reads = filter(None, map(LDS_READ.match, self.instructions))
        return sum(int(read[1] or 1) * int(read[2]) // 8 * WAVE_SIZE for read in reads)

    @property
    def stalls(self) -> int:
        """The waits for an LDS read that no MFMA has followed. LDS answers in order."""
        is_fresh: list[bool] = []
        stalls = [0, 0]
        for turn in range(2):  # The first leaves what is outstanding at the second's start.
            for text in self.instructions:
                if MFMA.match(text):
                    is_fresh = [False] * len(is_fresh)
                elif COUNTED_BY_LGKM.match(text):
                    is_fresh.append(bool(LDS_READ.match(text)))
                elif wait := LGKM_WAIT.match(text):
                    done = max(len(is_fresh) - int(wait[1]), 0)
                    stalls[turn] += any(is_fresh[:done])
                    del is_fresh[:done]
        return stalls[1]

    @property
    def mfmas_in_softmax(self) -> int:
        """Those that no barrier parts from an exponential. The rest overlap another wave's."""
        phases: list[list[str]] = [[]]
        for text in self.instructions:
            if BARRIER.match(text):
                phases.append([])
            phases[-1].append(text)
        if len(phases) > 1:
            phases[0] += phases.pop()
        loops = (Loop(tuple(phase)) for phase in phases)
        return sum(phase.count(MFMA) for phase in loops if phase.count("v_exp"))

    def counts(self) -> dict[str, float]:
        return {
            "MFMAs": self.count(MFMA),
            "MFMAs in the softmax": self.mfmas_in_softmax,
            "VALU": self.valu,
            "copies": self.count(REGISTER_COPY),
            "KiB of LDS reads": self.lds_read_bytes / 1024,
            "stalls": self.stalls,
        }


def main_loop(disassembly: str) -> Loop:
    """Of the cycles that load from global memory, the one with the most MFMA work and then the
    least VALU. It follows the path that the compiler laid out as the likely one, which takes the
    fewest conditional branches."""
    listing = read_listing(disassembly)
    texts = [each.text for each in listing]
    index_at = {each.address: index for index, each in enumerate(listing)}
    targets = [None if each.target is None else index_at[each.target] for each in listing]
    cycles = (likely_cycle(start, texts, targets) for start in first_mfmas(texts))
    loading = (loop for loop in cycles if loop.count("(global|buffer|flat)_load"))
    return max(loading, key=lambda loop: (loop.multiply_adds, -loop.valu), default=Loop(()))


def first_mfmas(texts: Sequence[str]) -> Iterator[int]:
    """Of each run of instructions between branches."""
    is_first = True
    for index, text in enumerate(texts):
        if BRANCH.match(text):
            is_first = True
        elif is_first and MFMA.match(text):
            is_first = False
            yield index


def is_always_taken(texts: Sequence[str], index: int) -> bool:
    """LLVM ends one side of a scalar branch by testing that EXEC, which is as it was, is not 0."""
    if not texts[index].startswith("s_cbranch_execnz"):
        return False
    block = takewhile(lambda text: not BRANCH.match(text), reversed(texts[:index]))
    return not any(map(WRITES_EXEC.match, block))


def likely_cycle(start: int, texts: Sequence[str], targets: Sequence[int | None]) -> Loop:
    """Dijkstra's search, from an instruction back to itself. Empty if there is no way."""
    came_from: dict[int, int] = {}
    pending = [(0, start + 1, start)]
    while pending and start not in came_from:
        taken, index, source = heapq.heappop(pending)
        if index in came_from or index == len(texts):
            continue
        came_from[index] = source
        falls_through = not (NO_FALLTHROUGH.match(texts[index]) or is_always_taken(texts, index))
        if falls_through:
            heapq.heappush(pending, (taken, index + 1, index))
        if (target := targets[index]) is not None:
            heapq.heappush(pending, (taken + falls_through, target, index))
    if start not in came_from:
        return Loop(())
    path = [came_from[start]]
    while path[-1] != start:
        path.append(came_from[path[-1]])
    return Loop(tuple(texts[index] for index in reversed(path)))
