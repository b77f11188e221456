"""Finds flanks that are worth aligning, by the words of 11 bases that they share."""

import numpy as np
from scipy.sparse import csr_array

from bisulfy.core.arrays import Bytes
from bisulfy.models.encoding import UNKNOWN
from bisulfy.models.words import count_long_words

SEED_LENGTH = 11


def seeds_of(codes: Bytes) -> csr_array:
    """Mark the seeds of each flank. The product of two such tables counts the shared ones."""
    seeds = count_long_words(codes, SEED_LENGTH)
    seeds.data[:] = 1
    return seeds


def other_strand(codes: Bytes) -> Bytes:
    """Give the reverse complement of each row."""
    return np.array([3, 2, 1, 0, UNKNOWN], np.uint8)[codes[:, ::-1]]


def decode(codes: Bytes) -> list[bytes]:
    """Give each row as letters, without the Ns that pad its ends."""
    return [row.tobytes().strip(b"N") for row in np.frombuffer(b"ACGTN", np.uint8)[codes]]
