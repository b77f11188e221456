"""BLAST's first stage: seeds outside simple repeats, each extended without gaps."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from bisulfy.core.arrays import Bytes, Floats, Ints
from bisulfy.core.jit import kernel, step
from bisulfy.models.encoding import UNKNOWN
from bisulfy.models.seeds import SEED_LENGTH
from bisulfy.models.words import word_values

# blastn's defaults.
MATCH, MISMATCH, X_DROP = 2, -3, 22
_DUST_WINDOW, _DUST_LEVEL = 62, 2.0
# A seed in more places than this is part of a repeat, and would make the time quadratic.
_MOST_PLACES = 200
_NO_SEED = 4**SEED_LENGTH


class SubjectIndex(NamedTuple):
    """Rows of base codes, and where each seed lies: `places[starts[seed] : starts[seed + 1]]`."""

    subjects: Bytes
    starts: NDArray[np.int32]
    places: NDArray[np.int32]


def index_seeds(subjects: Bytes) -> SubjectIndex:
    """Index every seed that is not too common."""
    seeds = word_values(subjects, SEED_LENGTH).ravel()
    usable = (seeds != _NO_SEED) & (np.bincount(seeds)[seeds] <= _MOST_PLACES)
    places = np.flatnonzero(usable).astype(np.int32)
    shape = (_NO_SEED + 1, len(seeds) + 1)
    table = csr_array((np.ones(len(places), bool), (seeds[usable], places)), shape)
    return SubjectIndex(subjects, table.indptr, table.indices)


def without_simple_repeats(codes: Bytes) -> Bytes:
    """Give a copy with N for the bases that symmetric DUST masks."""
    masked = codes.copy()
    for row, triplets in zip(masked, word_values(codes, 3), strict=True):
        _dust(triplets, row, np.zeros(len(triplets)), np.zeros(4**3, np.int64))
    return masked


def ungapped_scores(query: Bytes, seeds: NDArray[np.int32], index: SubjectIndex) -> Ints:
    """Give each subject's best score among the extensions of the query's seeds, or 0."""
    best = np.zeros(len(index.subjects), np.int64)
    _extend_seeds(query, seeds, index, best)
    return best


@kernel
def _dust(triplets: NDArray[np.int32], bases: Bytes, best_up_to: Floats, counts: Ints) -> None:
    """Mask each stretch that repeats its triplets often, unless a part of it does so more."""
    for start in range(len(triplets) - 1, -1, -1):
        counts[:] = 0
        pairs, best_inside = 0, 0.0
        for end in range(start, min(start + _DUST_WINDOW, len(triplets))):
            if triplets[end] == len(counts):
                break
            pairs += counts[triplets[end]]
            counts[triplets[end]] += 1
            score = pairs / max(end - start, 1)
            best_inside = best_up_to[end] = max(best_inside, best_up_to[end], score)
            if score > _DUST_LEVEL and score == best_inside:
                bases[start : end + 3] = UNKNOWN


@kernel
def _extend_seeds(query: Bytes, seeds: NDArray[np.int32], index: SubjectIndex, best: Ints) -> None:
    seeds_per_subject = index.subjects.shape[1] - SEED_LENGTH + 1
    follows_a_seed = False
    for at, seed in enumerate(seeds):
        for place in index.places[index.starts[seed] : index.starts[seed + 1]]:
            row, start = divmod(place, seeds_per_subject)
            subject = index.subjects[row]
            # The seed before this one has then been extended along the same diagonal.
            if follows_a_seed and start > 0 and query[at - 1] == subject[start - 1]:
                continue
            score = _gain(query, subject, at, start, 1) + _gain(
                query, subject, at - 1, start - 1, -1
            )
            best[row] = max(best[row], score)
        follows_a_seed = index.starts[seed + 1] > index.starts[seed]


@step
def _gain(query: Bytes, subject: Bytes, at: int, start: int, direction: int) -> int:
    """Give the best score on going one way, until it has fallen too far to recover."""
    score = best = 0
    while 0 <= at < len(query) and 0 <= start < len(subject) and score > best - X_DROP:
        score += MATCH if query[at] == subject[start] != UNKNOWN else MISMATCH
        best = max(best, score)
        at, start = at + direction, start + direction
    return best
