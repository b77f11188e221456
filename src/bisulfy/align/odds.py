"""What a difference in score says about a fragment's place, and what its length says."""

import math

from bisulfy.align.parasail import MATCH, MISMATCH
from bisulfy.core.jit import step

# What one mismatch takes from the score of a read that would else match.
ERROR_COST = MATCH + MISMATCH
# A base is misread as a given other one about once in 250, which is 24 on Phred's scale.
_PHRED_PER_POINT = 3
MAX_MAPQ = 60
# A place that is wrong more often than once in ten is no place.
LEAST_MAPQ = 10
# Mates are sought beside each other in fragments of up to this length.
LONGEST_INSERT = 1_000
_USUAL_INSERT, _POINTS_PER_DOUBLING, _MOST_INSERT_COST = 400, 8, 24
# The weights of `search_mapq`, set by how often simulated reads of human sequence were misplaced.
_MAPQ_IN_REPEATS, _MAPQ_ELSEWHERE, _MAPQ_PER_SEED = 6, 22, 3
_MAPQ_PER_ERROR_AHEAD, _MAPQ_PER_ERROR_BEHIND, _MOST_TELLING_ERRORS = 6, 3, 8


@step
def insert_cost(length: int) -> int:
    """Give what a fragment's length takes from the score of its mates.

    Any length up to 400 is as good as another, and longer ones are ever rarer. Mates that face
    away from each other have a negative length.
    """
    if length <= _USUAL_INSERT:
        return 0 if length > 0 else _MOST_INSERT_COST
    return min(int(_POINTS_PER_DOUBLING * math.log2(length / _USUAL_INSERT)), _MOST_INSERT_COST)


@step
def end_cost(unaligned: int) -> int:
    """Give what to take from a local score so that an unaligned end costs whole mismatches.

    A mismatch in a read's last base would else cost a quarter of one in its middle.
    """
    return -MATCH * unaligned % ERROR_COST


@step
def rival_odds(margin: int) -> float:
    """Give how much less likely a place is than one that scores `margin` more."""
    return float(10.0 ** (-_PHRED_PER_POINT * margin / 10))


@step
def search_mapq(margin: int, least_errors: int, is_crowded: bool) -> int:
    """Give the most that a mapping quality can be, in view of the places that a search missed.

    Those have `least_errors` at least, and score `margin` less than the best at least. They are
    likelier to exist if the fragment `is_crowded`, which means that it has seeds of a repeat.
    """
    errors = max(margin // ERROR_COST, -_MOST_TELLING_ERRORS)
    mapq = (_MAPQ_IN_REPEATS if is_crowded else _MAPQ_ELSEWHERE) + _MAPQ_PER_SEED * least_errors
    mapq += errors * (_MAPQ_PER_ERROR_AHEAD if errors > 0 else _MAPQ_PER_ERROR_BEHIND)
    return min(max(mapq, 0), MAX_MAPQ)


@step
def mapq_of(odds: float) -> int:
    """Give the mapping quality of a place from the summed odds of its rivals."""
    return min(round(10 * math.log10(1 + 1 / odds)), MAX_MAPQ) if odds else MAX_MAPQ
