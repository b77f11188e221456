"""Merges sorted files of BAM records, which we call parts, in bounded memory.

In a part, each record follows its place and its fragment's number, by which it is sorted. A
fragment lies in one part. So the merged order does not depend on how the parts were cut.
"""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bisulfy.core.arrays import Bytes, Ints, Records, records
from bisulfy.core.jit import inlined_step, kernel
from bisulfy.formats.bam import hts
from bisulfy.formats.bam.records import SIZE_BYTES, read_u32

KEY = np.dtype([("place", "<i8"), ("fragment", "<i8")])
HEAD = np.dtype(KEY.descr + hts.FIXED_FIELDS.descr)
# So many parts are merged at a time, and share this much memory. A piece ends once it is this big.
FAN_IN, BUFFER_BYTES, PIECE_BYTES = 512, 1 << 25, 1 << 21

_KEY_BYTES = KEY.itemsize
# A panel is shorter than 2**40 bases, which leaves the higher bits of a place for its sample.
_POSITION_BITS = 40
# A part starts with the size of its longest record.
_OPENING_BYTES = 8
_ENDED, _NONE = np.iinfo(np.int64).max, -1


class Piece(NamedTuple):
    """Some records of one `sample`, with their keys. Each ends at one of `ends` in `data`."""

    sample: int
    data: Bytes
    ends: Ints


def place_of(samples: Ints, positions: Ints) -> Ints:
    """Give the numbers that order records by their sample, and their position in the panel."""
    return samples << _POSITION_BITS | positions


def write_part(path: Path, contents: Iterable[Bytes], longest: int) -> None:
    """Write sorted records, none of which has a `size` field of more than `longest`."""
    with path.open("wb") as file:
        file.write(longest.to_bytes(_OPENING_BYTES, "little"))
        for content in contents:
            file.write(content.data)


def merge_parts(parts: Sequence[Path]) -> Iterator[Piece]:
    """Give the records of all parts in order, and delete the parts."""
    waiting = list(parts)
    while len(waiting) > FAN_IN:
        # Merge no more of them twice than is needed.
        count = min(FAN_IN, len(waiting) - FAN_IN + 1)
        some, merged = waiting[:count], waiting[0].with_name(f"+{waiting[0].name}")
        write_part(merged, (piece.data for piece in _merge(some)), max(map(_longest, some)))
        waiting = [*waiting[count:], merged]
    if waiting:
        yield from _merge(waiting)


def _longest(part: Path) -> int:
    with part.open("rb") as file:
        return int.from_bytes(file.read(_OPENING_BYTES), "little")


def _merge(parts: Sequence[Path]) -> Iterator[Piece]:
    """Each part has a buffer that holds its longest record, and so has a piece beyond its size."""
    longest = np.array([_KEY_BYTES + SIZE_BYTES + _longest(part) for part in parts])
    sizes = np.maximum(longest, BUFFER_BYTES // len(parts))
    buffers = np.split(held := np.empty(sizes.sum(), np.uint8), sizes.cumsum()[:-1])
    # The unmerged bytes of a buffer are `held[at:end]`, and start with this place and fragment.
    cursors = records(len(parts), "at end place fragment")
    origins, offsets = (sizes.cumsum() - sizes).tolist(), [_OPENING_BYTES] * len(parts)
    # Every buffer starts empty, and with a key before any other, so each is filled at once.
    cursors["place"], heap = _NONE, np.arange(len(parts))
    ats, ends = cursors["at"], cursors["end"]

    def refill(part: int) -> None:
        offsets[part] -= int(ends[part] - ats[part])
        with parts[part].open("rb") as file:
            file.seek(offsets[part])
            taken = file.readinto(buffers[part].data)
        ats[part], ends[part] = origins[part], origins[part] + taken
        offsets[part] += taken
        if not taken:
            parts[part].unlink()

    emptied = _NONE
    while True:
        data = np.empty(PIECE_BYTES + longest.max(), np.uint8)
        bounds, count = np.zeros(len(data) // HEAD.itemsize + 2, np.int64), 0
        while True:
            count, emptied = _take(held, cursors, heap, emptied, PIECE_BYTES, data, bounds, count)
            if emptied == _NONE:
                break
            refill(emptied)
        if not count:
            return
        sample = int(data[:_KEY_BYTES].view(KEY)["place"][0]) >> _POSITION_BITS
        yield Piece(sample, data[: bounds[count]], bounds[1 : count + 1])


@kernel
def _take(
    held: Bytes,
    cursors: Records,
    heap: Ints,
    refilled: int,
    enough: int,
    data: Bytes,
    bounds: Ints,
    count: int,
) -> tuple[int, int]:
    """Add records to a piece that has `count`. Give the new count, and any part to be refilled.

    Such a part stays on top of the heap, until it has been `refilled` and its next key is known.
    """
    if refilled != _NONE:
        _read_key(held, cursors, heap)
    while True:
        cursor = cursors[heap[0]]
        if cursor["place"] == _ENDED or bounds[count] >= enough:
            return count, _NONE
        if cursor["place"] == _NONE:
            return count, heap[0]
        if count and (cursor["place"] ^ _read_i64(data, 0)) >> _POSITION_BITS:
            return count, _NONE
        source = held[cursor["at"] :]
        target = data[bounds[count] : bounds[count] + _whole_size(source)]
        for i in range(len(target)):
            target[i] = source[i]
        bounds[count + 1], count = bounds[count] + len(target), count + 1
        cursor["at"] += len(target)
        rest = held[cursor["at"] : cursor["end"]]
        if len(rest) < _KEY_BYTES + SIZE_BYTES or len(rest) < _whole_size(rest):
            return count, heap[0]
        _read_key(held, cursors, heap)


@inlined_step
def _read_key(held: Bytes, cursors: Records, heap: Ints) -> None:
    """Read the next key of the part on top of the heap, and let the part sink to its place."""
    part, at = heap[0], 0
    cursor = cursors[part]
    if cursor["at"] == cursor["end"]:
        cursor["place"] = _ENDED
    else:
        cursor["place"] = _read_i64(held, cursor["at"])
        cursor["fragment"] = _read_i64(held, cursor["at"] + 8)
    while 2 * at + 1 < len(heap):
        child = 2 * at + 1
        child += child + 1 < len(heap) and _precedes(cursors, heap[child + 1], heap[child])
        if not _precedes(cursors, heap[child], part):
            break
        heap[at], at = heap[child], child
    heap[at] = part


@inlined_step
def _precedes(cursors: Records, part: int, other: int) -> bool:
    one, two = cursors[part], cursors[other]
    return bool((one["place"], one["fragment"]) < (two["place"], two["fragment"]))


@inlined_step
def _whole_size(data: Bytes) -> int:
    return _KEY_BYTES + SIZE_BYTES + int(np.int64(read_u32(data, _KEY_BYTES)))


@inlined_step
def _read_i64(data: Bytes, at: int) -> int:
    return int(np.int64(read_u32(data, at)) | np.int64(read_u32(data, at + 4)) << 32)
