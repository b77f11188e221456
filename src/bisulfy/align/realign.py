"""Places other aligners' gaps as ours are placed, since a gap's place can decide a call."""

import numpy as np

from bisulfy.align.anchors import add_anchor, room_for_anchors
from bisulfy.align.blocks import copy_blocks, extent, max_blocks
from bisulfy.align.letters import BLANK, Text, convert_read, copy_strand, match_end
from bisulfy.align.panel import MIN_SEED, Panel
from bisulfy.align.stitch import Bench, stitch
from bisulfy.arrays import Ints, Records
from bisulfy.batches import Alignments
from bisulfy.dna import T
from bisulfy.jit import kernel, step

# How far a read may move, and how much reference it may skip before we leave it as it is.
_MARGIN = 16
_MAX_SKIPPED = 1_000


def realign(alignments: Alignments, panel: Panel) -> Alignments:
    """Realign each read that has a gap. Soft-clipped ends stay clipped."""
    lengths = alignments.ends - alignments.starts
    gapped = np.diff(alignments.first_block) > 1
    if not gapped.any():
        return alignments
    longest = int(lengths[gapped].max())
    room = len(alignments.blocks) + max_blocks(int(lengths[gapped].sum()), len(lengths))
    realigned = alignments._replace(
        first_block=np.zeros_like(alignments.first_block), blocks=np.empty((room, 3), np.int64)
    )
    _realign_reads(
        alignments,
        panel,
        Text.blank(longest + 1),
        Text.blank(longest + _MAX_SKIPPED + 2 * _MARGIN + 2),
        room_for_anchors(longest, 1)[0],
        Bench.for_reads(longest),
        np.empty((longest, 3), np.int64),
        realigned,
    )
    return realigned


@kernel
def _realign_reads(
    given: Alignments,
    panel: Panel,
    read: Text,
    window: Text,
    anchors: Records,
    bench: Bench,
    spare: Ints,
    out: Alignments,
) -> None:
    for r in range(len(given.starts)):
        blocks = given.blocks[given.first_block[r] : given.first_block[r + 1]]
        new, count = out.blocks[out.first_block[r] :], 0
        if len(blocks) > 1:
            locus, bottom = given.loci[r // given.mates], given.strands[r // given.mates] == 1
            bases = panel.bases[panel.starts[locus] : panel.ends[locus]]
            top, end, left, right = extent(blocks)
            length, left = end - top, max(left - _MARGIN, 0)
            width = min(right + _MARGIN, len(bases)) - left
            if width <= length + _MAX_SKIPPED + 2 * _MARGIN:
                convert_read(given.bases[given.starts[r] + top :][:length], read.letters, bottom)
                # The window starts at 1, so that a blank on either side ends every match.
                copy_strand(bases[left : left + width], window.letters[1:], bottom, T, BLANK)
                window.letters[width + 1] = BLANK
                copy_blocks(blocks, bottom, 2 * top + length, 2 * left + width, spare)
                tip = _anchor_blocks(spare[: len(blocks)], top, left - 1, read, window, anchors)
                if tip >= 0:
                    letters, reference = read.letters[:length], window.letters[1 : width + 1]
                    count = stitch(letters, reference, 1, anchors, tip, bench, spare)
                    copy_blocks(spare[:count], bottom, length, width, new)
                    for i in range(count):
                        new[i, 0], new[i, 1] = new[i, 0] + top, new[i, 1] + left
        if count == 0:
            count = len(blocks)
            copy_blocks(blocks, False, 0, 0, new)
        out.first_block[r + 1] = out.first_block[r] + count


@step
def _anchor_blocks(
    blocks: Ints, top: int, left: int, read: Text, window: Text, anchors: Records
) -> int:
    """Make anchors of the exact matches in the given blocks. Give the tip of the best chain."""
    count, tip = 0, -1
    for i in range(len(blocks)):
        start = blocks[i, 0] - top
        shift, stop = blocks[i, 1] - left - start, start + blocks[i, 2]
        while start < stop and count < len(anchors):
            end = match_end(read, start, window, shift)
            if end - start >= MIN_SEED:
                add_anchor(read, start, end, window, shift, 0, anchors, count)
                if tip < 0 or anchors[count]["score"] > anchors[tip]["score"]:
                    tip = count
                count += 1
            start = end + 1
    return tip
