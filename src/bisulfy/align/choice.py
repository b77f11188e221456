"""The choice among a fragment's candidates, by both mates together."""

from bisulfy.align.anchors import NONE
from bisulfy.align.seeds import SeedIndex, opposite_segment
from bisulfy.core.arrays import Records
from bisulfy.core.batches import MAX_MATE_DISTANCE
from bisulfy.core.jit import inlined_step, step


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
        if candidate["score"] and not candidate["weak"] and merit > best_merit:
            best, best_merit = i, merit
    return best


@inlined_step
def target_reaches(candidates: Records, pair_score: int, index: SeedIndex) -> bool:
    """Tell whether any candidate that is not on a decoy has this score or more."""
    for candidate in candidates:
        if candidate["pair_score"] >= pair_score and not index.is_decoy[candidate["segment"]]:
            return True
    return False


@inlined_step
def unambiguous_mates(candidates: Records, best: int, index: SeedIndex) -> tuple[int, int]:
    """Give the best candidate and its partner, with `NONE` for each that has no one place.

    A mate that lies wholly in a repeat of its locus is dropped, and the other is kept if it can
    place the fragment by itself.
    """
    partner = candidates[best]["partner"]
    if len(candidates) == 1 + (partner != NONE):
        return best, partner
    if _fits_another_locus(candidates, best, index):
        return NONE, NONE
    if partner != NONE and _fits_its_locus_twice(candidates, partner):
        partner = NONE
    if not _fits_its_locus_twice(candidates, best):
        return best, partner
    return (NONE if partner == NONE or candidates[partner]["weak"] else partner), NONE


@step
def _fits_another_locus(candidates: Records, best: int, index: SeedIndex) -> bool:
    """Tell whether the fragment fits another locus just as well.

    read            ========
    target A     ---========---      a rival of B, as the read ends with neither
    target B    ----========-----
    target C        ========         takes the read from both, if all three spell the same
    """
    chosen = candidates[best]
    # An unconverted read fits both strands of its one locus.
    own_segments = chosen["segment"], opposite_segment(index, chosen["segment"])
    for i, other in enumerate(candidates):
        if other["pair_score"] != chosen["pair_score"] or other["segment"] in own_segments:
            continue
        own = best if other["mate"] == chosen["mate"] else chosen["partner"]
        if other["weak"] or (own != NONE and _are_two_parts(candidates, own, i)):
            continue
        is_decoy = index.is_decoy[chosen["segment"]] or index.is_decoy[other["segment"]]
        is_as_flush = other["pair_flush_ends"] == chosen["pair_flush_ends"]
        if is_decoy or is_as_flush or not _same_bases(candidates, own, i, index):
            return True
    return False


@step
def _fits_its_locus_twice(candidates: Records, own: int) -> bool:
    chosen = candidates[own]
    for i, other in enumerate(candidates):
        if (
            other["pair_score"] == chosen["pair_score"]
            and other["segment"] == chosen["segment"]
            and other["mate"] == chosen["mate"]
            # A read that holds its amplicon twice has two candidates, but one place.
            and other["start"] != chosen["start"]
            and other["end"] != chosen["end"]
            and not _are_two_parts(candidates, own, i)
        ):
            return True
    return False


@step
def _are_two_parts(candidates: Records, first: int, second: int) -> bool:
    """Tell whether two candidates of one view align mostly different bases of the read."""
    one, other = candidates[first], candidates[second]
    shared = min(one["read_end"], other["read_end"]) - max(one["read_start"], other["read_start"])
    return bool(one["view"] == other["view"] and 2 * shared < one["read_end"] - one["read_start"])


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
