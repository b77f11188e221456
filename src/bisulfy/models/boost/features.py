"""Describes a CpG by families of features, all of which read the same on either strand.

A model file holds weights for exactly these columns: changing them needs a new format version.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bisulfy.arrays import Bytes, Floats, Ints
from bisulfy.models.boost.kernels import Singles, tally_words
from bisulfy.models.boost.motifs import MOTIFS, affinities
from bisulfy.models.encoding import UNKNOWN, crop

A, C, G, T = range(4)
# The length of the words, and the distance over which their weight falls by a factor of e.
WORDS = ((3, 20), (4, 60), (5, 200))
SMALLEST_RADIUS = 8
# The preferences of the methyltransferases reach a few bases, and those of a nucleosome 80.
CONTEXT_BASES, CONTEXT_PAIRS, SPACING = 10, 4, 80
NEIGHBOURS = (1, 2, 4, 8)


@dataclass(frozen=True)
class Family:
    """Columns in one unit, which are scaled together and credited together.

    `prior` is the spread expected of its effect on the log odds, and `likeness` is its weight in
    the distance between two flanks.
    """

    name: str
    values: Singles
    prior: float
    likeness: float = 0.0


def describe(codes: Bytes) -> list[Family]:
    """Give the families for flanks of an even width, with those that have a likeness first."""
    codes = np.ascontiguousarray(codes)
    arms = _arms(codes)
    families = [*_composition(arms), *_context(arms), *_motifs(codes), *_words(codes)]
    return sorted(families, key=lambda family: not family.likeness)


def word_counts(codes: Bytes, k: int) -> Singles:
    """Count the words of `k` bases in each row. A word's column is its value in base 4."""
    return _tally(codes, k, np.arange(4**k), np.zeros(codes.shape[1], int), 1, 4**k)


def _arms(codes: Bytes) -> Bytes:
    """Give what follows the CpG on each strand, in the shape (flank, strand, distance)."""
    half = codes.shape[1] // 2
    before = codes[:, : half - 1][:, ::-1]
    return np.stack([codes[:, half + 1 :], before ^ (before != UNKNOWN) * np.uint8(3)], axis=1)


def _composition(arms: Bytes) -> Iterator[Family]:
    """Describe nested windows about the CpG, and the rings between them on either side."""
    reach = np.arange(arms.shape[2]) // SMALLEST_RADIUS
    ring_of = np.frexp(reach)[1]
    rings = ring_of.max(initial=0) + 1
    pairs = _tally(arms, 2, np.arange(16), 16 * ring_of, 1, 16 * rings)
    sides = pairs.reshape(len(arms), 2, rings, 4, 4)
    windows = sides.sum(axis=1).cumsum(axis=1)

    cpgs, strong = _cpg_density(windows), _gc_content(windows)
    decayed = (windows[..., T, G] + windows[..., C, A] + 1) / (windows[..., C, G] + 1)
    yield Family("CpG density", cpgs, 0.4, 0.3)
    yield Family("G+C content", strong, 0.4, 0.3)
    yield Family("CpG observed/expected", cpgs - 2 * np.log(strong), 0.4, 0.3)
    yield Family("CpG decay to TpG and CpA", np.log(decayed), 0.4, 0.3)
    yield Family("CpG density by side", _unsided(_cpg_density(sides)), 0.4, 0.35)
    yield Family("G+C content by side", _unsided(_gc_content(sides)), 0.4, 0.35)

    # Transcription leaves more G and T than C and A on its coding strand.
    bases = sides.sum(axis=4).cumsum(axis=2)
    one_strand = bases[:, 0] + bases[:, 1, :, ::-1]
    skews = np.float32([[-1, 0, 0, 1], [0, -1, 1, 0], [-1, -1, 1, 1], [1, -1, 1, -1]])
    skewed = abs(one_strand @ skews.T) / np.sqrt(one_strand.sum(axis=2, keepdims=True) + 1)
    yield Family("strand skew", skewed[:, -3:].reshape(len(arms), -1), 0.3, 0.3)


def _cpg_density(pairs: Singles) -> Singles:
    # The pseudocounts are those of 50 bases of a mammal's genome.
    return np.log((pairs[..., C, G] + 0.5) / (pairs.sum(axis=(-2, -1)) + 50))


def _gc_content(pairs: Singles) -> Singles:
    return (pairs[..., C : G + 1, :].sum(axis=(-2, -1)) + 1) / (pairs.sum(axis=(-2, -1)) + 2)


def _unsided(values: Singles) -> Singles:
    """Replace each feature of the two sides by the smaller and the larger."""
    return np.hstack([values.min(axis=1), values.max(axis=1)])


def _context(arms: Bytes) -> Iterator[Family]:
    """Describe the bases and the CpGs at each distance."""
    adjacent = _by_distance(arms, 1, CONTEXT_BASES)
    yield Family("adjacent bases", adjacent[:, :12], 0.3, 0.55)
    yield Family("nearby bases", adjacent[:, 12:], 0.3)
    yield Family("nearby base pairs", _by_distance(arms, 2, CONTEXT_PAIRS), 0.3)
    near = arms[:, :, : SPACING + 1]
    cpgs = (near[..., :-1] == C) & (near[..., 1:] == G)
    yield Family("CpG spacing", cpgs.sum(axis=1, dtype=np.float32), 0.3)
    passed = cpgs.cumsum(axis=2, dtype=np.uint8)
    distances = np.stack([(passed < count).sum(axis=2) for count in NEIGHBOURS], axis=2)
    yield Family("nearest CpGs", np.log1p(_unsided(distances.astype(np.float32))), 0.4, 0.4)


def _by_distance(arms: Bytes, k: int, distances: int) -> Singles:
    near = arms[:, :, : distances + k - 1]
    offsets = 4**k * np.arange(distances)
    return _tally(near, k, np.arange(4**k), offsets, 1, 4**k * distances).sum(axis=1)


def _motifs(codes: Bytes) -> Iterator[Family]:
    for name, values in zip(MOTIFS, affinities(codes).transpose(2, 0, 1), strict=True):
        yield Family(f"{name} motif", values, 0.2, 0.125)


def _words(codes: Bytes) -> Iterator[Family]:
    yield Family("4-mers of the whole flank", _word_roots(codes, 4, np.inf), 0.5, 1.0)
    for k, reach in WORDS:
        roots = _word_roots(crop(codes, 8 * reach), k, reach)
        yield Family(f"{k}-mers within about {reach} bases", roots, 0.4)


def _word_roots(codes: Bytes, k: int, reach: float) -> Singles:
    """Give the root of each word's share, which makes rare and common words equally noisy."""
    starts = max(codes.shape[1] - k + 1, 0)
    weights = np.exp(-abs(np.arange(starts) - (starts - 1) / 2) / reach)
    columns = _either_strand(k)
    tallies = _tally(codes, k, columns, np.zeros(starts, int), weights, columns.max() + 1)
    tallies /= tallies.sum(axis=1, keepdims=True) + 1
    return np.sqrt(tallies, out=tallies)


@functools.cache
def _either_strand(k: int) -> Ints:
    """Number the words so that each shares its number with its reverse complement."""
    words = np.arange(4**k)
    mirrored = words[::-1].reshape((4,) * k).T.ravel()
    return np.unique(np.minimum(words, mirrored), return_inverse=True)[1]


def _tally(
    codes: Bytes, k: int, columns: Ints, offsets: Ints, weights: Floats | float, size: int
) -> Singles:
    """Replace the last axis of `codes` by `size` tallies, as `tally_words` makes them."""
    *shape, width = codes.shape
    rows = np.ascontiguousarray(codes).reshape(np.prod(shape), width)
    tallies = np.zeros((len(rows), size), np.float32)
    spread = np.full(len(offsets), weights, np.float32)
    tally_words(rows, k, columns.astype(np.uint32), offsets.astype(np.uint32), spread, tallies)
    return tallies.reshape(*shape, size)
