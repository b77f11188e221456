"""Weighs the places where a fragment could lie, by both mates together."""

from bisulfy.align.anchors import NONE
from bisulfy.arrays import Records, records
from bisulfy.batches import MAX_MATE_DISTANCE
from bisulfy.jit import step

MAX_CANDIDATES = 256


def room_for_candidates() -> Records:
    """Make room for one fragment's candidates, each a chain of one mate.

    `flipped` tells whether read 1 is then reverse-complemented, and `view` which of the
    fragment's four oriented reads the chain belongs to. It spans `start:end` of its segment.
    `weight` is what it counts for in a choice: an estimate at first, then its alignment's score.
    """
    return records(
        MAX_CANDIDATES,
        "mate flipped view tip segment start end weight partner total blocks matches errors",
    )


@step
def pair_up(candidates: Records) -> int:
    """Give each candidate its best partner and their total weight. Give the best candidate."""
    best = NONE
    for i, candidate in enumerate(candidates):
        partner, partners_weight = NONE, 0
        for j, other in enumerate(candidates):
            if (
                other["mate"] != candidate["mate"]
                and other["segment"] == candidate["segment"]
                and other["flipped"] == candidate["flipped"]
                and max(other["start"] - candidate["end"], candidate["start"] - other["end"])
                <= MAX_MATE_DISTANCE
                and other["weight"] > partners_weight
            ):
                partner, partners_weight = j, other["weight"]
        candidate["partner"] = partner
        candidate["total"] = candidate["weight"] + partners_weight if candidate["weight"] else 0
        if candidate["total"] > (0 if best == NONE else candidates[best]["total"]):
            best = i
    return best


@step
def has_rival(candidates: Records, best: int, segments: int) -> bool:
    """Tell whether the fragment fits another place just as well."""
    chosen = candidates[best]
    for other in candidates:
        if other["total"] != chosen["total"]:
            continue
        # An unconverted read fits both strands of its one locus.
        if other["segment"] == segments - 1 - chosen["segment"]:
            continue
        if other["segment"] != chosen["segment"]:
            return True
        # A read that holds its amplicon twice has two candidates, but one place.
        elsewhere = other["start"] != chosen["start"] and other["end"] != chosen["end"]
        if elsewhere and other["mate"] == chosen["mate"]:
            return True
    return False
