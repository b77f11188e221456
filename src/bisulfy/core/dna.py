"""Bases and strands. A sequence is upper-case ASCII over A, C, G, T and N."""

from enum import IntEnum

import numpy as np

from bisulfy.core.arrays import Bools, Bytes, Ints

A, C, G, T, N = b"ACGTN"
# Stands for a base of the reference that a read lacks.
DELETED = ord("-")
BASES = "ACGT"


class Strand(IntEnum):
    """The strand of the reference that bisulfite converted."""

    TOP = 0
    BOTTOM = 1


def _table(letters: bytes, values: bytes, other: int) -> Bytes:
    table = np.full(256, other, np.uint8)
    table[list(letters)] = table[list(letters.lower())] = list(values)
    return table


# Look-up tables over any byte. They also serve `bytes.translate`.
CLEAN = _table(b"ACGTU", b"ACGTT", other=N)
COMPLEMENT = _table(b"ACGTU", b"TGCAA", other=N)
CODE = _table(b"ACGTU", bytes([0, 1, 2, 3, 3]), other=4)


def as_array(sequence: bytes | memoryview) -> Bytes:
    """View a sequence as a read-only array."""
    return np.frombuffer(sequence, np.uint8)


def reverse_complement(sequence: bytes) -> bytes:
    """Give the other strand, 5' to 3'."""
    return sequence.translate(COMPLEMENT.data)[::-1]


def are_cpgs(bases: Bytes) -> Bools:
    """Tell, for all bases but the last, which are the C of a CpG."""
    found: Bools = (bases[:-1] == C) & (bases[1:] == G)
    return found


def find_cpgs(bases: Bytes) -> Ints:
    """Give the position of the C of every CpG."""
    return np.flatnonzero(are_cpgs(bases))
