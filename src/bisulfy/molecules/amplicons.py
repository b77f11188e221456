"""Gives each aligned fragment its amplicon, its ends, and the stretch in which it may be called."""

from bisulfy.core.arrays import Ints, Records
from bisulfy.core.batches import Alignments, Placement
from bisulfy.core.bits import prefetch
from bisulfy.core.dna import C, G
from bisulfy.core.indexing import count_up_to
from bisulfy.core.jit import inlined_step, kernel
from bisulfy.core.profile import LibraryKind
from bisulfy.molecules.masks import adapter_follows
from bisulfy.molecules.records import LEFT_PRIMER, LEFT_START, NO_AMPLICON, RIGHT_START
from bisulfy.targets.sites import BLOCK_BITS, CACHED_BASES, SiteIndex

# An end lies at an amplicon's edge if it is this near.
EDGE_SLACK = 4
# A short match that lies at an amplicon's edge is a primer if it is this long.
_SHORTEST_PRIMER_MATCH = 16
# Bisulfite primers are at least this long, and a fragment that overhangs a region by more than
# the longest was captured, not amplified.
_SHORTEST_PRIMER, _LONGEST_PRIMER = 20, 40
# This many bases of adapter may match beyond an amplicon unrecognised.
_CHANCE_OVERHANG = 6
# The aligner gives up this many bases beside an unaligned end that is longer than that.
_GIVEN_UP = 8
# Memory answers in the time that this many fragments take, and brings this many CpGs at once.
_AHEAD, _CPGS_PER_LINE = 4, 8


@kernel
def assign_amplicons(alignments: Alignments, index: SiteIndex, molecules: Records) -> None:
    """Fill in where each molecule lies, going by its `mates`."""
    is_large = len(index.panel.bases) > CACHED_BASES
    for m, molecule in enumerate(molecules):
        if is_large and m + 2 * _AHEAD < len(molecules):
            _fetch_ahead(alignments, index, m)
        strand, origin = alignments.strands[m], index.panel.starts[alignments.loci[m]]
        molecule["amplicon"], molecule["strand"] = NO_AMPLICON, strand
        start, end, unaligned = _find_ends(alignments, origin, molecules, m)
        if start == end:
            continue
        chosen = _likeliest_amplicon(index.amplicons, index.amplicon_starts, start, end, strand)
        if chosen == NO_AMPLICON:
            continue

        amplicon = index.amplicons[chosen]
        if alignments.placements[m] == Placement.PARTIAL:
            slack = min(abs(start - amplicon["start"]), abs(end - amplicon["end"]))
            molecule["only_primer"] = slack <= EDGE_SLACK and end - start >= _SHORTEST_PRIMER_MATCH
            continue
        # A row has room for the G after a last C.
        edge = start if strand else end
        if index.panel.bases[edge - 1] == C and index.panel.bases[edge] == G:
            start, end = start - strand, end + 1 - strand
        start, end = _without_primers(index.amplicons, chosen, start, end, unaligned, molecules, m)
        if start >= end:
            molecule["only_primer"] = True
            continue
        molecule["amplicon"], molecule["start"], molecule["end"] = chosen, start, end
        block = start >> BLOCK_BITS
        first, beyond = index.first_in_block[block], index.first_in_block[block + 1]
        first += count_up_to(index.cpgs[first:beyond], start - 1)
        molecule["first_site"] = first
        beyond = index.first_in_block[(end >> BLOCK_BITS) + 1]
        molecule["sites"] = count_up_to(index.cpgs[first:beyond], end - 2)


@inlined_step
def _fetch_ahead(alignments: Alignments, index: SiteIndex, m: int) -> None:
    """Start to fetch what later fragments need: first the reference, and then its CpGs."""
    for steps in (2, 1):
        fragment = m + steps * _AHEAD
        origin = index.panel.starts[alignments.loci[fragment]]
        for read in range(fragment * alignments.mates, (fragment + 1) * alignments.mates):
            block = alignments.first_block[read]
            if block == alignments.first_block[read + 1]:
                continue
            left = origin + alignments.blocks[block, 1]
            if steps == 2:
                prefetch(index.panel.bases, left)
                prefetch(index.panel.bases, left + alignments.blocks[block, 2])
                prefetch(index.first_in_block, left >> BLOCK_BITS)
            else:
                first = index.first_in_block[left >> BLOCK_BITS]
                prefetch(index.cpgs, first)
                prefetch(index.cpgs, first + _CPGS_PER_LINE)


@inlined_step
def _find_ends(
    alignments: Alignments, origin: int, molecules: Records, m: int
) -> tuple[int, int, tuple[int, int]]:
    """Fill in a molecule's ends, and drop a mate that is unaligned.

    Give its aligned span, and how many bases of each end are unaligned, unless they are adapter.
    Where a lone read simply stops, that is -1.
    """
    molecule, blocks = molecules[m], alignments.blocks
    start = end = 0
    before = after = -1
    for mate in range(alignments.mates):
        read = m * alignments.mates + mate
        first, last = alignments.first_block[read], alignments.first_block[read + 1] - 1
        if not molecule["mates"] >> mate & 1 or first > last:
            molecule["mates"] &= ~(1 << mate)
            continue
        left, right = origin + blocks[first, 1], origin + blocks[last, 1] + blocks[last, 2]
        bases = alignments.bases[alignments.starts[read] : alignments.ends[read]]
        head, tail = blocks[first, 0], len(bases) - blocks[last, 0] - blocks[last, 2]
        reverse = alignments.reverse[read] == 1
        beyond = head if reverse else tail
        if beyond < _CHANCE_OVERHANG:
            beyond = -1
        elif adapter_follows(bases, len(bases) - beyond, reverse, molecule["strand"]):
            beyond = 0
        if start == end:
            start, end, before, after = left, right, beyond, beyond
            # Where read 1 is not used, it would have run the other way from its mate.
            molecule["reverse"] = reverse ^ mate
        start, end = min(start, left), max(end, right)
        if reverse:
            molecule["right"], after = right + tail, tail
        else:
            molecule["left"], before = left - head, head
        molecule["ends"] |= RIGHT_START if reverse else LEFT_START
    if not molecule["ends"] & LEFT_START:
        molecule["left"] = start
    if not molecule["ends"] & RIGHT_START:
        molecule["right"] = end
    return start, end, (before, after)


@inlined_step
def _without_primers(
    amplicons: Records,
    chosen: int,
    start: int,
    end: int,
    unaligned: tuple[int, int],
    molecules: Records,
    m: int,
) -> tuple[int, int]:
    """Clip a molecule to its amplicon's insert. Without primers, mark where they must be."""
    amplicon, molecule = amplicons[chosen], molecules[m]
    left, right = amplicon["insert_start"], amplicon["insert_end"]
    overhangs = left - start, end - right
    has_primers = left > amplicon["start"], right < amplicon["end"]
    for side in range(2):
        overhang, cut = overhangs[side], 0
        may_be_amplified = molecule["library"] <= LibraryKind.AMPLICON.value
        if has_primers[side] or (may_be_amplified and overhang <= _LONGEST_PRIMER):
            cut = max(overhang, 0)
        start, end = (start, end - cut) if side else (start + cut, end)
        if has_primers[side] or molecule["library"] != LibraryKind.AMPLICON:
            continue
        at_edge, lost = abs(overhang) <= EDGE_SLACK, unaligned[side]
        lost = -overhang if at_edge else _GIVEN_UP if lost >= _CHANCE_OVERHANG else lost
        margin = max(_SHORTEST_PRIMER - max(lost, 0) - cut, 0)
        if side:
            molecule["right_margin"] = margin
        else:
            molecule["left_margin"] = margin
        molecule["ends"] |= (LEFT_PRIMER << side) * (at_edge or lost >= 0)
    return start, end


@inlined_step
def _likeliest_amplicon(amplicons: Records, starts: Ints, start: int, end: int, strand: int) -> int:
    """Choose the amplicon that holds the fragment and, like its PCR product, ends with it.

        outer   |------------------------------|
        inner           |-----------|
        fragment        ========                 inner, with which it starts
        fragment                  ==========     outer, as it overhangs the inner one

    One whose primers are for the other strand comes last.
    """
    chosen, least = NO_AMPLICON, (0, 0, 0)
    i = count_up_to(starts, end - 1) - 1
    while i >= 0 and amplicons[i]["reach"] > start:
        amplicon = amplicons[i]
        before, after = amplicon["start"] - start, end - amplicon["end"]
        outside = max(before - _CHANCE_OVERHANG, 0) + max(after - _CHANCE_OVERHANG, 0)
        foreign = int(amplicon["strand"] == 1 - strand)
        cost = (foreign, outside + min(abs(before), abs(after)), abs(before) + abs(after))
        if amplicon["end"] > start and (chosen == NO_AMPLICON or cost <= least):
            chosen, least = i, cost
        i -= 1
    return chosen
