"""Gives each aligned fragment its amplicon, and the stretch in which it may be called."""

from bisulfy.core.arrays import Bools, Records
from bisulfy.core.batches import MAX_MATE_DISTANCE, Alignments, Placement
from bisulfy.core.dna import C, G
from bisulfy.core.jit import kernel, step
from bisulfy.core.search import count_up_to
from bisulfy.targets.sites import SiteIndex

NO_AMPLICON = -1
# A short match is a primer if it is this long and starts this near an amplicon's end.
_SHORTEST_PRIMER, _PRIMER_SLACK = 16, 4
# A fragment that overhangs a region by more than a primer was captured, not amplified.
_LONGEST_PRIMER = 40
# This many bases of adapter may match beyond an amplicon unrecognised.
_CHANCE_OVERHANG = 6


@kernel
def assign_amplicons(
    alignments: Alignments, used: Bools, index: SiteIndex, molecules: Records
) -> None:
    """Fill in where each molecule lies, going by the reads that are `used`."""
    for fragment, molecule in enumerate(molecules):
        molecule["amplicon"], molecule["strand"] = NO_AMPLICON, alignments.strands[fragment]
        start, end = _span(alignments, used, fragment)
        origin = index.panel.starts[alignments.loci[fragment]]
        start, end = start + origin, end + origin
        chosen = _likeliest_amplicon(index, start, end) if start < end else NO_AMPLICON
        if chosen == NO_AMPLICON:
            continue

        amplicon = index.amplicons[chosen]
        if alignments.placements[fragment] == Placement.PARTIAL:
            slack = min(abs(start - amplicon["start"]), abs(end - amplicon["end"]))
            molecule["only_primer"] = slack <= _PRIMER_SLACK and end - start >= _SHORTEST_PRIMER
            continue
        start, end = _callable_stretch(index, chosen, start, end, molecule["strand"])
        if start >= end:
            molecule["only_primer"] = True
            continue
        molecule["amplicon"], molecule["start"], molecule["end"] = chosen, start, end
        first = count_up_to(index.cpgs, start - 1)
        molecule["first_site"] = first
        molecule["sites"] = count_up_to(index.cpgs[first : first + (end - start) // 2], end - 2)


@step
def _callable_stretch(
    index: SiteIndex, chosen: int, start: int, end: int, bottom: int
) -> tuple[int, int]:
    """Clip a fragment to its amplicon's insert, once it has room for the G after a last C."""
    bases, edge = index.panel.bases, start if bottom else end
    if bases[edge - 1] == C and bases[edge] == G:
        start, end = start - bottom, end + 1 - bottom
    amplicon = index.amplicons[chosen]
    left, right = amplicon["insert_start"], amplicon["insert_end"]
    if left > amplicon["start"] or start >= left - _LONGEST_PRIMER:
        start = max(start, left)
    if right < amplicon["end"] or end <= right + _LONGEST_PRIMER:
        end = min(end, right)
    return start, end


@step
def _span(alignments: Alignments, used: Bools, fragment: int) -> tuple[int, int]:
    """Give the part of the locus that a fragment spans. A mate too far away is no longer used."""
    blocks = alignments.blocks
    start = end = 0
    for mate in range(alignments.mates):
        read = fragment * alignments.mates + mate
        first, last = alignments.first_block[read], alignments.first_block[read + 1] - 1
        used[read] &= first <= last
        if not used[read]:
            continue
        left, right = blocks[first, 1], blocks[last, 1] + blocks[last, 2]
        if start == end:
            start, end = left, right
        elif max(left - end, start - right) > MAX_MATE_DISTANCE:
            used[read] = False
        else:
            start, end = min(start, left), max(end, right)
    return start, end


@step
def _likeliest_amplicon(index: SiteIndex, start: int, end: int) -> int:
    """Choose the amplicon that holds the fragment and, like its PCR product, ends with it.

    outer   |------------------------------|
    inner           |-----------|
    fragment        ========              inner, with which it starts
    fragment                  ==========  outer, as it overhangs the inner one
    """
    chosen, least = NO_AMPLICON, (0, 0)
    i = count_up_to(index.amplicon_starts, end - 1) - 1
    while i >= 0 and index.amplicons[i]["reach"] > start:
        amplicon = index.amplicons[i]
        before, after = amplicon["start"] - start, end - amplicon["end"]
        outside = max(before - _CHANCE_OVERHANG, 0) + max(after - _CHANCE_OVERHANG, 0)
        cost = (outside + min(abs(before), abs(after)), abs(before) + abs(after))
        if amplicon["end"] > start and (chosen == NO_AMPLICON or cost <= least):
            chosen, least = i, cost
        i -= 1
    return chosen
