"""Finds a fragment's candidates from seeds, and aligns those that could win.

A candidate is a chain of anchors of one mate. Only a mate that is turned to run along the converted
strand can match it in three letters, so each is seeded in two views:

    converted strand   5' ---------------------------- 3'
    orientation 0         read 1 -->        <-- read 2       views 0 and 1; read 2 is flipped
    orientation 1         read 2 -->        <-- read 1       views 3 and 2; read 1 is flipped
"""

from typing import NamedTuple, Self

import numpy as np

from bisulfy.align.adapters import divergent_bases, find_adapter
from bisulfy.align.anchors import NONE, find_anchors, room_for_anchors
from bisulfy.align.blocks import clip_blocks, extent, max_blocks, measure
from bisulfy.align.choice import pair_up
from bisulfy.align.letters import WORD, ThreeLetters, convert_read, stray_cytosines
from bisulfy.align.parasail import MATCH
from bisulfy.align.seeds import SeedIndex
from bisulfy.align.stitch import StitchBuffers, stitch
from bisulfy.core.arrays import Bytes, Ints, Records, records
from bisulfy.core.batches import Placement, Reads
from bisulfy.core.dna import Strand
from bisulfy.core.jit import step

# An alignment needs the first, or four fifths of a shorter read, but always more than a primer.
_ENOUGH_COLUMNS, _LEAST_COLUMNS = 50, 30
_END_SLACK = 2
# Anchors miss about a seed's length beside each error, so estimates can be out by a few seeds.
_ESTIMATE_SLACK_IN_SEEDS = 3
# Most off-target reads have a seed that matches by chance, but few match this much further.
_BEYOND_CHANCE = 3
# Seeds grow with the panel. Hardly any unrelated read scores this many matches more than one.
_SIGNIFICANT = 12
# Each of two mates, as sequenced and reverse-complemented.
_VIEWS = 4
_MAX_CANDIDATES = 256

_CANDIDATE_FIELDS = (
    "mate orientation flipped view",
    "tip segment",  # its chain's last anchor, and the converted strand on which that lies
    "start end",  # its span in the segment
    "from to",  # the span that the whole read would have
    "score",  # estimated from the chain until the read is aligned; 0 if it is ruled out
    "flush_ends",  # how many of its ends are those of the segment
    "partner pair_score pair_flush_ends",  # the best candidate of the other mate, and their sums
    "blocks matches errors adapter",  # counts, once it is aligned
)


class FragmentBuffers(NamedTuple):
    """Working memory for one fragment at a time. Each candidate has its own `blocks`.

    A view has room for the longest read and a word more, for the letter that ends it and for the
    last word compared. Candidates beyond their room are dropped.
    """

    views: ThreeLetters
    view_size: int
    anchors: Records
    candidates: Records
    blocks: Ints
    stitching: StitchBuffers

    @classmethod
    def for_reads(cls, longest: int) -> Self:
        return cls(
            ThreeLetters.blank(_VIEWS * (longest + WORD)),
            longest + WORD,
            room_for_anchors(longest, _VIEWS),
            records(_MAX_CANDIDATES, " ".join(_CANDIDATE_FIELDS)),
            np.empty((_MAX_CANDIDATES, max_blocks(longest), 3), np.int64),
            StitchBuffers.for_reads(longest),
        )


@step
def propose(
    reads: Reads, first: int, index: SeedIndex, buffers: FragmentBuffers
) -> tuple[int, Placement]:
    """Fill in the candidates. Give their number, and the placement if none proves good."""
    bases = longest = as_read = flipped = 0
    for mate in range(reads.mates):
        read = reads.bases[reads.starts[first + mate] : reads.ends[first + mate]]
        strays = stray_cytosines(read)
        as_read, flipped = as_read + strays[mate], flipped + strays[1 - mate]
        bases, longest = bases + len(read), max(longest, len(read))
    if longest < _LEAST_COLUMNS:
        return 0, Placement.TOO_SHORT

    count, placement = 0, Placement.NOWHERE
    # The converted strand is the orientation that has lost its cytosines, so that one goes first.
    for orientation in (flipped < as_read, flipped >= as_read):
        anchored = 0
        for mate in range(reads.mates):
            read = reads.bases[reads.starts[first + mate] : reads.ends[first + mate]]
            view = 2 * orientation + mate
            offset = view * buffers.view_size
            view_letters = ThreeLetters(
                buffers.views.letters[offset:], buffers.views.words[offset:]
            )
            convert_read(read, view_letters.letters, orientation != (mate == 1))
            found, repetitive = find_anchors(view_letters, len(read), index, buffers.anchors[view])
            placement = Placement.TIED if repetitive else placement
            least = MATCH * min(index.seed_length + _BEYOND_CHANCE, len(read) // 3)
            count, score = _add_chains(
                buffers.anchors[view, :found], view, least, buffers.candidates, count
            )
            anchored += score // MATCH
        if 2 * anchored > bases and 4 * min(as_read, flipped) < max(as_read, flipped):
            break
    return count, placement


@step
def _add_chains(
    anchors: Records, view: int, least: int, candidates: Records, count: int
) -> tuple[int, int]:
    """Add each chain that scores `least`, and half of the best. Give the count and that best."""
    best = 0
    for anchor in anchors:
        best = max(best, anchor["score"])
    orientation, mate = divmod(view, 2)
    # The first mate leaves room for the second.
    limit = count + (len(candidates) - count) // (2 - mate)
    for anchor in anchors:
        tip = anchors[anchor["tip"]]
        if anchor["previous"] == NONE and tip["score"] >= max(least, best // 2) and count < limit:
            new = candidates[count]
            new["orientation"], new["mate"], new["flipped"] = orientation, mate, orientation != mate
            new["view"], new["tip"], new["segment"] = view, anchor["tip"], anchor["segment"]
            new["start"], new["end"] = anchor["start"] + anchor["shift"], tip["end"] + tip["shift"]
            new["score"], new["flush_ends"] = tip["score"], 0
            count += 1
    return count, best


@step
def align_candidates(
    reads: Reads, first: int, index: SeedIndex, buffers: FragmentBuffers, candidates: Records
) -> int:
    """Align and score the candidates that could win, and rule out the rest.

    Give the longest match that is too short but starts its read, as a primer does, or `NONE`.
    """
    bar = candidates[pair_up(candidates)]["pair_score"]
    bar -= _ESTIMATE_SLACK_IN_SEEDS * index.seed_length * MATCH
    primer = NONE
    for i, candidate in enumerate(candidates):
        candidate["score"] = 0
        if candidate["pair_score"] >= bar:
            read = first + candidate["mate"]
            sequenced = reads.bases[reads.starts[read] : reads.ends[read]]
            if _align_candidate(sequenced, index, buffers, i) and (
                primer == NONE or candidate["matches"] > candidates[primer]["matches"]
            ):
                primer = i
    return primer


@step
def _align_candidate(sequenced: Bytes, index: SeedIndex, buffers: FragmentBuffers, i: int) -> bool:
    """Align one candidate, and score it if it is long enough. Tell if it may be a mere primer."""
    candidate, blocks, length = buffers.candidates[i], buffers.blocks[i], len(sequenced)
    view, flipped = candidate["view"], candidate["flipped"] == 1
    origin = index.starts[candidate["segment"]]
    reference = index.reference.letters[origin : index.ends[candidate["segment"]]]
    letters = buffers.views.letters[view * buffers.view_size :][:length]
    count = stitch(
        letters,
        reference,
        origin,
        buffers.anchors[view],
        candidate["tip"],
        buffers.stitching,
        blocks,
    )
    adapter = find_adapter(sequenced, letters, reference, blocks[:count], flipped)
    count = clip_blocks(blocks[:count], adapter * flipped, length - adapter * (not flipped))
    if count == 0:
        return False

    blocks = blocks[:count]
    score, matches, errors = measure(blocks, letters, reference, Strand.TOP.value)
    read_start, read_end, start, end = extent(blocks)
    candidate["blocks"], candidate["adapter"] = count, adapter
    candidate["start"], candidate["from"] = start, start - read_start
    candidate["end"], candidate["to"] = end, end + length - read_end
    # In three letters, unrelated sequence differs at about one base in three.
    divergent = divergent_bases(sequenced, letters, len(reference), blocks, flipped)
    candidate["matches"] = matches + divergent - divergent // 3
    candidate["errors"] = errors + divergent // 3

    of_read = max((length - adapter) * 4 // 5, _LEAST_COLUMNS)
    needed = min(_ENOUGH_COLUMNS, of_read, len(reference) * 4 // 5)
    if matches + errors < needed or score < MATCH * (index.seed_length + _SIGNIFICANT):
        return (length - read_end if flipped else read_start) <= _END_SLACK
    candidate["flush_ends"] = (start <= _END_SLACK) + (len(reference) - end <= _END_SLACK)
    candidate["score"] = score
    return False
