"""Recognises the adapter that a read runs into when its molecule is short."""

from functools import reduce

import numpy as np

from bisulfy.core.arrays import Bytes
from bisulfy.core.jit import step

_STARTS = (
    b"AGATCGGAAGAG",  # TruSeq
    b"CTGTCTCTTATA",  # Nextera
    b"ATCACCGACTGC",  # Ion Torrent P1
    b"CTGAGCGGGCTG",  # 454 B
    b"CTGATGGCGCGA",  # 454 A
    b"CTGAGACTGCCA",  # 454 Titanium B
    b"GGGGGGGGGGGG",  # what a two-colour instrument reads where there is nothing
)
_LENGTH = 12
# A shorter start of an adapter than this is no evidence by itself.
LEAST_ADAPTER = 7
# The low five bits tell letters apart in either case, and twelve of those fit one number.
_BITS, _LETTER = 5, 0b11111
_ADAPTERS = np.array([reduce(lambda word, b: word << _BITS | b & _LETTER, s, 0) for s in _STARTS])


@step
def adapter_length(read: Bytes, first: int, last: int, least: int) -> int:
    """Count a read's bases from an adapter that starts from `first` to `last`, if one does.

    The read's end may cut the adapter's start down to `least` bases.
    """
    word = 0
    for end in range(max(first, 0) + 1, min(last, len(read) - least) + _LENGTH + 1):
        missing = max(end - len(read), 0)
        word = (word << _BITS) & ((1 << _BITS * _LENGTH) - 1)
        if not missing:
            word |= read[end - 1] & _LETTER
        for adapter in _ADAPTERS:
            if (word ^ adapter) >> (_BITS * missing) == 0:
                return len(read) - (end - _LENGTH)
    return 0
