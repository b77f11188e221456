"""Scores a fragment's hits, pairs them, and rescues the mates that seeds have missed.

A repeat has thousands of hits, so each step is taken only by those that could still matter:

    every hit                              a ceiling, from the clusters of its differences
    if that reaches the bar                an estimate of its score
    if that does too                       a partner among the other mate's hits
    if a missed partner could be better    a scan of the genome beside it
"""

from bisulfy.align.anchors import NONE
from bisulfy.align.genome import SEED_LENGTHS, GenomeIndex
from bisulfy.align.hits import (
    LONGEST_PROBE,
    REGION,
    UNSCORED,
    SearchBuffers,
    add_hit,
    latest_hit,
)
from bisulfy.align.odds import (
    ERROR_COST,
    LONGEST_INSERT,
    insert_cost,
)
from bisulfy.align.parasail import MATCH
from bisulfy.align.planes import count_differences, estimate, scan, word_at
from bisulfy.core.batches import MAX_MATE_DISTANCE
from bisulfy.core.bits import WORD_BITS, take_lowest
from bisulfy.core.jit import inlined_step

# A place that scores this much less than the best still bears on its mapping quality.
RIVAL_SLACK = 2 * ERROR_COST
# A search gives up after scoring or pairing so many hits. A rescue counts for several.
_MAX_EFFORT, _RESCUE_EFFORT = 2_000, 8
# Hits whose shifts differ by no more than this may be the two sides of one gap.
_SAME_PLACE = 32
# A mate is sought by words that may differ in one letter of so many.
_LETTERS_PER_ERROR = 6


@inlined_step
def score_hits(mates: int, index: GenomeIndex, buffers: SearchBuffers) -> None:
    """Score and pair each hit that could be the best or its rival."""
    closest = (_screen(0, index, buffers), _screen(1, index, buffers) if mates == 2 else 0)
    # Each mate's closest hit goes first, as a good score spares work on the others.
    for turn in range(2 * mates):
        mate = turn & (mates - 1)
        probe = buffers.probes[mate]
        first, end = (closest[mate], closest[mate] + 1) if turn < mates else (0, probe["screened"])
        # What the other mate can add at most: if it has a hit nearby, and if it has none.
        others = full_score(mates, buffers) - MATCH * probe["length"]
        missed = missed_ceiling(1 - mate, buffers) if mates == 2 else 0
        bar = _bar(mates, buffers)
        for i in range(first, min(end, probe["screened"])):
            hit = buffers.hits[mate, i]
            if hit["ceiling"] + others < bar or hit["is_paired"]:
                continue
            added = others if mates == 2 and _has_neighbour(mate, i, buffers) else missed
            if hit["ceiling"] + added < bar or _score(mate, i, index, buffers) + added < bar:
                continue
            hit["is_paired"] = True
            _rank(mate, i, buffers)
            if mates == 2:
                _pair(mate, i, index, buffers)
            if is_exhausted(mates, buffers):
                return
            bar = _bar(mates, buffers)


@inlined_step
def _has_neighbour(mate: int, i: int, buffers: SearchBuffers) -> bool:
    """Tell whether the other mate has a hit near enough to be a hit's partner."""
    shift = buffers.hits[mate, i]["shift"]
    for region in _regions_near(shift):
        j = latest_hit(1 - mate, region, buffers)
        while j != NONE:
            if abs(buffers.hits[1 - mate, j]["shift"] - shift) <= MAX_MATE_DISTANCE:
                return True
            j = buffers.hits[1 - mate, j]["earlier"]
    return False


@inlined_step
def _regions_near(shift: int) -> range:
    return range((shift - MAX_MATE_DISTANCE) // REGION, (shift + MAX_MATE_DISTANCE) // REGION + 1)


@inlined_step
def _rank(mate: int, i: int, buffers: SearchBuffers) -> None:
    """Keep a mate's best hit and its second score up to date with a hit's pair score."""
    probe, hit = buffers.probes[mate], buffers.hits[mate, i]
    best = probe["best"]
    if best != NONE and abs(buffers.hits[mate, best]["shift"] - hit["shift"]) > _SAME_PLACE:
        lesser = min(probe["best_score"], hit["pair_score"])
        probe["second_score"] = max(probe["second_score"], lesser)
    if hit["pair_score"] > probe["best_score"]:
        probe["best"], probe["best_score"] = i, hit["pair_score"]


@inlined_step
def _screen(mate: int, index: GenomeIndex, buffers: SearchBuffers) -> int:
    """Give each new hit its ceiling. Tell which of them has the fewest differences."""
    probe, closest, fewest = buffers.probes[mate], 0, LONGEST_PROBE
    length = probe["length"]
    for i in range(probe["screened"], probe["hits"]):
        hit = buffers.hits[mate, i]
        letters, clusters = count_differences(
            index.planes, hit["shift"], buffers.planes[mate], length
        )
        hit["ceiling"] = MATCH * length - ERROR_COST * clusters
        if letters < fewest:
            closest, fewest = i, letters
    probe["screened"] = probe["hits"]
    return closest


@inlined_step
def _score(mate: int, i: int, index: GenomeIndex, buffers: SearchBuffers) -> int:
    """Give a hit's score, which is estimated when it is first asked for."""
    hit, length = buffers.hits[mate, i], buffers.probes[mate]["length"]
    if hit["score"] == UNSCORED:
        hit["score"], hit["tail"] = estimate(
            index.planes, hit["shift"], buffers.planes[mate], length
        )
        hit["partner"], hit["pair_score"] = NONE, hit["score"]
        buffers.probes[mate]["effort"] += 1
    return int(hit["score"])


@inlined_step
def _pair(mate: int, i: int, index: GenomeIndex, buffers: SearchBuffers) -> None:
    """Join a hit to those of the other mate near it, which is rescued if its seeds fall short."""
    hit, other, done = buffers.hits[mate, i], 1 - mate, 0
    for is_rescued in (False, True):
        for region in _regions_near(hit["shift"]):
            j = latest_hit(other, region, buffers)
            while j >= done:
                if abs(buffers.hits[other, j]["shift"] - hit["shift"]) <= MAX_MATE_DISTANCE:
                    _join(mate, i, j, index, buffers)
                j = buffers.hits[other, j]["earlier"]
        missed = hit["score"] + missed_ceiling(other, buffers)
        if is_rescued or missed < max(hit["pair_score"], _bar(2, buffers)):
            break
        done = buffers.probes[other]["hits"]
        _rescue(other, hit["shift"], index, buffers)


@inlined_step
def _join(mate: int, i: int, j: int, index: GenomeIndex, buffers: SearchBuffers) -> None:
    """Make partners of hit `i` of a mate and hit `j` of the other, unless they have better."""
    hit, partner = buffers.hits[mate, i], buffers.hits[1 - mate, j]
    joint = hit["score"] + _score(1 - mate, j, index, buffers)
    joint -= insert_cost(_insert(mate, hit["shift"], partner["shift"], buffers))
    buffers.probes[mate]["effort"] += 1
    for side, own, others in ((mate, i, j), (1 - mate, j, i)):
        joined = buffers.hits[side, own]
        if joint > joined["pair_score"]:
            joined["partner"], joined["pair_score"] = others, joint
            _rank(side, own, buffers)


@inlined_step
def _insert(mate: int, shift: int, partner_shift: int, buffers: SearchBuffers) -> int:
    """Give a fragment's length. Its flipped mate is the one that should lie on the right."""
    if buffers.probes[mate]["flipped"]:
        return int(shift + buffers.probes[mate]["length"] - partner_shift)
    return int(partner_shift + buffers.probes[1 - mate]["length"] - shift)


@inlined_step
def _rescue(mate: int, partner_shift: int, index: GenomeIndex, buffers: SearchBuffers) -> None:
    """Add as hits the shifts, beside its partner, at which a mate's first or last word fits.

    partner   ------->
    scanned   |<-------------- LONGEST_INSERT -------------->|
    mate                        <--[first]--[last]
    """
    probe = buffers.probes[mate]
    length, letters = probe["length"], min(probe["length"] // 2, WORD_BITS)
    if length < SEED_LENGTHS[0]:
        return
    letters = max(letters, SEED_LENGTHS[0])
    probe["effort"] += _RESCUE_EFFORT
    nearest = partner_shift - length
    if not probe["flipped"]:
        nearest = partner_shift + buffers.probes[1 - mate]["length"] - LONGEST_INSERT
    for start in (0, length - letters):
        word = word_at(buffers.planes[mate], start)
        for first in range(nearest, nearest + LONGEST_INSERT, WORD_BITS):
            fitting = scan(
                index.planes, first + start, word, letters, letters // _LETTERS_PER_ERROR
            )
            while fitting:
                offset, fitting = take_lowest(fitting)
                add_hit(mate, first + offset, index, buffers)


@inlined_step
def full_score(mates: int, buffers: SearchBuffers) -> int:
    """Give the score of a fragment that matches throughout."""
    return int(MATCH * (buffers.probes[0]["length"] + buffers.probes[1]["length"] * (mates - 1)))


@inlined_step
def missed_ceiling(mate: int, buffers: SearchBuffers) -> int:
    """Give the most that a mate could score at a place that is not among its hits."""
    probe = buffers.probes[mate]
    return int(MATCH * probe["length"] - ERROR_COST * probe["least_errors"])


@inlined_step
def best_score(mates: int, buffers: SearchBuffers) -> int:
    """Give the best score of the fragment so far, or `UNSCORED`."""
    return int(max(buffers.probes[0]["best_score"], buffers.probes[mates - 1]["best_score"]))


@inlined_step
def second_score(mates: int, buffers: SearchBuffers) -> int:
    """Give a score that every mate has at some other place than its best."""
    return int(min(buffers.probes[0]["second_score"], buffers.probes[mates - 1]["second_score"]))


@inlined_step
def _bar(mates: int, buffers: SearchBuffers) -> int:
    """Give the least score at which a further place is of interest."""
    best, second = best_score(mates, buffers), second_score(mates, buffers)
    return max(best - RIVAL_SLACK, second + (second == best))


@inlined_step
def is_exhausted(mates: int, buffers: SearchBuffers) -> bool:
    """Tell whether the search has spent all the effort that one fragment may take."""
    return bool(max(buffers.probes[0]["effort"], buffers.probes[mates - 1]["effort"]) > _MAX_EFFORT)
