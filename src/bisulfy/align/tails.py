"""Cuts off the end of an alignment that may have run on into adapter or vector by chance.

Every read of an amplicon meets the same foreign bases at the same place, so such a chance
match would not be noise: it would give a deep, wrong level at a CpG that was never sequenced.
"""

import numpy as np

from bisulfy.align.letters import UPPER_CASE
from bisulfy.arrays import Bytes, Ints
from bisulfy.jit import step

# TruSeq, Nextera and Ion Torrent's P1, as a read runs into them.
_ADAPTERS = np.array([list(a) for a in (b"AGATCGGAAGAG", b"CTGTCTCTTATA", b"ATCACCGACTGC")])
_LEAST_ADAPTER = 8
# A longer unaligned end than this is not a mere sequencing error.
_LONGEST_ERROR_TAIL = 5
_DOUBTFUL_BASES = 8
_ADAPTER_REACH = 24


@step
def trim_blocks(
    blocks: Ints, sequenced: Bytes, flipped: bool, reference_length: int
) -> tuple[int, int]:
    """Shorten the blocks of a read, or of its reverse complement. Give the range that is left."""
    length, last = len(sequenced), len(blocks) - 1
    before, after = blocks[0, 0], length - blocks[last, 0] - blocks[last, 2]
    # An end that reaches the end of the reference had no room to run on.
    if blocks[0, 1] > 0:
        before = _untrusted(sequenced, before, flipped)
    if blocks[last, 1] + blocks[last, 2] < reference_length:
        after = _untrusted(sequenced, after, not flipped)
    if before + after >= length:
        return 0, len(blocks)

    first = end = 0
    for i in range(len(blocks)):
        cut = max(before - blocks[i, 0], 0)
        blocks[i, 2] = min(blocks[i, 2], length - after - blocks[i, 0]) - cut
        blocks[i, 0] += cut
        blocks[i, 1] += cut
        if blocks[i, 2] > 0:
            first, end = first if end else i, i + 1
    return first, end


@step
def _untrusted(sequenced: Bytes, unaligned: int, at_3p: bool) -> int:
    """Give how many bases at one end of a read are, or could be, foreign."""
    if unaligned and at_3p:
        end = len(sequenced) - unaligned
        last_start = min(end + _LONGEST_ERROR_TAIL, len(sequenced) - _LEAST_ADAPTER)
        for start in range(max(end - _ADAPTER_REACH, 0), last_start + 1):
            if _starts_with_adapter(sequenced[start:]):
                return max(unaligned, len(sequenced) - start)
    return unaligned + _DOUBTFUL_BASES * (unaligned > _LONGEST_ERROR_TAIL)


@step
def _starts_with_adapter(bases: Bytes) -> bool:
    needed = min(len(bases), _ADAPTERS.shape[1])
    for adapter in range(len(_ADAPTERS)):
        matched = 0
        while matched < needed and bases[matched] & UPPER_CASE == _ADAPTERS[adapter, matched]:
            matched += 1
        if matched == needed:
            return True
    return False
