"""The places where a fragment could lie, and the choice among them by both mates together."""

from bisulfy.align.anchors import NONE
from bisulfy.align.seeds import SeedIndex
from bisulfy.core.arrays import Records, records
from bisulfy.core.batches import MAX_MATE_DISTANCE
from bisulfy.core.jit import step

MAX_CANDIDATES = 256
# A weight is a score times this, plus one for each end that is flush with its locus.
SCORE_WEIGHT = 8


def room_for_candidates() -> Records:
    """Make room for one fragment's candidates, each a chain of anchors of one mate.

    `orientation` is 1 if read 1 runs against the converted strand, and `flipped` if this mate
    does. `view` numbers the fragment's four oriented reads. The candidate spans `start:end` of its
    `segment`, and the whole read would span `from:to`. `weight` is estimated from the chain until
    the read is aligned, and is 0 for one that is ruled out. `total` adds the `partner`'s weight.
    """
    chain = "mate orientation flipped view tip segment start end weight partner total"
    return records(MAX_CANDIDATES, f"{chain} from to blocks matches errors adapter")


@step
def add_chains(
    anchors: Records, view: int, least: int, candidates: Records, count: int
) -> tuple[int, int]:
    """Add each chain that scores `least`, and half of the best. Give the count and that best."""
    best = 0
    for anchor in anchors:
        best = max(best, anchor["score"])
    orientation, mate = divmod(view, 2)
    # The first mate leaves room for the second.
    limit = count + (len(candidates) - count) // (2 - mate)
    for anchor in anchors:
        tip = anchors[anchor["tip"]]
        if anchor["previous"] == NONE and tip["score"] >= max(least, best // 2) and count < limit:
            new = candidates[count]
            new["orientation"], new["mate"], new["flipped"] = orientation, mate, orientation != mate
            new["view"], new["tip"], new["segment"] = view, anchor["tip"], anchor["segment"]
            new["start"], new["end"] = anchor["start"] + anchor["shift"], tip["end"] + tip["shift"]
            new["weight"] = tip["score"] * SCORE_WEIGHT
            count += 1
    return count, best


@step
def pair_up(candidates: Records) -> int:
    """Give each candidate its best partner and their total weight. Give the best candidate."""
    best = NONE
    for i, candidate in enumerate(candidates):
        partner, partners_weight = NONE, 0
        for j, other in enumerate(candidates):
            if (
                other["segment"] == candidate["segment"]
                and other["mate"] != candidate["mate"]
                and other["orientation"] == candidate["orientation"]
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
def has_rival(candidates: Records, best: int, index: SeedIndex) -> bool:
    """Tell whether the fragment fits another place just as well."""
    chosen = candidates[best]
    for i, other in enumerate(candidates):
        if other["total"] // SCORE_WEIGHT != chosen["total"] // SCORE_WEIGHT:
            continue
        if other["segment"] == chosen["segment"]:
            # A read that holds its amplicon twice has two candidates, but one place.
            elsewhere = other["start"] != chosen["start"] and other["end"] != chosen["end"]
            if elsewhere and other["mate"] == chosen["mate"]:
                return True
        # An unconverted read fits both strands of its one locus.
        elif other["segment"] != len(index.starts) - 1 - chosen["segment"]:
            own = best if other["mate"] == chosen["mate"] else chosen["partner"]
            # Of a target and one that contains it, the read belongs to the one that it ends with.
            if other["total"] == chosen["total"] or not _same_bases(candidates, own, i, index):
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
    letters, last = index.text.letters, index.starts[0] + index.ends[-1] - 1
    for i in range(min(one["end"] - one["start"], other["end"] - other["start"])):
        if letters[here + i] != letters[there + i]:
            return False
        if letters[last - here - i] != letters[last - there - i]:
            return False
    return True
