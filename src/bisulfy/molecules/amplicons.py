"""Gives each aligned fragment its amplicon, and the stretch in which it may be called."""

from bisulfy.core.arrays import Records, records
from bisulfy.core.batches import MAX_MATE_DISTANCE, Alignments, Fate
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


def assign_amplicons(alignments: Alignments, layout: SiteIndex) -> Records:
    """Give a record for each fragment: its fate so far, amplicon, and stretch `start:end`.

    That holds the CpGs `first_site:end_site`. Only the first `mates` of its reads count. The
    counts of control and GpC cytosines are for a later step to fill in.
    """
    molecules = records(
        len(alignments.fates),
        "fate amplicon strand mates start end first_site end_site "
        "controls unconverted gpcs gpcs_kept",
    )
    _assign(alignments, layout, molecules)
    return molecules


@kernel
def _assign(alignments: Alignments, layout: SiteIndex, molecules: Records) -> None:
    for fragment, molecule in enumerate(molecules):
        fate = alignments.fates[fragment]
        molecule["fate"], molecule["amplicon"] = fate, NO_AMPLICON
        if fate not in (Fate.USED.value, Fate.LOW_IDENTITY.value, Fate.PRIMER_DIMER.value):
            continue
        start, end, molecule["mates"] = _span(alignments, fragment)
        origin = layout.panel.starts[alignments.loci[fragment]]
        start, end = start + origin, end + origin
        chosen = _likeliest_amplicon(layout, start, end) if start < end else NO_AMPLICON
        if chosen == NO_AMPLICON:
            molecule["fate"] = Fate.OFF_TARGET.value
            continue

        amplicon = layout.amplicons[chosen]
        if fate == Fate.PRIMER_DIMER:
            slack = min(abs(start - amplicon["start"]), abs(end - amplicon["end"]))
            if slack > _PRIMER_SLACK or end - start < _SHORTEST_PRIMER:
                molecule["fate"] = Fate.OFF_TARGET.value
            continue
        start, end = _callable_stretch(layout, chosen, start, end, alignments.strands[fragment])
        if start >= end:
            molecule["fate"] = Fate.PRIMER_DIMER.value
            continue
        molecule["amplicon"], molecule["strand"] = chosen, alignments.strands[fragment]
        molecule["start"], molecule["end"] = start, end
        first = count_up_to(layout.sites, start - 1)
        within = count_up_to(layout.sites[first : first + (end - start) // 2], end - 2)
        molecule["first_site"], molecule["end_site"] = first, first + within


@step
def _callable_stretch(
    layout: SiteIndex, chosen: int, start: int, end: int, bottom: int
) -> tuple[int, int]:
    """Clip a fragment to its amplicon's insert, once it has room for the G after a last C."""
    bases, edge = layout.panel.bases, start if bottom else end
    if bases[edge - 1] == C and bases[edge] == G:
        start, end = start - bottom, end + 1 - bottom
    amplicon = layout.amplicons[chosen]
    left, right = amplicon["insert_start"], amplicon["insert_end"]
    if left > amplicon["start"] or start >= left - _LONGEST_PRIMER:
        start = max(start, left)
    if right < amplicon["end"] or end <= right + _LONGEST_PRIMER:
        end = min(end, right)
    return start, end


@step
def _span(alignments: Alignments, fragment: int) -> tuple[int, int, int]:
    """Give the part of the locus that a fragment spans, and how many of its reads count."""
    blocks = alignments.blocks
    start = end = 0
    for mate in range(alignments.mates):
        read = fragment * alignments.mates + mate
        first, last = alignments.first_block[read], alignments.first_block[read + 1] - 1
        if first > last:
            continue
        left, right = blocks[first, 1], blocks[last, 1] + blocks[last, 2]
        if start == end:
            start, end = left, right
        elif max(left - end, start - right) > MAX_MATE_DISTANCE:
            return start, end, mate
        else:
            start, end = min(start, left), max(end, right)
    return start, end, alignments.mates


@step
def _likeliest_amplicon(layout: SiteIndex, start: int, end: int) -> int:
    """Choose the amplicon that holds the fragment and, like its PCR product, ends with it."""
    chosen, least = NO_AMPLICON, (0, 0)
    i = count_up_to(layout.amplicon_starts, end - 1) - 1
    while i >= 0 and layout.amplicons[i]["reach"] > start:
        amplicon = layout.amplicons[i]
        before, after = amplicon["start"] - start, end - amplicon["end"]
        outside = max(before - _CHANCE_OVERHANG, 0) + max(after - _CHANCE_OVERHANG, 0)
        cost = (outside + min(abs(before), abs(after)), abs(before) + abs(after))
        if amplicon["end"] > start and (chosen == NO_AMPLICON or cost <= least):
            chosen, least = i, cost
        i -= 1
    return chosen
