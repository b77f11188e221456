"""The choice among a fragment's candidates, by both mates together."""

from bisulfy.align.anchors import NONE
from bisulfy.align.seeds import SeedIndex, opposite_segment
from bisulfy.core.arrays import Records
from bisulfy.core.batches import MAX_MATE_DISTANCE
from bisulfy.core.jit import step


@step
def pair_up(candidates: Records) -> int:
    """Give each candidate its best partner and their joint score. Give the best candidate.

    Of equal scores, the better is the one with more ends flush with its locus.
    """
    best, best_merit = NONE, (0, 0)
    for i, candidate in enumerate(candidates):
        partner, score, flush_ends = NONE, 0, 0
        for j, other in enumerate(candidates):
            if (
                other["segment"] == candidate["segment"]
                and other["mate"] != candidate["mate"]
                and other["orientation"] == candidate["orientation"]
                and max(other["start"] - candidate["end"], candidate["start"] - other["end"])
                <= MAX_MATE_DISTANCE
                and (other["score"], other["flush_ends"]) > (score, flush_ends)
            ):
                partner, score, flush_ends = j, other["score"], other["flush_ends"]
        candidate["partner"] = partner
        candidate["pair_score"] = candidate["score"] + score if candidate["score"] else 0
        candidate["pair_flush_ends"] = candidate["flush_ends"] + flush_ends
        merit = candidate["pair_score"], candidate["pair_flush_ends"]
        if candidate["score"] and merit > best_merit:
            best, best_merit = i, merit
    return best


@step
def has_rival(candidates: Records, best: int, index: SeedIndex) -> bool:
    """Tell whether the fragment fits another place just as well.

    read            ========
    target A     ---========---      a rival of B, as the read ends with neither
    target B    ----========-----
    target C        ========         takes the read from both, if all three spell the same
    """
    chosen = candidates[best]
    for i, other in enumerate(candidates):
        if other["pair_score"] != chosen["pair_score"]:
            continue
        if other["segment"] == chosen["segment"]:
            # A read that holds its amplicon twice has two candidates, but one place.
            elsewhere = other["start"] != chosen["start"] and other["end"] != chosen["end"]
            if elsewhere and other["mate"] == chosen["mate"]:
                return True
        # An unconverted read fits both strands of its one locus.
        elif other["segment"] != opposite_segment(index, chosen["segment"]):
            own = best if other["mate"] == chosen["mate"] else chosen["partner"]
            is_as_flush = other["pair_flush_ends"] == chosen["pair_flush_ends"]
            if is_as_flush or not _same_bases(candidates, own, i, index):
                return True
    return False


@step
def _same_bases(candidates: Records, first: int, second: int, index: SeedIndex) -> bool:
    """Tell whether two candidates span the same four-letter sequence, as both strands then do."""
    if first == NONE:
        return False
    one, other = candidates[first], candidates[second]
    here = index.starts[one["segment"]] + one["start"]
    there = index.starts[other["segment"]] + other["start"]
    letters, last = index.reference.letters, index.starts[0] + index.ends[-1] - 1
    for i in range(min(one["end"] - one["start"], other["end"] - other["start"])):
        if letters[here + i] != letters[there + i]:
            return False
        if letters[last - here - i] != letters[last - there - i]:
            return False
    return True
