"""Aligns a batch of reads: orient, seed, align the likely places, and choose one."""

from typing import NamedTuple, Self

import numpy as np

from bisulfy.align.anchors import NONE, find_anchors, room_for_anchors
from bisulfy.align.letters import WORD, Text, convert_read, copy_strand, stray_cytosines
from bisulfy.align.panel import SeedIndex
from bisulfy.align.parasail import MATCH, MISMATCH
from bisulfy.align.placement import MAX_CANDIDATES, has_rival, pair_up, room_for_candidates
from bisulfy.align.stitch import Bench, copy_blocks, max_blocks, stitch
from bisulfy.align.tails import trim_blocks
from bisulfy.arrays import Ints, Records
from bisulfy.batches import Alignments, Fate, Reads
from bisulfy.dna import C, N
from bisulfy.jit import kernel, step

# An alignment needs this many columns, or four fifths of a shorter read or locus.
MIN_COLUMNS = 50
MIN_READ_LENGTH = 25
# A read that ends where its target does prefers it to a longer target that contains it, even if
# its adapter matches there by chance. The bonus is less than what one mismatch loses.
_END_BONUS, _END_SLACK = MATCH + MISMATCH - 1, 2
# Anchors miss about a seed's length beside each error, so estimates can be out by a few seeds.
_ESTIMATE_SLACK_IN_SEEDS = 3
# Most off-target reads have a seed that matches by chance, but few match this much further.
_BEYOND_CHANCE = 3
# Each of two mates, as sequenced and reverse-complemented.
_VIEWS = 4


class _Workspace(NamedTuple):
    views: Text
    view_size: int
    anchors: Records
    candidates: Records
    blocks: Ints
    bench: Bench

    @classmethod
    def for_reads(cls, longest: int) -> Self:
        return cls(
            Text.blank(_VIEWS * (longest + WORD)),
            longest + WORD,
            room_for_anchors(longest, _VIEWS),
            room_for_candidates(),
            np.empty((MAX_CANDIDATES, max_blocks(longest), 3), np.int64),
            Bench.for_reads(longest),
        )


def align(reads: Reads, index: SeedIndex, min_identity: float) -> Alignments:
    """Align each fragment to whichever converted strand, of whichever locus, it fits best.

    A fragment whose match is too short gets the fate `PRIMER_DIMER`, for the caller to confirm.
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
        fates=np.empty(fragments, np.uint8),
        loci=np.zeros(fragments, np.int64),
        strands=np.zeros(fragments, np.uint8),
        mates=reads.mates,
    )
    workspace = _Workspace.for_reads(int(lengths.max(initial=0)))
    _align_fragments(reads, index, float(min_identity), workspace, alignments)
    return alignments


@kernel
def _align_fragments(
    reads: Reads, index: SeedIndex, min_identity: float, work: _Workspace, out: Alignments
) -> None:
    for fragment in range(len(out.fates)):
        first = fragment * reads.mates
        count, fate = _propose(reads, first, index, work)
        candidates = work.candidates[:count]
        best = NONE
        if count:
            best, long_enough = _align_likeliest(reads, first, index, work, candidates)
            fate = Fate.OFF_TARGET if best == NONE else Fate.PRIMER_DIMER
            if long_enough:
                fate = (
                    Fate.AMBIGUOUS if has_rival(candidates, best, len(index.starts)) else Fate.USED
                )

        kept = (NONE, NONE)
        if best != NONE and fate != Fate.AMBIGUOUS:
            kept = (best, candidates[best]["partner"])
            good = (
                _is_similar(candidates, best, min_identity),
                _is_similar(candidates, kept[1], min_identity),
            )
            if good[0] or good[1]:
                kept = (best if good[0] else NONE, kept[1] if good[1] else NONE)
            elif fate == Fate.USED:
                fate = Fate.LOW_IDENTITY
        out.fates[fragment] = fate.value

        for mate in range(reads.mates):
            out.first_block[first + mate + 1] = out.first_block[first + mate]
            for i in kept:
                if i != NONE and candidates[i]["mate"] == mate:
                    _write_read(reads, fragment, index, candidates, i, work.blocks[i], out)


@step
def _propose(reads: Reads, first: int, index: SeedIndex, work: _Workspace) -> tuple[int, Fate]:
    """Fill in the candidates. Give their number, and the fragment's fate if there are none."""
    bases = longest = as_read = flipped = 0
    for mate in range(reads.mates):
        read = reads.bases[reads.starts[first + mate] : reads.ends[first + mate]]
        strays = stray_cytosines(read)
        as_read, flipped = as_read + strays[mate], flipped + strays[1 - mate]
        bases, longest = bases + len(read), max(longest, len(read))
    if longest < MIN_READ_LENGTH:
        return 0, Fate.TOO_SHORT

    count, fate = 0, Fate.OFF_TARGET
    # The converted strand is the orientation that has lost its cytosines.
    for flip in (flipped < as_read, flipped >= as_read):
        anchored = 0
        for mate in range(reads.mates):
            read = reads.bases[reads.starts[first + mate] : reads.ends[first + mate]]
            view = 2 * flip + mate
            offset = view * work.view_size
            text = Text(work.views.letters[offset:], work.views.words[offset:])
            convert_read(read, text.letters, flip != (mate == 1))
            found, repetitive = find_anchors(text, len(read), index, work.anchors[view])
            fate = Fate.AMBIGUOUS if repetitive else fate
            least = MATCH * min(index.seed_length + _BEYOND_CHANCE, len(read) // 3)
            anchors = work.anchors[view, :found]
            count, score = _add_chains(anchors, view, least, work.candidates, count)
            anchored += score // MATCH
        if 2 * anchored > bases and 4 * min(as_read, flipped) < max(as_read, flipped):
            break
    return count, fate


@step
def _add_chains(
    anchors: Records, view: int, least: int, candidates: Records, count: int
) -> tuple[int, int]:
    """Make a candidate of each chain that scores `least`, and half of the best. Give the best."""
    best = 0
    for anchor in anchors:
        best = max(best, anchor["score"])
    limit = count + (len(candidates) - count) // (2 - view % 2)
    for anchor in anchors:
        tip = anchors[anchor["tip"]]
        if anchor["previous"] == NONE and tip["score"] >= max(least, best // 2) and count < limit:
            candidate = candidates[count]
            candidate["flipped"], candidate["mate"], candidate["view"] = view // 2, view % 2, view
            candidate["tip"], candidate["weight"] = anchor["tip"], tip["score"]
            candidate["segment"] = anchor["segment"]
            candidate["start"] = anchor["start"] + anchor["shift"]
            candidate["end"] = tip["end"] + tip["shift"]
            count += 1
    return count, best


@step
def _align_likeliest(
    reads: Reads, first: int, index: SeedIndex, work: _Workspace, candidates: Records
) -> tuple[int, bool]:
    """Align the candidates that could win. Give the winner, and whether it is long enough.

    A match that is too short wins only if it starts its read, as a primer does.
    """
    bar = candidates[pair_up(candidates)]["total"]
    bar -= _ESTIMATE_SLACK_IN_SEEDS * MATCH * index.seed_length
    primer, primer_score = NONE, 0
    for i, candidate in enumerate(candidates):
        candidate["weight"] = 0
        if candidate["total"] < bar:
            continue
        read, view = first + candidate["mate"], candidate["view"]
        length = reads.ends[read] - reads.starts[read]
        origin = index.starts[candidate["segment"]]
        reference = index.text.letters[origin : index.ends[candidate["segment"]]]
        letters = work.views.letters[view * work.view_size :][:length]
        blocks = work.blocks[i]
        count, score, matches, errors = stitch(
            letters, reference, origin, work.anchors[view], candidate["tip"], work.bench, blocks
        )
        start, end = blocks[0, 1], blocks[count - 1, 1] + blocks[count - 1, 2]
        candidate["blocks"], candidate["matches"], candidate["errors"] = count, matches, errors
        candidate["start"], candidate["end"] = start, end
        needed = min(MIN_COLUMNS, max(length, MIN_READ_LENGTH) * 4 // 5, len(reference) * 4 // 5)
        # Unrelated sequence can be strung out to that length, but not to that score.
        if min(matches + errors, score) >= needed:
            flush_ends = (start <= _END_SLACK) + (len(reference) - end <= _END_SLACK)
            candidate["weight"] = score + _END_BONUS * flush_ends
            continue
        after = length - blocks[count - 1, 0] - blocks[count - 1, 2]
        lead_in = after if candidate["flipped"] != candidate["mate"] else blocks[0, 0]
        if lead_in <= _END_SLACK and score > primer_score:
            primer, primer_score = i, score
    best = pair_up(candidates)
    return (primer, False) if best == NONE else (best, True)


@step
def _is_similar(candidates: Records, i: int, min_identity: float) -> bool:
    if i == NONE:
        return False
    matches, errors = candidates[i]["matches"], candidates[i]["errors"]
    return bool(matches / (matches + errors) >= min_identity)


@step
def _write_read(
    reads: Reads,
    fragment: int,
    index: SeedIndex,
    candidates: Records,
    i: int,
    blocks: Ints,
    out: Alignments,
) -> None:
    """Turn an aligned mate from the direction of its converted strand to the plus strand."""
    candidate = candidates[i]
    read, segment = fragment * reads.mates + candidate["mate"], candidate["segment"]
    opposite = len(index.starts) - 1 - segment
    bottom = opposite < segment
    flipped = candidate["flipped"] != candidate["mate"]
    reverse = flipped != bottom
    out.loci[fragment], out.strands[fragment] = min(segment, opposite), bottom
    out.reverse[read] = reverse

    start, end = reads.starts[read], reads.ends[read]
    copy_strand(reads.bases[start:end], out.bases[start:end], reverse, C, N)
    source, copy = reads.qualities[start:end], out.qualities[start:end]
    for j in range(len(source)):
        copy[j] = source[np.uint64(len(source) - 1 - j if reverse else j)]

    locus_length = index.ends[segment] - index.starts[segment]
    kept = (0, candidate["blocks"])
    # A read that equals the reference from end to end has nothing foreign in it.
    if candidate["weight"] and candidate["matches"] < end - start:
        kept = trim_blocks(blocks[: kept[1]], reads.bases[start:end], flipped, locus_length)
    first = out.first_block[read]
    copy_blocks(blocks[kept[0] : kept[1]], bottom, end - start, locus_length, out.blocks[first:])
    out.first_block[read + 1] = first + kept[1] - kept[0]
