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
    UNSCORED,
    SearchBuffers,
    find_buckets,
    gather_hits,
    gather_variant_hits,
    list_seeds,
    list_variant_seeds,
    load_probe,
)
from bisulfy.align.letters import likelier_orientation
from bisulfy.align.odds import (
    ERROR_COST,
    MAX_MAPQ,
    search_mapq,
)
from bisulfy.align.parasail import MATCH
from bisulfy.align.ranking import (
    RIVAL_SLACK,
    best_score,
    full_score,
    is_exhausted,
    missed_ceiling,
    score_hits,
    second_score,
)
from bisulfy.core.arrays import Bytes, Ints, Records, records
from bisulfy.core.batches import Reads
from bisulfy.core.jit import inlined_step, kernel

# The most places that a seed may have, in each round. The last round is for the variants of seeds.
_LIMITS = (8, 32, 256, 2_048)
_VARIANT_ROUND = len(_LIMITS)
# The best few hits of each mate are leads, with their partners, in either orientation.
_LEADS_PER_MATE = 4
MAX_LEADS = 8 * _LEADS_PER_MATE
# So many pieces of a long read are tried, until one has a single place.
_MAX_PIECES, _SURE_MAPQ = 12, 30
# A longer end that does not lie at its lead's shift needs seeds of its own.
_LONGEST_PLAIN_TAIL = 20


class Leads(NamedTuple):
    """The leads of fragment `f` are `records[firsts[f] : firsts[f + 1]]`, in order of `middle`.

    A lead puts the first letter of a `view` at `shift`, and the middle of its probe at `middle`,
    in the panel followed by its reverse complement. It `is_plain` if it needs no long search for
    gaps, and its `window` is filled in later. `mapqs` is the most that each fragment's search
    allows, given what it may have missed. `adapters` counts what it left out of each read.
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
        best_piece = highest = count = mapq = 0
        for attempt in range(pieces + (pieces > 1)):
            piece = attempt if attempt < pieces else best_piece
            count, score, mapq = _search_piece(reads, first, piece * stride, index, buffers, out)
            if 0 < count <= reads.mates and mapq >= _SURE_MAPQ:
                break
            if score > highest:
                best_piece, highest = piece, score
        leads.firsts[fragment + 1], leads.mapqs[fragment] = leads.firsts[fragment] + count, mapq
        for mate in range(reads.mates):
            length = reads.ends[first + mate] - reads.starts[first + mate]
            leads.adapters[first + mate] = length - buffers.probes[mate]["usable"]


@inlined_step
def _search_piece(
    reads: Reads, first: int, cycle: int, index: GenomeIndex, buffers: SearchBuffers, out: Records
) -> tuple[int, int, int]:
    """Write the leads of the reads from a cycle on. Give their number, score and MAPQ."""
    likelier, is_clear = likelier_orientation(reads, first, index.taps)
    count, best, mapq = 0, UNSCORED, MAX_MAPQ
    for orientation in (likelier, 1 - likelier):
        _search(reads, first, cycle, orientation, index, buffers)
        score = best_score(reads.mates, buffers)
        if score > best or (score == best and mapq):
            mapq = _allowed_mapq(reads.mates, buffers)
        best = max(best, score)
        count = _add_leads(orientation, best, reads.mates, buffers, out, count)
        # The wrong orientation would find some methylated reads, as if they were unconverted.
        if is_clear or 4 * best > 3 * full_score(reads.mates, buffers):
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
    """Gather and score the hits of one orientation.

    Adapters are sought only if the first round leaves doubt. If there are any, it is done again.
    """
    mates, turn, may_hold_adapters = reads.mates, 0, True
    while turn <= _VARIANT_ROUND:
        for mate in range(mates if turn == 0 else 0):
            read = reads.bases[reads.starts[first + mate] : reads.ends[first + mate]]
            load_probe(read, cycle, mate, orientation != mate, index.taps, buffers)
        assured = buffers.probes[0]["least_errors"], buffers.probes[1]["least_errors"]
        _gather(turn, mates, index, buffers)
        score_hits(mates, index, buffers)
        if is_exhausted(mates, buffers):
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
    best = best_score(mates, buffers)
    margin = best - missed_ceiling(0, buffers) - missed_ceiling(1, buffers) * (mates - 1)
    if second_score(mates, buffers) == best:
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
def _allowed_mapq(mates: int, buffers: SearchBuffers) -> int:
    """Give the most that the mapping quality can be, as a better place may have been missed."""
    best = best_score(mates, buffers)
    leader = int(buffers.probes[0]["best_score"] < best)
    if best == UNSCORED:
        is_repeat = buffers.probes[0]["is_crowded"] or buffers.probes[mates - 1]["is_crowded"]
        return 0 if is_repeat else MAX_MAPQ
    i = buffers.probes[leader]["best"]
    margin, least_errors, foreign, is_crowded = best, 0, 0, False
    # A mate that is not found beside the other may be from anywhere, and says nothing.
    for mate, hit in ((leader, i), (1 - leader, buffers.hits[leader, i]["partner"])):
        if hit != NONE:
            margin -= missed_ceiling(mate, buffers)
            least_errors += buffers.probes[mate]["least_errors"]
            foreign += MATCH * buffers.hits[mate, hit]["tail"]
            is_crowded |= buffers.probes[mate]["is_crowded"] == 1
    # Outside repeats, an end that fits nowhere is foreign, and no sign of a better place.
    if not is_crowded and margin < 0:
        margin = min(margin + foreign, 0)
    return search_mapq(margin, least_errors, is_crowded)


@inlined_step
def _add_leads(
    orientation: int, best: int, mates: int, buffers: SearchBuffers, out: Records, count: int
) -> int:
    """Add each mate's best hits, and their partners, to a fragment's leads. Count these."""
    for mate in range(mates):
        hits = buffers.hits[mate, : buffers.probes[mate]["hits"]]
        taken = (best + 1, 0)
        for _ in range(_LEADS_PER_MATE):
            chosen, merit = NONE, (max(best - RIVAL_SLACK, 0), -(1 << 62))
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
