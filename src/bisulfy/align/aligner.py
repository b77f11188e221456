"""Aligns a batch of reads: gives each fragment its place, and its mates their blocks."""

import numpy as np

from bisulfy.align.adapters import adapter_length, clip_doubtful_ends
from bisulfy.align.anchors import NONE
from bisulfy.align.blocks import copy_blocks, identity, max_blocks, unrelated_errors
from bisulfy.align.candidates import FragmentBuffers, align_candidates, propose, unseen_rivals
from bisulfy.align.choice import pair_up, target_reaches, unambiguous_mates
from bisulfy.align.letters import copy_strand
from bisulfy.align.seeds import SeedIndex, opposite_segment
from bisulfy.core.arrays import Bytes, Records
from bisulfy.core.batches import Alignments, Placement, Reads
from bisulfy.core.dna import C, N
from bisulfy.core.jit import inlined_step, kernel, step

# A mate that aligns this far beyond the other shows that the locus goes on in the molecule.
_FOUND_AGAIN = 16

_UNIQUE_MAPQ = 60


def align(reads: Reads, index: SeedIndex) -> Alignments:
    """Align each fragment to whichever converted strand, of whichever locus, it fits best.

    A `PARTIAL` match keeps its blocks, so that the caller can check that it lies at a primer.
    """
    lengths = reads.ends - reads.starts
    fragments = len(lengths) // reads.mates
    alignments = Alignments(
        bases=np.empty_like(reads.bases),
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
    buffers = FragmentBuffers.for_reads(int(lengths.max(initial=0)))
    # Steps are passed every field of a tuple, and the names would slow them by a third.
    nameless = reads._replace(names=None)  # type: ignore[arg-type]
    _align_fragments(nameless, index, buffers, alignments)
    alignments.mapqs[alignments.placements == Placement.UNIQUE] = _UNIQUE_MAPQ
    return alignments


@kernel
def _align_fragments(
    reads: Reads, index: SeedIndex, buffers: FragmentBuffers, out: Alignments
) -> None:
    for fragment in range(len(out.placements)):
        first = fragment * reads.mates
        for thorough in (False, True):
            placement, kept = _place(reads, first, index, buffers, thorough)
            if placement != Placement.UNIQUE:
                break
            is_crowded, is_unsure = _doubts(index, buffers, kept)
            if not is_crowded:
                break
            if thorough and is_unsure:
                placement, kept = Placement.TIED, (NONE, NONE)
        out.placements[fragment] = placement.value
        for mate in range(reads.mates):
            out.first_block[first + mate + 1] = out.first_block[first + mate]
            for i in kept:
                if i != NONE and buffers.candidates[i]["mate"] == mate:
                    _write_read(reads, fragment, index, buffers, i, out)


@inlined_step
def _place(
    reads: Reads, first: int, index: SeedIndex, buffers: FragmentBuffers, thorough: bool
) -> tuple[Placement, tuple[int, int]]:
    """Give a fragment's placement, and the candidates that are kept of its mates."""
    count, placement = propose(reads, first, index, buffers, thorough)
    if count == 0:
        return placement, (NONE, NONE)
    candidates = buffers.candidates[:count]
    # Which of the decoys fits best is of no interest.
    if not target_reaches(candidates, 0, index):
        return Placement.NOWHERE, (NONE, NONE)
    primer, is_repeat = align_candidates(reads, first, index, buffers, candidates, thorough)
    best = pair_up(candidates)
    if best != NONE and not target_reaches(candidates, candidates[best]["pair_score"], index):
        return Placement.NOWHERE, (NONE, NONE)
    if best != NONE:
        kept = unambiguous_mates(candidates, best, index)
        return (Placement.TIED if kept[0] == NONE else Placement.UNIQUE), kept
    if primer != NONE and not is_repeat:
        candidates[primer]["score"] = 0
        return Placement.PARTIAL, (primer, NONE)
    return (Placement.TIED if is_repeat else placement), (NONE, NONE)


@inlined_step
def _doubts(index: SeedIndex, buffers: FragmentBuffers, kept: tuple[int, int]) -> tuple[bool, bool]:
    """Give a fragment's `unseen_rivals`. One mate that is beyond doubt places both."""
    is_crowded, is_unsure = unseen_rivals(index, buffers, kept[0])
    if is_crowded and kept[1] != NONE and not buffers.candidates[kept[1]]["weak"]:
        is_crowded, is_partner_unsure = unseen_rivals(index, buffers, kept[1])
        is_unsure &= is_partner_unsure
    return is_crowded, is_unsure


@inlined_step
def _write_read(
    reads: Reads, fragment: int, index: SeedIndex, buffers: FragmentBuffers, i: int, out: Alignments
) -> None:
    """Turn an aligned mate from the direction of its converted strand to the plus strand."""
    candidate = buffers.candidates[i]
    read, segment = fragment * reads.mates + candidate["mate"], candidate["segment"]
    opposite = opposite_segment(index, segment)
    bottom, flipped = opposite < segment, candidate["flipped"] == 1
    reverse = flipped != bottom
    out.loci[fragment], out.strands[fragment] = min(segment, opposite), bottom
    out.reverse[read] = reverse
    out.identities[read] = _identity(buffers.candidates, i)

    start, end = reads.starts[read], reads.ends[read]
    sequenced = reads.bases[start:end]
    copy_strand(sequenced, out.bases[start:end], reverse, C, N)
    source, copy = reads.qualities[start:end], out.qualities[start:end]
    for j in range(len(source)):
        copy[j] = source[np.uint64(len(source) - 1 - j if reverse else j)]

    origin, count = index.starts[segment], candidate["blocks"]
    if candidate["score"]:
        adapter = candidate["adapter"] or _overrun(sequenced, buffers.candidates, i)
        left, right = (adapter, len(sequenced)) if flipped else (0, len(sequenced) - adapter)
        count = clip_doubtful_ends(buffers.blocks[i, :count], left, right, index.edges, origin)
    first, locus_length = out.first_block[read], index.ends[segment] - origin
    copy_blocks(buffers.blocks[i, :count], bottom, len(sequenced), locus_length, out.blocks[first:])
    out.first_block[read + 1] = first + count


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
