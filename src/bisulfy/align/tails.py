"""What the unaligned ends of a read say about its alignment.

Every read of an amplicon meets the same adapter or vector at the same place. If that matches the
reference by chance, the result is not noise but a deep, wrong level at a CpG never sequenced.
"""

from bisulfy.align.adapters import LEAST_ADAPTER, adapter_length
from bisulfy.align.blocks import clip_blocks, extent
from bisulfy.align.letters import stray_cytosines
from bisulfy.core.arrays import Bytes, Ints
from bisulfy.core.dna import T
from bisulfy.core.jit import step
from bisulfy.core.search import count_up_to

# A longer unaligned end than this is not a mere sequencing error.
_LONGEST_ERROR_TAIL = 5
_DOUBTFUL_BASES = 8
# How far a chance match can follow an adapter: without any error, and in all.
_FLAWLESS_CHANCE, _ADAPTER_REACH = 12, 80
# Synthetic DNA nearly always has a cytosine outside CpG in this many bases.
_TELLING_TAIL = 24


@step
def find_adapter(
    sequenced: Bytes, letters: Bytes, reference: Bytes, blocks: Ints, flipped: bool
) -> int:
    """Count the bases of adapter in an aligned read. What equals the reference is not adapter."""
    top, bottom, left, right = extent(blocks)
    unaligned = top if flipped else len(letters) - bottom
    row, column, inwards = (top, left, 1) if flipped else (bottom - 1, right - 1, -1)
    flawless, most = 0, 0 if unaligned else min(blocks[0 if flipped else -1, 2], _FLAWLESS_CHANCE)
    while flawless < most and letters[row] == reference[column]:
        flawless, row, column = flawless + 1, row + inwards, column + inwards
    if flawless == _FLAWLESS_CHANCE:
        return 0
    end = len(sequenced) - unaligned
    last = end + _LONGEST_ERROR_TAIL if unaligned else end - flawless - 1
    return adapter_length(sequenced, end - _ADAPTER_REACH, last, LEAST_ADAPTER)


@step
def divergent_bases(
    sequenced: Bytes, letters: Bytes, reference_length: int, blocks: Ints, flipped: bool
) -> int:
    """Count the unaligned bases that are converted DNA, as where a read is of a related repeat."""
    top, bottom, left, right = extent(blocks)
    length, divergent = len(letters), 0
    for start, size in (
        (top - _TELLING_TAIL, min(top, left)),
        (bottom, min(length - bottom, reference_length - right)),
    ):
        if size >= _TELLING_TAIL:
            tail = sequenced[length - start - _TELLING_TAIL if flipped else start :][:_TELLING_TAIL]
            forward, backward = stray_cytosines(tail)
            thymines = 0
            for letter in letters[start : start + _TELLING_TAIL]:
                thymines += letter == T
            # Poly-G and runs of N have no cytosine either, but they lack T too.
            converted = (backward if flipped else forward) == 0 and 5 * thymines > _TELLING_TAIL
            divergent += size * converted
    return divergent


@step
def clip_doubtful_ends(blocks: Ints, start: int, end: int, edges: Ints, origin: int) -> int:
    """Cut back an end that meets foreign bases within `start:end` of the read, but not past the
    edge of a target. The reference starts at `origin` of the `edges`. Give the blocks left.
    """
    top, bottom, left, right = extent(blocks)
    if top - start > _LONGEST_ERROR_TAIL:
        to_edge = edges[count_up_to(edges, origin + left - 1)] - origin - left
        top += min(_DOUBTFUL_BASES, to_edge)
    if end - bottom > _LONGEST_ERROR_TAIL:
        from_edge = origin + right - edges[count_up_to(edges, origin + right) - 1]
        bottom -= min(_DOUBTFUL_BASES, from_edge)
    return clip_blocks(blocks, max(top, start), min(bottom, end))
