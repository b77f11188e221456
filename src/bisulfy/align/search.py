"""Searches a genome for each fragment's leads: the few hits that are worth aligning.

The search goes in rounds, each with commoner seeds than the last, until no place that it has
missed could be as good as its best. Most fragments need one round, with a few seeds of each mate.
"""

from typing import NamedTuple

import numpy as np

from bisulfy.align.adapters import LEAST_ADAPTER, adapter_length
from bisulfy.align.anchors import NONE
from bisulfy.align.genome import MARGIN, SEED_LENGTHS, GenomeIndex
from bisulfy.align.hits import (
    LONGEST_PROBE,
    REGION,
    UNSCORED,
    SearchBuffers,
    add_hit,
    find_buckets,
    gather_hits,
    gather_variant_hits,
    latest_hit,
    list_seeds,
    list_variant_seeds,
    load_probe,
)
from bisulfy.align.letters import likelier_orientation
from bisulfy.align.odds import (
    ERROR_COST,
    LEAST_MAPQ,
    LONGEST_INSERT,
    MAX_MAPQ,
    insert_cost,
    search_mapq,
)
from bisulfy.align.parasail import MATCH
from bisulfy.align.planes import count_differences, estimate, scan, word_at
from bisulfy.core.arrays import Bytes, Ints, Records, records
from bisulfy.core.batches import MAX_MATE_DISTANCE, Reads
from bisulfy.core.bits import WORD_BITS, take_lowest
from bisulfy.core.jit import inlined_step, kernel

# The most places that a seed may have, in each round. The last round is for the variants of seeds.
_LIMITS = (8, 32, 256, 2_048)
_VARIANT_ROUND = len(_LIMITS)
# A place that scores this much less than the best still bears on its mapping quality.
_RIVAL_SLACK = 2 * ERROR_COST
# The best few hits of each mate are leads, with their partners, in either orientation.
_LEADS_PER_MATE = 4
MAX_LEADS = 8 * _LEADS_PER_MATE
# A search gives up after scoring or pairing so many hits. A rescue counts for several.
_MAX_EFFORT, _RESCUE_EFFORT = 2_000, 8
# Hits whose shifts differ by no more than this may be the two sides of one gap.
_SAME_PLACE = 32
# A mate is sought by words that may differ in one letter of so many.
_LETTERS_PER_ERROR = 6
# So many pieces of a long read are tried, until one has a single place.
_MAX_PIECES = 12
# A longer end that does not lie at its lead's shift needs seeds of its own.
_LONGEST_PLAIN_TAIL = 20


class Leads(NamedTuple):
    """The leads of fragment `f` are `records[firsts[f] : firsts[f + 1]]`, in order of `middle`.

    A lead puts the first letter of a `view` at `shift`, and the middle of its probe at `middle`,
    in the panel followed by its reverse complement. It `is_plain` if it needs no long search for
    gaps. `mapqs` is the most that each fragment's search allows, given what it may have missed.
    `adapters` are the bases that it left out at the end of each read.
    """

    firsts: Ints
    records: Records
    mapqs: Bytes
    adapters: Ints


def find_leads(reads: Reads, index: GenomeIndex) -> Leads:
    """Search a genome for a batch of reads."""
    fragments = len(reads.starts) // reads.mates
    leads = Leads(
        np.zeros(fragments + 1, np.int64),
        records(fragments * MAX_LEADS, "view shift middle is_plain window"),
        np.empty(fragments, np.uint8),
        np.zeros(len(reads.starts), np.int64),
    )
    _search_fragments(reads, index, SearchBuffers.new(), leads)
    return leads


@kernel
def _search_fragments(
    reads: Reads, index: GenomeIndex, buffers: SearchBuffers, leads: Leads
) -> None:
    for fragment in range(len(leads.mapqs)):
        first = fragment * reads.mates
        out = leads.records[leads.firsts[fragment] :]
        for mate in range(reads.mates):
            buffers.probes[mate]["usable"] = reads.ends[first + mate] - reads.starts[first + mate]
        length = buffers.probes[0]["usable"]
        pieces = min(max(-(-length // LONGEST_PROBE), 1), _MAX_PIECES)
        stride = max(length - LONGEST_PROBE, 0) // max(pieces - 1, 1)
        # If no piece has a single place, the best is searched again, last.
        best_piece = best_score = count = mapq = 0
        for attempt in range(pieces + (pieces > 1)):
            piece = attempt if attempt < pieces else best_piece
            count, score, mapq = _search_piece(reads, first, piece * stride, index, buffers, out)
            if 0 < count <= reads.mates and mapq >= 3 * LEAST_MAPQ:
                break
            if score > best_score:
                best_piece, best_score = piece, score
        leads.firsts[fragment + 1], leads.mapqs[fragment] = leads.firsts[fragment] + count, mapq
        for mate in range(reads.mates):
            length = reads.ends[first + mate] - reads.starts[first + mate]
            leads.adapters[first + mate] = length - buffers.probes[mate]["usable"]


@inlined_step
def _search_piece(
    reads: Reads, first: int, cycle: int, index: GenomeIndex, buffers: SearchBuffers, out: Records
) -> tuple[int, int, int]:
    """Write the leads of the reads from a cycle on. Give their number, score and MAPQ."""
    likelier, is_clear = likelier_orientation(reads, first)
    count, best, mapq = 0, UNSCORED, MAX_MAPQ
    for orientation in (likelier, 1 - likelier):
        _search(reads, first, cycle, orientation, index, buffers)
        score = _best_score(reads.mates, buffers)
        if score > best or (score == best and mapq):
            mapq = _allowed_mapq(reads.mates, buffers)
        best = max(best, score)
        count = _add_leads(orientation, best, reads.mates, buffers, out, count)
        # The wrong orientation would find some methylated reads, as if they were unconverted.
        if is_clear or 4 * best > 3 * _full_score(reads.mates, buffers):
            break
    return count, best, mapq


@inlined_step
def _search(
    reads: Reads,
    first: int,
    cycle: int,
    orientation: int,
    index: GenomeIndex,
    buffers: SearchBuffers,
) -> None:
    """Gather and score the hits of one orientation."""
    mates, turn, may_hold_adapters = reads.mates, 0, True
    while turn <= _VARIANT_ROUND:
        for mate in range(mates if turn == 0 else 0):
            read = reads.bases[reads.starts[first + mate] : reads.ends[first + mate]]
            load_probe(read, cycle, mate, orientation != mate, buffers)
        assured = buffers.probes[0]["least_errors"], buffers.probes[1]["least_errors"]
        _gather(turn, mates, index, buffers)
        _score_hits(mates, index, buffers)
        if _is_exhausted(mates, buffers):
            # Hits are left unscored, so this round has ruled nothing out.
            for mate in range(mates):
                buffers.probes[mate]["least_errors"] = assured[mate]
                buffers.probes[mate]["is_crowded"] = True
            break
        if _is_settled(turn, mates, buffers):
            break
        if not (may_hold_adapters and _cut_adapters(reads, first, buffers)):
            turn += 1
        may_hold_adapters = False


@inlined_step
def _gather(turn: int, mates: int, index: GenomeIndex, buffers: SearchBuffers) -> None:
    """Gather a round's hits. The mates keep step, so that they wait for memory together."""
    for mate in range(mates):
        if turn <= 1:
            list_seeds(mate, 1 if turn else SEED_LENGTHS[0], index, buffers)
        elif turn == _VARIANT_ROUND:
            list_variant_seeds(mate, index, buffers)
    for mate in range(mates):
        find_buckets(mate, index, buffers)
    for mate in range(mates):
        if turn == _VARIANT_ROUND:
            gather_variant_hits(mate, index, buffers)
        else:
            gather_hits(mate, _LIMITS[turn], index, buffers)


@inlined_step
def _is_settled(turn: int, mates: int, buffers: SearchBuffers) -> bool:
    """Tell whether no place that was missed could change the verdict."""
    best = _best_score(mates, buffers)
    margin = best - _missed_ceiling(0, buffers) - _missed_ceiling(1, buffers) * (mates - 1)
    if _second_score(mates, buffers) == best:
        return margin >= 0
    # The first round is so cheap that it must also rule out places with one error more.
    return margin > ERROR_COST * (turn == 0)


@inlined_step
def _cut_adapters(reads: Reads, first: int, buffers: SearchBuffers) -> bool:
    """Leave out each mate's adapter, which would pass for many errors. Tell if there was one."""
    found = False
    for mate in range(reads.mates):
        read = reads.bases[reads.starts[first + mate] : reads.ends[first + mate]]
        if buffers.probes[mate]["usable"] == len(read) <= LONGEST_PROBE:
            adapter = adapter_length(read, 0, len(read), LEAST_ADAPTER)
            buffers.probes[mate]["usable"] -= adapter
            found |= adapter > 0
    return found


@inlined_step
def _full_score(mates: int, buffers: SearchBuffers) -> int:
    return int(MATCH * (buffers.probes[0]["length"] + buffers.probes[1]["length"] * (mates - 1)))


@inlined_step
def _missed_ceiling(mate: int, buffers: SearchBuffers) -> int:
    """Give the most that a mate could score at a place that is not among its hits."""
    probe = buffers.probes[mate]
    return int(MATCH * probe["length"] - ERROR_COST * probe["least_errors"])


@inlined_step
def _best_score(mates: int, buffers: SearchBuffers) -> int:
    return int(max(buffers.probes[0]["best_score"], buffers.probes[mates - 1]["best_score"]))


@inlined_step
def _second_score(mates: int, buffers: SearchBuffers) -> int:
    """Give a score that every mate has at some other place than its best."""
    return int(min(buffers.probes[0]["second_score"], buffers.probes[mates - 1]["second_score"]))


@inlined_step
def _bar(mates: int, buffers: SearchBuffers) -> int:
    """Give the least score at which a further place is of interest."""
    best, second = _best_score(mates, buffers), _second_score(mates, buffers)
    return max(best - _RIVAL_SLACK, second + (second == best))


@inlined_step
def _is_exhausted(mates: int, buffers: SearchBuffers) -> bool:
    return bool(max(buffers.probes[0]["effort"], buffers.probes[mates - 1]["effort"]) > _MAX_EFFORT)


@inlined_step
def _allowed_mapq(mates: int, buffers: SearchBuffers) -> int:
    """Give the most that the mapping quality can be, as a better place may have been missed."""
    best = _best_score(mates, buffers)
    leader = int(buffers.probes[0]["best_score"] < best)
    if best == UNSCORED:
        is_repeat = buffers.probes[0]["is_crowded"] or buffers.probes[mates - 1]["is_crowded"]
        return 0 if is_repeat else MAX_MAPQ
    i = buffers.probes[leader]["best"]
    margin, least_errors, foreign, is_crowded = best, 0, 0, False
    # A mate that is not found beside the other may be from anywhere, and says nothing.
    for mate, hit in ((leader, i), (1 - leader, buffers.hits[leader, i]["partner"])):
        if hit != NONE:
            margin -= _missed_ceiling(mate, buffers)
            least_errors += buffers.probes[mate]["least_errors"]
            foreign += MATCH * buffers.hits[mate, hit]["tail"]
            is_crowded |= buffers.probes[mate]["is_crowded"] == 1
    if not is_crowded and margin < 0:
        margin = min(margin + foreign, 0)
    return search_mapq(margin, least_errors, is_crowded)


@inlined_step
def _score_hits(mates: int, index: GenomeIndex, buffers: SearchBuffers) -> None:
    """Score and pair each hit that could be the best or its rival."""
    closest = (_screen(0, index, buffers), _screen(1, index, buffers) if mates == 2 else 0)
    # Each mate's closest hit goes first, as a good score spares work on the others.
    for turn in range(2 * mates):
        mate = turn & (mates - 1)
        probe = buffers.probes[mate]
        first, end = (closest[mate], closest[mate] + 1) if turn < mates else (0, probe["screened"])
        others = _full_score(mates, buffers) - MATCH * probe["length"]
        missed = _missed_ceiling(1 - mate, buffers) if mates == 2 else 0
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
            if _is_exhausted(mates, buffers):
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
        missed = hit["score"] + _missed_ceiling(other, buffers)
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
def _add_leads(
    orientation: int, best: int, mates: int, buffers: SearchBuffers, out: Records, count: int
) -> int:
    """Add each mate's best hits, and their partners, to a fragment's leads. Count these."""
    for mate in range(mates):
        hits = buffers.hits[mate, : buffers.probes[mate]["hits"]]
        taken = (best + 1, 0)
        for _ in range(_LEADS_PER_MATE):
            chosen, merit = NONE, (max(best - _RIVAL_SLACK, 0), -(1 << 62))
            for i, hit in enumerate(hits):
                if merit < (hit["pair_score"], -hit["shift"]) < taken:
                    chosen, merit = i, (hit["pair_score"], -hit["shift"])
            if chosen == NONE:
                break
            taken = merit
            for side, i in ((mate, chosen), (1 - mate, hits[chosen]["partner"])):
                if i != NONE and not buffers.hits[side, i]["is_lead"]:
                    _insert_lead(orientation, side, i, buffers, out, count)
                    count += 1
    return count


@inlined_step
def _insert_lead(
    orientation: int, mate: int, i: int, buffers: SearchBuffers, out: Records, count: int
) -> None:
    probe, hit = buffers.probes[mate], buffers.hits[mate, i]
    hit["is_lead"], middle = True, hit["shift"] - MARGIN + probe["length"] // 2
    while count and out[count - 1]["middle"] > middle:
        out[count], count = out[count - 1], count - 1
    lead = out[count]
    lead["view"], lead["middle"] = 2 * orientation + mate, middle
    lead["shift"] = hit["shift"] - MARGIN - probe["start"]
    lead["is_plain"] = hit["tail"] <= _LONGEST_PLAIN_TAIL and probe["usable"] <= LONGEST_PROBE
