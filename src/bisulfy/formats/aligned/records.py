"""Runs of BAM records, as section 4.2 of the SAM specification lays them out.

Through pysam, each record would cost several times as much as calling it, and hold the GIL.
"""

from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from bisulfy.arrays import Bytes, Ints
from bisulfy.formats.hts import FIXED_FIELDS
from bisulfy.jit import kernel, step

CHUNK_BYTES = 1 << 23
SIZE_BYTES = 4
_FIXED_BYTES = FIXED_FIELDS.itemsize


class DamagedError(ValueError):
    """Bytes that are not BAM records."""


class Records:
    """Whole records in `data`: their fixed `fields`, and the offsets of their other parts."""

    def __init__(self, data: Bytes, starts: Ints) -> None:
        self.data, self.starts = data, starts
        fixed = sliding_window_view(data, _FIXED_BYTES)[starts]
        self.fields: NDArray[Any] = fixed.view(FIXED_FIELDS).ravel()
        self.flags = self.fields["flag"].astype(np.int64)
        self.lengths = self.fields["length"].astype(np.int64)
        self.names = starts + _FIXED_BYTES
        self.cigars = self.names + self.fields["name_bytes"]
        self.bases = self.cigars + 4 * self.fields["operations"].astype(np.int64)
        self.qualities = self.bases + (self.lengths + 1) // 2
        self.tags = self.qualities + self.lengths
        self.ends = starts + SIZE_BYTES + self.fields["size"]
        if (self.tags > self.ends).any():
            raise DamagedError

    def __len__(self) -> int:
        return len(self.starts)

    def extract(self, chosen: Ints) -> tuple[Bytes, Ints]:
        """Give some records' bytes end to end, and the offsets at which they begin and end."""
        offsets = np.concatenate([[0], np.cumsum(self.ends[chosen] - self.starts[chosen])])
        extracted = np.empty(offsets[-1], np.uint8)
        _gather(self.data, self.starts[chosen], offsets, extracted)
        return extracted, offsets


def read_records(stream: BinaryIO) -> Iterator[Records]:
    """Give the rest of an uncompressed stream of records, in chunks."""
    rest = np.empty(0, np.uint8)
    while True:
        data = np.empty(len(rest) + CHUNK_BYTES, np.uint8)
        data[: len(rest)] = rest
        taken = stream.readinto(data[len(rest) :].data)  # type: ignore[attr-defined]
        data = data[: len(rest) + taken]
        starts = np.empty(len(data) // _FIXED_BYTES, np.int64)
        count, end = _find_starts(data, starts)
        if count:
            yield Records(data, starts[:count])
        elif len(data) and (not taken or len(rest)):
            # No record within our limits is longer than a chunk.
            raise DamagedError
        elif not taken:
            return
        rest = data[end:]


@step
def read_u32(data: Bytes, at: int) -> int:
    """Read an unsigned little-endian number."""
    return data[at] | data[at + 1] << 8 | data[at + 2] << 16 | data[at + 3] << 24  # type: ignore[no-any-return]


@kernel
def _find_starts(data: Bytes, starts: Ints) -> tuple[int, int]:
    count = at = 0
    while at + _FIXED_BYTES <= len(data):
        size = SIZE_BYTES + read_u32(data, at)
        if size < _FIXED_BYTES or at + size > len(data):
            break
        starts[count] = at
        count, at = count + 1, at + size
    return count, at


@kernel
def _gather(data: Bytes, starts: Ints, offsets: Ints, gathered: Bytes) -> None:
    for record in range(len(starts)):
        source, target = data[starts[record] :], gathered[offsets[record] : offsets[record + 1]]
        for byte in range(len(target)):
            target[byte] = source[byte]
