"""Makes a small panel for each fragment, of the stretches of a genome around its leads.

From there on, a genome's reads are aligned and placed as any panel's are:

    converted strand   .......[lead]..[lead]..........................[lead]........
    windows                 [  segment 0     ]                     [ segment 1 ]
"""

import math
from typing import NamedTuple

import numpy as np

from bisulfy.align.anchors import anchor_shift, find_anchors
from bisulfy.align.candidates import FragmentBuffers, add_chains, best_chain, view_of
from bisulfy.align.genome import GenomeIndex
from bisulfy.align.letters import BLANK, WORD, ThreeLetters, convert, convert_read
from bisulfy.align.parasail import MATCH
from bisulfy.align.search import MAX_LEADS, Leads
from bisulfy.align.seeds import CHANCE_MATCH, MIN_SEED, SeedIndex, Strands, sort_seeds
from bisulfy.core.arrays import Bytes, Records
from bisulfy.core.batches import MAX_MATE_DISTANCE, Placement, Reads
from bisulfy.core.bits import prefetch
from bisulfy.core.dna import N
from bisulfy.core.indexing import count_up_to
from bisulfy.core.jit import inlined_step, step

# How far a window goes on beyond a plain lead's read, and beyond another's.
_PLAIN_REACH, _REACH = 32, 250
# The gaps of a long read may add up to one base in so many.
_BASES_PER_GAP = 8
# An alignment must score so many matches more than a genome's longest match by chance.
_BEYOND_CHANCE = 6
# A match at a lead's own shift is no chance match, so it can be short.
_SHORTEST_PLAIN_ANCHOR = 8
# Windows with more letters than this need longer seeds.
_SMALL_WINDOWS, _LONG_SEED = 8_000, 18
_UNUSED = 1 << 62
_CACHE_LINE = 64


class Genome(NamedTuple):
    """A panel that is too large for a `SeedIndex`."""

    bases: Bytes
    strands: Strands
    seeds: GenomeIndex

    def room_for_windows(self, longest_read: int) -> SeedIndex:
        """Make an index that holds any fragment's windows.

        Each lead adds at most its read, its reach on both sides, and a stretch that joins it to
        the lead before, or else a word of blanks.
        """
        reach = _REACH + longest_read // _BASES_PER_GAP
        size = MAX_LEADS * (longest_read + 2 * reach + MAX_MATE_DISTANCE) + 2 * WORD
        letters = ThreeLetters.blank(size)
        chance = math.ceil(-math.log(2 * len(self.bases), CHANCE_MATCH))
        return SeedIndex(
            letters,
            letters.letters,
            np.zeros(MAX_LEADS, self.strands.segments.dtype),
            np.full(MAX_LEADS, _UNUSED),
            np.zeros(MAX_LEADS, np.int64),
            self.strands.edges,
            MIN_SEED,
            MATCH * (chance + _BEYOND_CHANCE),
            np.empty(size + 2, np.uint32),
            np.empty(size, np.uint32),
            self.seeds.taps,
        )


class Searched(NamedTuple):
    """A genome's bases and strands, and the leads of a batch in it."""

    bases: Bytes
    strands: Strands
    leads: Leads


@inlined_step
def propose_in_windows(
    reads: Reads, fragment: int, searched: Searched, index: SeedIndex, buffers: FragmentBuffers
) -> tuple[int, Placement]:
    """Fill in the windows and the candidates, and give what `candidates.propose` does."""
    firsts, first = searched.leads.firsts, fragment * reads.mates
    leads = searched.leads.records[firsts[fragment] : firsts[fragment + 1]]
    if fragment + 2 < len(firsts):
        upcoming = searched.leads.records[firsts[fragment + 1] : firsts[fragment + 2]]
        _prefetch_windows(upcoming, searched.bases, reads.ends[first] - reads.starts[first])
    windows = _span_leads(reads, first, leads, searched.strands, index)
    size = _copy_windows(searched.bases, windows, index)

    # A bit for each view that has leads, and for each that needs the windows' own seeds.
    views = seeded_views = 0
    for lead in leads:
        views |= 1 << lead["view"]
        seeded_views |= (not lead["is_plain"]) << lead["view"]
    seeded = _seed_windows(index, size) if seeded_views else index
    count = 0
    for view in range(4):
        if not views >> view & 1:
            continue
        orientation, mate = view >> 1, view & 1
        read = reads.bases[reads.starts[first + mate] : reads.ends[first + mate]]
        letters, anchors = view_of(buffers, view), buffers.anchors[view]
        convert_read(read, letters.letters, orientation != mate, index.taps)
        # Else the poly-G after an adapter could align to a run of Ts, across a gap.
        adapter = searched.leads.adapters[first + mate]
        hidden = 0 if orientation != mate else len(read) - adapter
        letters.letters[hidden : hidden + adapter] = N
        if seeded_views >> view & 1:
            found, _, _ = find_anchors(letters, len(read), seeded, anchors, False)
        else:
            found = _anchor_leads(letters, len(read), view, leads, index, anchors)
        least = best_chain(anchors[:found]) // 2
        count = add_chains(anchors[:found], view, least, False, buffers.candidates, count)
    return count, Placement.NOWHERE


@step
def _prefetch_windows(leads: Records, bases: Bytes, length: int) -> None:
    for lead in leads:
        start = (
            lead["shift"] if lead["shift"] < len(bases) else 2 * len(bases) - lead["shift"] - length
        )
        for at in range(-_PLAIN_REACH, length + _PLAIN_REACH + _CACHE_LINE, _CACHE_LINE):
            prefetch(bases, start + at)


@inlined_step
def _span_leads(
    reads: Reads, first: int, leads: Records, strands: Strands, index: SeedIndex
) -> int:
    """Give each lead a window, which it shares with all that could be its mate. Count these.

    For now, `ends` are positions in the genome, as the segments' origins are.
    """
    count, last_strand = 0, -1
    for lead in leads:
        read = first + (lead["view"] & 1)
        length = reads.ends[read] - reads.starts[read]
        reach = _PLAIN_REACH if lead["is_plain"] else _REACH + length // _BASES_PER_GAP
        strand = max(count_up_to(strands.starts, lead["middle"]) - 1, 0)
        start = min(max(lead["shift"] - reach, strands.starts[strand]), strands.ends[strand])
        end = max(min(lead["shift"] + length + reach, strands.ends[strand]), start)
        if strand != last_strand or start > index.ends[count - 1] + MAX_MATE_DISTANCE:
            index.segments[count], index.ends[count] = strands.segments[strand], end
            index.segments[count]["origin"], count, last_strand = start, count + 1, strand
        window = index.segments[count - 1]
        window["origin"] = min(window["origin"], start)
        window["offset"], window["is_window"] = window["origin"] - strands.starts[strand], True
        index.ends[count - 1], lead["window"] = max(index.ends[count - 1], end), count - 1
    return count


@inlined_step
def _copy_windows(bases: Bytes, count: int, index: SeedIndex) -> int:
    """Write the windows in three letters, with a word of blanks between. Give the letters used."""
    letters, size = index.reference.letters, WORD
    for i in range(count):
        window = index.segments[i]
        start, end, bottom = window["origin"], index.ends[i], window["bottom"] == 1
        source = (
            bases[2 * len(bases) - end : 2 * len(bases) - start] if bottom else bases[start:end]
        )
        if window["is_lost"]:
            source = source[:0]
        convert(source, letters[size:], bottom, BLANK, index.taps)
        index.starts[i], index.ends[i] = size, size + len(source)
        size += len(source) + WORD
        letters[size - WORD : size] = BLANK
    while count < len(index.starts) and index.starts[count] != _UNUSED:
        index.starts[count], count = _UNUSED, count + 1
    return size


@inlined_step
def _seed_windows(index: SeedIndex, size: int) -> SeedIndex:
    """Give an index of the first `size` letters, in which reads find anchors as in any panel."""
    length = MIN_SEED if size <= _SMALL_WINDOWS else _LONG_SEED
    firsts = index.first_in_bucket[: size + 2]
    seeded = SeedIndex(
        index.reference,
        index.scored,
        index.segments,
        index.starts,
        index.ends,
        index.edges,
        length,
        index.least_score,
        firsts,
        index.positions,
        index.taps,
    )
    firsts[:] = 0
    sort_seeds(seeded, 0, size - length, False)
    for bucket in range(1, len(firsts)):
        firsts[bucket] += firsts[bucket - 1]
    sort_seeds(seeded, 0, size - length, True)
    return seeded


@inlined_step
def _anchor_leads(
    read: ThreeLetters, length: int, view: int, leads: Records, index: SeedIndex, anchors: Records
) -> int:
    """Make anchors of a view's exact matches at the shifts of its leads, and count them."""
    count = 0
    for lead in leads:
        if lead["view"] == view:
            window = lead["window"]
            shift = lead["shift"] - index.segments[window]["origin"] + index.starts[window]
            span = max(index.starts[window] - shift, 0), min(index.ends[window] - shift, length)
            count = anchor_shift(
                read, span, _SHORTEST_PLAIN_ANCHOR, index.reference, shift, window, anchors, count
            )
    return count
