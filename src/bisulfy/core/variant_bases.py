"""The bases of variants: where two alleles part, and their form in arrays of numbers."""

from collections.abc import Sequence
from itertools import takewhile
from operator import eq

from bisulfy.core.dna import BASES

PACKED_BASES = 14


def pack_bases(bases: str) -> int:
    """Give the first `PACKED_BASES` as a number, at two bits each from the lowest."""
    return sum(max(BASES.find(base), 0) << 2 * i for i, base in enumerate(bases[:PACKED_BASES]))


def unpack_bases(packed: int, length: int) -> str:
    """Give the bases back, with N for those that were not kept."""
    kept = "".join(BASES[packed >> 2 * i & 3] for i in range(min(length, PACKED_BASES)))
    return kept.ljust(length, "N")


def shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    """Count the bases with which both sequences start."""
    return sum(takewhile(bool, map(eq, first, second)))
