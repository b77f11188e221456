"""Cuts off the end of an alignment that may have run on into adapter or vector by chance.

Every read of an amplicon meets the same foreign bases at the same place, so such a chance
match would not be noise: it would give a deep, wrong level at a CpG that was never sequenced.
"""

from functools import reduce

import numpy as np

from bisulfy.arrays import Bytes, Ints
from bisulfy.jit import step

# These start the adapters that a read runs into: TruSeq, Nextera, Ion Torrent and three of 454's.
_STARTS = b"AGATCGGAAGAG CTGTCTCTTATA ATCACCGACTGC CTGAGCGGGCTG CTGATGGCGCGA CTGAGACTGCCA".split()
_ADAPTER_LENGTH, _LEAST_ADAPTER = 12, 7
# The low five bits tell letters apart in either case, and twelve of those fit one number.
_BITS = 5
_ADAPTERS = np.array([reduce(lambda word, base: word << _BITS | base & 31, s, 0) for s in _STARTS])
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
    if at_3p:
        end = len(sequenced) - unaligned
        adapter = _find_adapter(sequenced, max(end - _ADAPTER_REACH, 0), end + _LONGEST_ERROR_TAIL)
        if adapter < len(sequenced):
            return max(unaligned, len(sequenced) - adapter)
    return unaligned + _DOUBTFUL_BASES * (unaligned > _LONGEST_ERROR_TAIL)


@step
def _find_adapter(read: Bytes, first: int, last: int) -> int:
    """Give where, from `first` to `last`, an adapter starts, or else the read's length."""
    word = 0
    for end in range(first + 1, last + _ADAPTER_LENGTH + 1):
        missing = max(end - len(read), 0)
        if missing > _ADAPTER_LENGTH - _LEAST_ADAPTER:
            break
        word = (word << _BITS) & ((1 << _BITS * _ADAPTER_LENGTH) - 1)
        if not missing:
            word |= read[end - 1] & ((1 << _BITS) - 1)
        for adapter in _ADAPTERS:
            if (word ^ adapter) >> (_BITS * missing) == 0:
                return end - _ADAPTER_LENGTH
    return len(read)
