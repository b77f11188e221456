"""Finds a fragment's candidates from seeds, and aligns those that could win."""

from typing import NamedTuple, Self

import numpy as np

from bisulfy.align.anchors import NONE, find_anchors, room_for_anchors
from bisulfy.align.blocks import clip_blocks, extent, max_blocks, measure
from bisulfy.align.letters import WORD, Text, convert_read, stray_cytosines
from bisulfy.align.parasail import MATCH
from bisulfy.align.placement import (
    MAX_CANDIDATES,
    SCORE_WEIGHT,
    add_chains,
    pair_up,
    room_for_candidates,
)
from bisulfy.align.seeds import SeedIndex
from bisulfy.align.stitch import Bench, stitch
from bisulfy.align.tails import divergent_bases, find_adapter
from bisulfy.core.arrays import Bytes, Ints, Records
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


class Workspace(NamedTuple):
    """Working memory for one fragment at a time. Each candidate has its own `blocks`."""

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


@step
def propose(reads: Reads, first: int, index: SeedIndex, work: Workspace) -> tuple[int, Placement]:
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
            offset = view * work.view_size
            text = Text(work.views.letters[offset:], work.views.words[offset:])
            convert_read(read, text.letters, orientation != (mate == 1))
            found, repetitive = find_anchors(text, len(read), index, work.anchors[view])
            placement = Placement.TIED if repetitive else placement
            least = MATCH * min(index.seed_length + _BEYOND_CHANCE, len(read) // 3)
            count, score = add_chains(
                work.anchors[view, :found], view, least, work.candidates, count
            )
            anchored += score // MATCH
        if 2 * anchored > bases and 4 * min(as_read, flipped) < max(as_read, flipped):
            break
    return count, placement


@step
def align_candidates(
    reads: Reads, first: int, index: SeedIndex, work: Workspace, candidates: Records
) -> int:
    """Align and weigh the candidates that could win, and rule out the rest.

    Give the longest match that is too short but starts its read, as a primer does, or `NONE`.
    """
    bar = candidates[pair_up(candidates)]["total"]
    bar -= _ESTIMATE_SLACK_IN_SEEDS * index.seed_length * MATCH * SCORE_WEIGHT
    primer = NONE
    for i, candidate in enumerate(candidates):
        candidate["weight"] = 0
        if candidate["total"] >= bar:
            read = first + candidate["mate"]
            sequenced = reads.bases[reads.starts[read] : reads.ends[read]]
            if _align_candidate(sequenced, index, work, i) and (
                primer == NONE or candidate["matches"] > candidates[primer]["matches"]
            ):
                primer = i
    return primer


@step
def _align_candidate(sequenced: Bytes, index: SeedIndex, work: Workspace, i: int) -> bool:
    """Align one candidate, and weigh it if it is long enough. Tell if it may be a mere primer."""
    candidate, blocks, length = work.candidates[i], work.blocks[i], len(sequenced)
    view, flipped = candidate["view"], candidate["flipped"] == 1
    origin = index.starts[candidate["segment"]]
    reference = index.text.letters[origin : index.ends[candidate["segment"]]]
    letters = work.views.letters[view * work.view_size :][:length]
    count = stitch(
        letters, reference, origin, work.anchors[view], candidate["tip"], work.bench, blocks
    )
    adapter = find_adapter(sequenced, letters, reference, blocks[:count], flipped)
    count = clip_blocks(blocks[:count], adapter * flipped, length - adapter * (not flipped))
    if count == 0:
        return False

    blocks = blocks[:count]
    score, matches, errors = measure(blocks, letters, reference, Strand.TOP.value)
    top, bottom, start, end = extent(blocks)
    candidate["blocks"], candidate["adapter"] = count, adapter
    candidate["start"], candidate["from"] = start, start - top
    candidate["end"], candidate["to"] = end, end + length - bottom
    # In three letters, unrelated sequence differs at about one base in three.
    divergent = divergent_bases(sequenced, letters, len(reference), blocks, flipped)
    candidate["matches"] = matches + divergent - divergent // 3
    candidate["errors"] = errors + divergent // 3

    of_read = max((length - adapter) * 4 // 5, _LEAST_COLUMNS)
    needed = min(_ENOUGH_COLUMNS, of_read, len(reference) * 4 // 5)
    if matches + errors < needed or score < MATCH * (index.seed_length + _SIGNIFICANT):
        return (length - bottom if flipped else top) <= _END_SLACK
    flush_ends = (start <= _END_SLACK) + (len(reference) - end <= _END_SLACK)
    candidate["weight"] = score * SCORE_WEIGHT + flush_ends
    return False
