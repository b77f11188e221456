"""Counts the words of flanks, weighted or sorted by where they lie."""

import functools
import math

import numpy as np
from numpy.typing import NDArray

from bisulfy.core.arrays import Bytes, Floats, Floats32, Ints
from bisulfy.core.jit import kernel
from bisulfy.models.encoding import UNKNOWN


def word_counts(codes: Bytes, k: int, weights: Floats | float = 1.0) -> Floats32:
    """Replace the last axis by the count of each word, at its value in base 4."""
    return _tally(codes, k, np.arange(4**k), np.zeros(codes.shape[-1], int), weights)


def binned_counts(codes: Bytes, k: int, bins: Ints) -> Floats32:
    """Count the words of each bin apart. `bins` is by start; any later words are left out."""
    return _tally(codes[..., : len(bins) + k - 1], k, np.arange(4**k), bins, 1.0)


def unstranded_counts(codes: Bytes, k: int, reach: float) -> Floats32:
    """Count each word with its reverse complement, under weights that fall from the centre."""
    weights = falling_weights(codes.shape[-1], k, reach)
    return _tally(codes, k, either_strand(k), np.zeros(len(weights), int), weights)


def falling_weights(width: int, k: int, reach: float) -> Floats:
    """Give each start of a word a weight that falls by a factor of e over `reach` bases."""
    starts = np.arange(width - k + 1)
    return np.asarray(np.exp(-abs(starts - (width - k) / 2) / reach))


@functools.cache
def either_strand(k: int) -> Ints:
    """Number the words so that each shares its number with its reverse complement."""
    words = np.arange(4**k)
    mirrored = words[::-1].reshape((4,) * k).T.ravel()
    return np.unique(np.minimum(words, mirrored), return_inverse=True)[1]


def _tally(codes: Bytes, k: int, columns: Ints, bins: Ints, weights: Floats | float) -> Floats32:
    *shape, width = codes.shape
    rows = np.require(codes, requirements=["C", "W"]).reshape(math.prod(shape), width)
    words = columns.max() + 1
    tallies = np.zeros((len(rows), words * (bins.max(initial=0) + 1)), np.float32)
    offsets, spread = (words * bins).astype(np.uint32), np.full(len(bins), weights, np.float32)
    _tally_words(rows, k, columns.astype(np.uint32), offsets, spread, tallies)
    return tallies.reshape(*shape, -1)


@kernel
def _tally_words(
    codes: Bytes,
    k: int,
    columns: NDArray[np.uint32],
    offsets: NDArray[np.uint32],
    weights: Floats32,
    tallies: Floats32,
) -> None:
    """Add the weight of each word's position to its column, shifted by the position's offset.

    A word is kept as a rolling number in base 4, and counts once `k` known bases are in it:

        bases   A   C   G   N   T   A        k = 2
        known   1   2   3   0   1   2
        word        AC  CG          TA
        value       1   6           12       tallies[row, offsets[start] + columns[value]]
        start       0   1           4

    The mask keeps a value under 4**k, the length of `columns`. `offsets` and `weights` need an
    entry for each start, which the callers of `_tally` ensure by the length of `bins`. A row of
    `tallies` has all the columns for each bin up to the highest.
    """
    mask = np.uint32(4**k - 1)
    for row in range(len(codes)):
        word = np.uint32(0)
        known = 0
        for end in range(codes.shape[1]):
            code = codes[row, end]
            word = np.uint32((word << 2 | code & 3) & mask)
            known = 0 if code == UNKNOWN else known + 1
            if known >= k:
                start = np.uint32(end + 1 - k)
                tallies[row, offsets[start] + columns[word]] += weights[start]
