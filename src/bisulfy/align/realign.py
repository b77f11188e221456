"""Places other aligners' gaps as ours are placed, since a gap's place can decide a call."""

from typing import NamedTuple, Self

import numpy as np

from bisulfy.align.anchors import NONE, add_anchor, anchor_limit, room_for_anchors
from bisulfy.align.blocks import copy_blocks, extent, identity, max_blocks, measure
from bisulfy.align.letters import BLANK, Text, convert_read, copy_strand, match_end
from bisulfy.align.seeds import MIN_SEED
from bisulfy.align.stitch import Bench, stitch
from bisulfy.core.arrays import Bytes, Ints, Records
from bisulfy.core.batches import Alignments
from bisulfy.core.dna import T
from bisulfy.core.jit import kernel, step
from bisulfy.targets.panel import Panel

# How far a read may move, and how much reference it may skip before we leave it as it is.
_MARGIN = 16
_MAX_SKIPPED = 1_000
# Where the reference starts in its window. A blank on either side ends every match.
_ORIGIN = 1


class _Workspace(NamedTuple):
    read: Text
    window: Text
    anchors: Records
    blocks: Ints
    bench: Bench

    @classmethod
    def for_reads(cls, longest: int) -> Self:
        return cls(
            Text.blank(longest + 1),
            Text.blank(longest + _MAX_SKIPPED + 2 * (_MARGIN + _ORIGIN)),
            room_for_anchors(longest, 1)[0],
            np.empty((longest, 3), np.int64),
            Bench.for_reads(longest),
        )


def realign(alignments: Alignments, panel: Panel) -> Alignments:
    """Realign each read that has a gap, and measure every read's identity.

    Soft-clipped ends stay clipped.
    """
    lengths = (alignments.ends - alignments.starts)[np.diff(alignments.first_block) > 1]
    # A read's old blocks are copied out first, so there must be room for either.
    room = len(alignments.blocks) + max_blocks(int(lengths.sum()), len(lengths))
    realigned = alignments._replace(
        first_block=np.zeros_like(alignments.first_block),
        blocks=np.empty((room, 3), np.int64),
        identities=np.full_like(alignments.identities, np.nan),
    )
    _realign_reads(alignments, panel, _Workspace.for_reads(int(lengths.max(initial=0))), realigned)
    return realigned


@kernel
def _realign_reads(given: Alignments, panel: Panel, work: _Workspace, out: Alignments) -> None:
    for read in range(len(given.starts)):
        old = given.blocks[given.first_block[read] : given.first_block[read + 1]]
        blocks, count = out.blocks[out.first_block[read] :], len(old)
        copy_blocks(old, False, 0, 0, blocks)
        locus, strand = given.loci[read // given.mates], given.strands[read // given.mates]
        reference = panel.bases[panel.starts[locus] : panel.ends[locus]]
        bases = given.bases[given.starts[read] : given.ends[read]]
        if count > 1:
            top, end, left, right = extent(old)
            if right - left <= end - top + _MAX_SKIPPED:
                left = max(left - _MARGIN, 0)
                window = reference[left : right + _MARGIN]
                _move(blocks[:count], -top, -left)
                count = _redo(bases[top:end], window, strand == 1, blocks, count, work)
                _move(blocks[:count], top, left)
        if count:
            _, matches, errors = measure(blocks[:count], bases, reference, strand)
            out.identities[read] = identity(matches, errors)
        out.first_block[read + 1] = out.first_block[read] + count


@step
def _move(blocks: Ints, rows: int, columns: int) -> None:
    for i in range(len(blocks)):
        blocks[i, 0] += rows
        blocks[i, 1] += columns


@step
def _redo(
    bases: Bytes, reference: Bytes, bottom: bool, blocks: Ints, count: int, work: _Workspace
) -> int:
    """Replace the first `count` blocks by those along the converted strand, and count these."""
    length, width = len(bases), len(reference)
    convert_read(bases, work.read.letters, bottom)
    window = work.window.letters[_ORIGIN:]
    copy_strand(reference, window, bottom, T, BLANK)
    window[width] = BLANK
    copy_blocks(blocks[:count], bottom, length, width, work.blocks)
    tip = _anchor_blocks(work.blocks[:count], work.read, work.window, work.anchors)
    if tip != NONE:
        letters = work.read.letters[:length]
        count = stitch(letters, window[:width], _ORIGIN, work.anchors, tip, work.bench, work.blocks)
        copy_blocks(work.blocks[:count], bottom, length, width, blocks)
    return count


@step
def _anchor_blocks(blocks: Ints, read: Text, window: Text, anchors: Records) -> int:
    """Make anchors of the exact matches in the given blocks. Give the tip of the best chain."""
    count, tip = 0, NONE
    for i in range(len(blocks)):
        start, stop = blocks[i, 0], blocks[i, 0] + blocks[i, 2]
        shift = _ORIGIN + blocks[i, 1] - start
        while start < stop and count < anchor_limit(blocks[-1, 0] + blocks[-1, 2]):
            end = match_end(read, start, window, shift)
            if end - start >= MIN_SEED:
                add_anchor(read, start, end, window, shift, 0, anchors, count)
                if tip == NONE or anchors[count]["score"] > anchors[tip]["score"]:
                    tip = count
                count += 1
            start = end + 1
    return tip
