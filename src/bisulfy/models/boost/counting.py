"""Counts the words of flanks, weighted or sorted by where they lie."""

import functools
import math

import numpy as np

from bisulfy.core.arrays import Bytes, Floats, Ints
from bisulfy.models.boost.kernels import Singles, tally_words


def word_counts(codes: Bytes, k: int, weights: Floats | float = 1.0) -> Singles:
    """Replace the last axis by the count of each word, at its value in base 4."""
    return _tally(codes, k, np.arange(4**k), np.zeros(codes.shape[-1], int), weights)


def binned_counts(codes: Bytes, k: int, bins: Ints) -> Singles:
    """Count the words of each bin apart. `bins` is by start; any later words are left out."""
    return _tally(codes[..., : len(bins) + k - 1], k, np.arange(4**k), bins, 1.0)


def unstranded_counts(codes: Bytes, k: int, reach: float) -> Singles:
    """Count each word with its reverse complement, under weights that fall from the centre."""
    weights = falling_weights(codes.shape[-1], k, reach)
    return _tally(codes, k, _either_strand(k), np.zeros(len(weights), int), weights)


def falling_weights(width: int, k: int, reach: float) -> Floats:
    """Give each start of a word a weight that falls by a factor of e over `reach` bases."""
    starts = np.arange(width - k + 1)
    return np.asarray(np.exp(-abs(starts - (width - k) / 2) / reach))


@functools.cache
def _either_strand(k: int) -> Ints:
    """Number the words so that each shares its number with its reverse complement."""
    words = np.arange(4**k)
    mirrored = words[::-1].reshape((4,) * k).T.ravel()
    return np.unique(np.minimum(words, mirrored), return_inverse=True)[1]


def _tally(codes: Bytes, k: int, columns: Ints, bins: Ints, weights: Floats | float) -> Singles:
    *shape, width = codes.shape
    rows = np.require(codes, requirements=["C", "W"]).reshape(math.prod(shape), width)
    words = columns.max() + 1
    tallies = np.zeros((len(rows), words * (bins.max(initial=0) + 1)), np.float32)
    offsets, spread = (words * bins).astype(np.uint32), np.full(len(bins), weights, np.float32)
    tally_words(rows, k, columns.astype(np.uint32), offsets, spread, tallies)
    return tallies.reshape(*shape, -1)
