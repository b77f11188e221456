"""The choice among a fragment's candidates, by both mates together."""

from bisulfy.align.anchors import NONE
from bisulfy.align.odds import LEAST_MAPQ, MAX_MAPQ, insert_cost, mapq_of, rival_odds
from bisulfy.align.seeds import SeedIndex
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
            ):
                left, right = (other, candidate) if candidate["flipped"] else (candidate, other)
                # A pair that spans its whole target has the length that was designed.
                is_whole = left["flush_ends"] and right["flush_ends"]
                added = other["score"] - (
                    0 if is_whole else insert_cost(right["end"] - left["start"])
                )
                if other["score"] and (added, other["flush_ends"]) > (score, flush_ends):
                    partner, score, flush_ends = j, added, other["flush_ends"]
        candidate["partner"] = partner
        candidate["pair_score"] = candidate["score"] + score if candidate["score"] else 0
        candidate["pair_flush_ends"] = candidate["flush_ends"] + flush_ends
        merit = candidate["pair_score"], candidate["pair_flush_ends"]
        if candidate["score"] and not candidate["weak"] and merit > best_merit:
            best, best_merit = i, merit
    return best


@inlined_step
def is_on_decoy(candidates: Records, i: int, index: SeedIndex) -> bool:
    """Tell whether a candidate lies on a copy of a target."""
    return bool(index.segments[candidates[i]["segment"]]["is_decoy"])


@inlined_step
def target_reaches(candidates: Records, pair_score: int, index: SeedIndex) -> bool:
    """Tell whether any candidate that is not on a decoy has this score or more."""
    for i, candidate in enumerate(candidates):
        if candidate["pair_score"] >= pair_score and not is_on_decoy(candidates, i, index):
            return True
    return False


@inlined_step
def unambiguous_mates(
    candidates: Records, best: int, index: SeedIndex
) -> tuple[tuple[int, int], int]:
    """Give the best candidate and its partner, or `NONE` if it has no one place, and their MAPQ.

    A mate that lies wholly in a repeat of its locus is dropped, and the other is kept if it can
    place the fragment by itself.
    """
    partner = candidates[best]["partner"]
    if len(candidates) == 1 + (partner != NONE):
        return (best, partner), MAX_MAPQ
    elsewhere = _odds_elsewhere(candidates, best, index)
    mapq, partner_mapq = mapq_of(elsewhere + _odds_nearby(candidates, best)), 0
    if partner != NONE:
        partner_mapq = mapq_of(elsewhere + _odds_nearby(candidates, partner))
    if mapq >= LEAST_MAPQ and partner_mapq >= LEAST_MAPQ:
        return (best, partner), min(mapq, partner_mapq)
    if mapq >= LEAST_MAPQ:
        return (best, NONE), mapq
    if partner_mapq >= LEAST_MAPQ and not candidates[partner]["weak"]:
        return (partner, NONE), partner_mapq
    return (NONE, NONE), 0


@step
def _odds_elsewhere(candidates: Records, best: int, index: SeedIndex) -> float:
    """Give the odds that the fragment is from another segment.

    read            ========
    target A     ---========---      a rival of B, as the read ends with neither
    target B    ----========-----
    target C        ========         takes the read from both, if all three spell the same
    """
    chosen, odds = candidates[best], 0.0
    for i, other in enumerate(candidates):
        if not other["score"] or other["weak"] or other["segment"] == chosen["segment"]:
            continue
        own = best if other["mate"] == chosen["mate"] else chosen["partner"]
        # The mates of a chimera are no rivals, and a pair counts once.
        if other["partner"] == NONE:
            if own == NONE:
                continue
        elif own != best and not candidates[other["partner"]]["weak"]:
            continue
        if own != NONE and _are_two_parts(candidates, own, i):
            continue
        if _are_mirrored(candidates, best, i, index):
            continue
        is_decoy = is_on_decoy(candidates, best, index) or is_on_decoy(candidates, i, index)
        is_as_flush = other["pair_flush_ends"] == chosen["pair_flush_ends"]
        if is_decoy or is_as_flush or not _same_bases(candidates, own, i, index):
            odds += rival_odds(chosen["pair_score"] - other["pair_score"])
    return odds


@step
def _odds_nearby(candidates: Records, own: int) -> float:
    """Give the odds that a mate is from another place in its segment."""
    chosen, odds = candidates[own], 0.0
    for i, other in enumerate(candidates):
        if (
            other["score"]
            and other["segment"] == chosen["segment"]
            and other["mate"] == chosen["mate"]
            # A read that holds its amplicon twice has two candidates, but one place.
            and other["start"] != chosen["start"]
            and other["end"] != chosen["end"]
            and not _are_two_parts(candidates, own, i)
        ):
            odds += rival_odds(chosen["pair_score"] - other["pair_score"])
    return odds


@inlined_step
def _are_mirrored(candidates: Records, first: int, second: int, index: SeedIndex) -> bool:
    """Tell whether two candidates are the two strands of one place, as of an unconverted read."""
    one, other = candidates[first], candidates[second]
    here, there = index.segments[one["segment"]], index.segments[other["segment"]]
    mirrored_start = there["locus_length"] - there["offset"] - other["end"]
    return bool(
        here["locus"] == there["locus"]
        and here["bottom"] != there["bottom"]
        and one["orientation"] != other["orientation"]
        and abs(here["offset"] + one["start"] - mirrored_start) <= MAX_MATE_DISTANCE
    )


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
