"""Aligns a batch of reads: gives each fragment its place, and its mates their blocks."""

from typing import TypeAlias

import numpy as np

from bisulfy.align.adapters import (
    adapter_length,
    clip_doubtful_ends,
    is_near_edge,
    is_well_read,
    reach_read_ends,
)
from bisulfy.align.anchors import NONE
from bisulfy.align.blocks import copy_blocks, identity, max_blocks, move_blocks, unrelated_errors
from bisulfy.align.candidates import (
    FragmentBuffers,
    align_candidates,
    is_too_short,
    propose,
    unseen_rivals,
    view_of,
)
from bisulfy.align.choice import pair_up, target_reaches, unambiguous_mates
from bisulfy.align.genome import GenomeIndex
from bisulfy.align.letters import copy_strand
from bisulfy.align.odds import LEAST_MAPQ
from bisulfy.align.search import find_leads
from bisulfy.align.seeds import SeedIndex, Strands
from bisulfy.align.windows import Genome, Searched, propose_in_windows
from bisulfy.core.arrays import Bytes, Records
from bisulfy.core.batches import Alignments, Placement, Reads
from bisulfy.core.chemistry import BISULFITE, TAPS, Chemistry
from bisulfy.core.dna import C, N
from bisulfy.core.jit import inlined_step, kernel, step
from bisulfy.targets.panel import Panel, Targets

# A panel of more bases than this is seeded as a genome is.
_LARGEST_DENSE_PANEL = 30_000_000
# A mate that aligns this far beyond the other shows that the locus goes on in the molecule.
_FOUND_AGAIN = 16

AlignmentIndex: TypeAlias = SeedIndex | Genome


def build_index(
    panel: Panel, targets: Targets, threads: int, chemistry: Chemistry = BISULFITE
) -> AlignmentIndex:
    """Index every seed of a panel, or a sample of a genome's."""
    taps = chemistry == TAPS
    if not targets.survey and len(panel.bases) <= _LARGEST_DENSE_PANEL:
        return SeedIndex.of(panel, targets, taps)
    return Genome(
        panel.bases, Strands.of(panel, targets), GenomeIndex.of(panel.bases, threads, taps)
    )


def align(reads: Reads, index: AlignmentIndex) -> Alignments:
    """Align each fragment to whichever converted strand, of whichever locus, it fits best.

    A `PARTIAL` match keeps its blocks, so that the caller can check that it lies at a primer.
    """
    lengths = reads.ends - reads.starts
    fragments = len(lengths) // reads.mates
    taps = index.taps if isinstance(index, SeedIndex) else index.seeds.taps
    alignments = Alignments(
        # Reads that do not align may show that a library is not of TAPS at all.
        bases=reads.bases.copy() if taps else np.empty_like(reads.bases),
        qualities=np.empty_like(reads.qualities),
        starts=reads.starts,
        ends=reads.ends,
        reverse=np.zeros(len(lengths), np.uint8),
        first_block=np.zeros(len(lengths) + 1, np.int64),
        blocks=np.empty((max_blocks(int(lengths.sum()), len(lengths)), 3), np.int64),
        identities=np.full(len(lengths), np.nan),
        placements=np.empty(fragments, np.uint8),
        flags=np.zeros(fragments, np.uint16),
        mapqs=np.zeros(fragments, np.uint8),
        loci=np.zeros(fragments, np.int64),
        strands=np.zeros(fragments, np.uint8),
        mates=reads.mates,
        names=reads.names,
    )
    longest = int(lengths.max(initial=0))
    buffers = FragmentBuffers.for_reads(longest)
    # Steps are passed every field of a tuple, and the names would slow them by a third.
    nameless = reads._replace(names=None)  # type: ignore[arg-type]
    if isinstance(index, SeedIndex):
        _align_to_panel(nameless, index, buffers, alignments)
    else:
        searched = Searched(index.bases, index.strands, find_leads(nameless, index.seeds))
        _align_to_genome(nameless, searched, index.room_for_windows(longest), buffers, alignments)
    return alignments


@kernel
def _align_to_panel(
    reads: Reads, index: SeedIndex, buffers: FragmentBuffers, out: Alignments
) -> None:
    for fragment in range(len(out.placements)):
        first = fragment * reads.mates
        placement, kept, mapq = Placement.TOO_SHORT, (NONE, NONE), 0
        for thorough in (False, True):
            if is_too_short(reads, first):
                break
            proposed = propose(reads, first, index, buffers, thorough)
            placement, kept, mapq = _place(reads, first, proposed, index, buffers, thorough)
            if placement != Placement.UNIQUE:
                break
            is_crowded, is_unsure = _doubts(index, buffers, kept)
            if not is_crowded:
                break
            if thorough and is_unsure:
                placement, kept, mapq = Placement.TIED, (NONE, NONE), 0
        out.placements[fragment], out.mapqs[fragment] = placement.value, mapq
        _write_fragment(reads, fragment, kept, index, buffers, out)


@kernel
def _align_to_genome(
    reads: Reads, searched: Searched, windows: SeedIndex, buffers: FragmentBuffers, out: Alignments
) -> None:
    for fragment in range(len(out.placements)):
        first, allowed = fragment * reads.mates, searched.leads.mapqs[fragment]
        if is_too_short(reads, first):
            placement, kept, mapq = Placement.TOO_SHORT, (NONE, NONE), 0
        elif allowed < LEAST_MAPQ:
            placement, kept, mapq = Placement.TIED, (NONE, NONE), 0
        else:
            proposed = propose_in_windows(reads, fragment, searched, windows, buffers)
            placement, kept, mapq = _place(reads, first, proposed, windows, buffers, False)
        out.placements[fragment], out.mapqs[fragment] = placement.value, min(mapq, allowed)
        _write_fragment(reads, fragment, kept, windows, buffers, out)


@inlined_step
def _place(
    reads: Reads,
    first: int,
    proposed: tuple[int, Placement],
    index: SeedIndex,
    buffers: FragmentBuffers,
    thorough: bool,
) -> tuple[Placement, tuple[int, int], int]:
    """Give a fragment's placement, the candidates that are kept of its mates, and their MAPQ."""
    count, placement = proposed
    if count == 0:
        return placement, (NONE, NONE), 0
    candidates = buffers.candidates[:count]
    # Which of the decoys fits best is of no interest.
    if not target_reaches(candidates, 0, index):
        return Placement.NOWHERE, (NONE, NONE), 0
    primer, is_repeat = align_candidates(reads, first, index, buffers, candidates, thorough)
    best = pair_up(candidates)
    if best != NONE and not target_reaches(candidates, candidates[best]["pair_score"], index):
        return Placement.NOWHERE, (NONE, NONE), 0
    if best != NONE:
        kept, mapq = unambiguous_mates(candidates, best, index)
        return (Placement.TIED if kept[0] == NONE else Placement.UNIQUE), kept, mapq
    if primer != NONE and not is_repeat:
        candidates[primer]["score"] = 0
        return Placement.PARTIAL, (primer, NONE), 0
    return (Placement.TIED if is_repeat else placement), (NONE, NONE), 0


@inlined_step
def _doubts(index: SeedIndex, buffers: FragmentBuffers, kept: tuple[int, int]) -> tuple[bool, bool]:
    """Give a fragment's `unseen_rivals`. One mate that is beyond doubt places both."""
    is_crowded, is_unsure = unseen_rivals(index, buffers, kept[0])
    if is_crowded and kept[1] != NONE and not buffers.candidates[kept[1]]["weak"]:
        is_crowded, is_partner_unsure = unseen_rivals(index, buffers, kept[1])
        is_unsure &= is_partner_unsure
    return is_crowded, is_unsure


@inlined_step
def _write_fragment(
    reads: Reads,
    fragment: int,
    kept: tuple[int, int],
    index: SeedIndex,
    buffers: FragmentBuffers,
    out: Alignments,
) -> None:
    for mate in range(reads.mates):
        read = fragment * reads.mates + mate
        out.first_block[read + 1] = out.first_block[read]
        for i in kept:
            if i != NONE and buffers.candidates[i]["mate"] == mate:
                _write_read(reads, fragment, index, buffers, i, out)


@inlined_step
def _write_read(
    reads: Reads, fragment: int, index: SeedIndex, buffers: FragmentBuffers, i: int, out: Alignments
) -> None:
    """Turn an aligned mate from the direction of its converted strand to the plus strand."""
    candidate = buffers.candidates[i]
    read, segment = fragment * reads.mates + candidate["mate"], index.segments[candidate["segment"]]
    bottom, flipped = segment["bottom"] == 1, candidate["flipped"] == 1
    reverse = flipped != bottom
    out.loci[fragment], out.strands[fragment] = segment["locus"], bottom
    out.reverse[read] = reverse

    start, end = reads.starts[read], reads.ends[read]
    if index.taps:
        _excuse_foreign_ends(reads.qualities[start:end], index, buffers.candidates, i)
    out.identities[read] = _identity(buffers.candidates, i)
    sequenced = reads.bases[start:end]
    copy_strand(sequenced, out.bases[start:end], reverse, C, N)
    source, copy = reads.qualities[start:end], out.qualities[start:end]
    for j in range(len(source)):
        copy[j] = source[np.uint64(len(source) - 1 - j if reverse else j)]

    origin, count = segment["origin"], candidate["blocks"]
    if candidate["score"]:
        adapter = candidate["adapter"] or _overrun(sequenced, buffers.candidates, i)
        left, right = (adapter, len(sequenced)) if flipped else (0, len(sequenced) - adapter)
        count = clip_doubtful_ends(buffers.blocks[i, :count], left, right, index.edges, origin)
        if count:
            number, letters = candidate["segment"], view_of(buffers, candidate["view"]).letters
            reference = index.scored[index.starts[number] : index.ends[number]]
            read_as = (letters[: len(source)], source, flipped)
            reach_read_ends(
                buffers.blocks[i, :count], read_as, (left, right), reference, index.taps
            )
    first, blocks = out.first_block[read], buffers.blocks[i, :count]
    move_blocks(blocks, 0, segment["offset"])
    copy_blocks(blocks, bottom, len(sequenced), segment["locus_length"], out.blocks[first:])
    out.first_block[read + 1] = first + count


@inlined_step
def _excuse_foreign_ends(qualities: Bytes, index: SeedIndex, candidates: Records, i: int) -> None:
    """Clear a TAPS read of the divergent ends that are not the sample's, as no letters can tell."""
    own = candidates[i]
    origin, length = index.segments[own["segment"]]["origin"], len(qualities)
    before, after = qualities[: own["read_start"]], qualities[own["read_end"] :]
    if own["flipped"]:
        before, after = qualities[length - len(before) :], qualities[: len(after)]
    if own["divergent_before"] and (
        is_near_edge(index.edges, origin + own["start"]) or not is_well_read(before)
    ):
        own["divergent_before"] = 0
    if own["divergent_after"] and (
        is_near_edge(index.edges, origin + own["end"]) or not is_well_read(after)
    ):
        own["divergent_after"] = 0
    # What lies beyond the start of the other mate is adapter, though it may be misread.
    if own["partner"] != NONE:
        other = candidates[own["partner"]]
        if own["flipped"] and abs(own["start"] - other["from"]) < _FOUND_AGAIN:
            own["divergent_before"] = 0
        if not own["flipped"] and abs(own["end"] - other["to"]) < _FOUND_AGAIN:
            own["divergent_after"] = 0


@step
def _identity(candidates: Records, i: int) -> float:
    """Give a mate's identity, with its divergent ends counted as unrelated sequence.

    An end is an insertion, and does not count, if the other mate finds the locus again beyond it:

        read 1   ==========.......
        read 2           .......==========
    """
    own = candidates[i]
    before, after = own["divergent_before"], own["divergent_after"]
    if own["partner"] != NONE:
        other = candidates[own["partner"]]
        before *= own["start"] - other["start"] < _FOUND_AGAIN
        after *= other["end"] - own["end"] < _FOUND_AGAIN
    errors = unrelated_errors(before + after)
    return identity(own["matches"] + before + after - errors, own["errors"] + errors)


@step
def _overrun(sequenced: Bytes, candidates: Records, i: int) -> int:
    """Count the bases of an adapter that only the start of the other mate gives away.

    other mate   <-------------|
    this mate    |-------------AGA>     what runs past the other's start, if an adapter starts so
    """
    own = candidates[i]
    if own["partner"] == NONE:
        return 0
    other = candidates[own["partner"]]
    beyond = other["from"] - own["from"] if own["flipped"] else own["to"] - other["to"]
    start = len(sequenced) - beyond
    return adapter_length(sequenced, start, start, beyond) if beyond > 0 else 0
