"""The index of a genome: both converted strands as bit planes, and a sample of their seeds.

A seed starts wherever a converted strand reads pyrimidine, purine, purine. That is at one letter
in eight, whatever is methylated, and at the first of every read that MspI or TaqI has cut.

A seed has three lengths. The hash of the shortest gives its bucket and the start of its tag, and
each further stretch adds to the tag. A bucket is sorted by tags, so the places of a longer seed
are a range within those of a shorter one. Repeats are thus told apart without a second index:

    letters   TGG.....................|..........|..............|
              0                       24         34             48
    hashes    bucket, and 4 bits      | 5 bits   | 5 bits       |
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bisulfy.align.letters import BLANK, convert
from bisulfy.align.planes import Planes, Word, blank_planes, pack, prefetch_letters, word_at
from bisulfy.core.arrays import Bytes, Ints, Records
from bisulfy.core.bits import WORD_BITS, low_bits, take_lowest
from bisulfy.core.indexing import mix, scale_hash
from bisulfy.core.jit import inlined_step, kernel
from bisulfy.core.messages import progress
from bisulfy.core.threads import work_through

SEED_LENGTHS = (24, 34, 48)
# How many of a tag's last bits a seed of each length leaves open.
_OPEN_BITS = (10, 5, 0)
_TAG_BITS, _POSITION_BITS = 14, 34
# Unknown letters before and after the strands. A hit lies partly on a strand, and a search looks
# no further from it than a rescue and two probes.
MARGIN = 4_096

# An entry is a tag and then a position, in 48 bits.
_ENTRY = np.dtype([("low", np.uint32), ("high", np.uint16)])
_ENTRY_BITS = _TAG_BITS + _POSITION_BITS
_BASES_PER_SEED, _SEEDS_PER_BUCKET = 8, 6
# Buckets are sorted in parts, within which a bucket's number and an entry fill one word.
_PART_BUCKETS = 1 << (WORD_BITS - _ENTRY_BITS)
# The strands are read in pieces, short enough for Ctrl-C to be heard between them.
_PIECE = 1 << 22
_FETCH_AHEAD = 16


class GenomeIndex(NamedTuple):
    """The seeds of bucket `b` are `entries[first_in_bucket[b] : first_in_bucket[b + 1]]`.

    `planes` holds a `MARGIN`, the panel, its reverse complement, and another margin. Its letters
    may be those for `taps`.
    """

    planes: Planes
    first_in_bucket: NDArray[np.uint32]
    entries: Records
    taps: bool

    @classmethod
    def of(cls, bases: Bytes, threads: int, taps: bool = False) -> Self:
        """Index a panel's bases. The result does not depend on the threads.

        Each piece counts its seeds by part, and then puts their positions in its own share of
        each part. Then each part, which is small enough for the processor's cache, is sorted.
        """
        size = 2 * len(bases)
        pieces = range(math.ceil(size / _PIECE))
        parts = range(math.ceil(size / (_BASES_PER_SEED * _SEEDS_PER_BUCKET * _PART_BUCKETS)))
        firsts = np.zeros(len(parts) * _PART_BUCKETS + 1, np.uint32)
        index = cls(blank_planes(size + 2 * MARGIN), firsts, np.empty(0, _ENTRY), taps)
        slots = np.zeros((len(pieces), len(parts)), np.int64)
        with progress("Indexing", 1) as advance:

            def stage(share: float, items: range, work: Callable[[int], object]) -> None:
                def work_on(item: int) -> None:
                    work(item)
                    advance(share / len(items))

                work_through(iter(items), work_on, threads)

            stage(0.1, pieces, partial(_pack_piece, bases, index))
            stage(0.1, pieces, lambda piece: _deal_seeds(index, piece, slots[piece], False))
            bounds = np.append(0, np.cumsum(slots.sum(axis=0)))
            slots = bounds[:-1] + np.cumsum(slots, axis=0) - slots
            index = index._replace(entries=np.empty(bounds[-1], _ENTRY))
            stage(0.2, pieces, lambda piece: _deal_seeds(index, piece, slots[piece], True))
            stage(0.6, parts, lambda part: _sort_part(index, part, bounds[part], bounds[part + 1]))
        firsts[-1] = bounds[-1]
        return index


@inlined_step
def seed_starts(planes: Planes, position: int) -> np.uint64:
    """Give a bit for each of the 64 letters from a position at which a seed starts."""
    pyrimidines, guanines = word_at(planes, position)
    second, third = word_at(planes, position + 1)[0], word_at(planes, position + 2)[0]
    return pyrimidines & ~(guanines | second | third)


@inlined_step
def seed_key(word: Word, buckets: int) -> tuple[int, int]:
    """Give the bucket and the tag of the seed with which a word starts."""
    short, middle, long = SEED_LENGTHS
    hashed = _hash(word, 0, short)
    tag = hashed & low_bits(_TAG_BITS - _OPEN_BITS[0])
    for start, end in ((short, middle), (middle, long)):
        tag = tag << np.uint64(_OPEN_BITS[1]) | _hash(word, start, end) & low_bits(_OPEN_BITS[1])
    return scale_hash(hashed, buckets), int(np.int64(tag))


@inlined_step
def _hash(word: Word, start: int, end: int) -> np.uint64:
    pyrimidines = word[0] >> np.uint64(start) & low_bits(end - start)
    guanines = word[1] >> np.uint64(start) & low_bits(end - start)
    hashed: np.uint64 = mix(mix(np.uint64(0), pyrimidines), guanines)
    return hashed


@inlined_step
def narrow(entries: Records, first: int, end: int, tag: int, level: int) -> tuple[int, int]:
    """Give the part of a range of entries that shares a seed of `SEED_LENGTHS[level]`."""
    open_bits = _OPEN_BITS[level]
    least = tag >> open_bits << open_bits
    return (
        _first_from(entries, first, end, least),
        _first_from(entries, first, end, least + (1 << open_bits)),
    )


@inlined_step
def _first_from(entries: Records, first: int, end: int, tag: int) -> int:
    """Find the first entry with this tag or a greater one, by bisection."""
    high, size = tag << (_POSITION_BITS - 32), end - first
    while size > 1:
        half = size >> 1
        first += half * (entries[np.uint64(first + half - 1)]["high"] < high)
        size -= half
    return first + int(size == 1 and entries[np.uint64(first)]["high"] < high)


@inlined_step
def position_of(entries: Records, i: int) -> int:
    """Give the position in the planes at which an entry's seed starts."""
    entry = entries[np.uint64(i)]
    return int((np.int64(entry["high"]) << 32 | entry["low"]) & ((1 << _POSITION_BITS) - 1))


@inlined_step
def _store(entries: Records, i: int, value: int) -> None:
    entries[i]["low"], entries[i]["high"] = value, value >> 32


def _pack_piece(bases: Bytes, index: GenomeIndex, piece: int) -> None:
    start, size = piece * _PIECE, 2 * len(bases)
    end = min(start + _PIECE, size)
    top, bottom = bases[start:end], bases[size - end : size - start]
    letters = np.empty(end - start + WORD_BITS, np.uint8)
    _pack_strands(
        top, bottom, letters, index.planes[2 * (MARGIN + start) // WORD_BITS :], index.taps
    )


@kernel
def _pack_strands(top: Bytes, bottom: Bytes, letters: Bytes, planes: Planes, taps: bool) -> None:
    convert(top, letters, False, BLANK, taps)
    convert(bottom, letters[len(top) :], True, BLANK, taps)
    pack(letters, len(top) + len(bottom), planes)


@kernel
def _deal_seeds(index: GenomeIndex, piece: int, slots: Ints, placing: bool) -> None:
    """Count a piece's seeds in the `slots` of their parts or, if `placing`, store them there."""
    planes, buckets = index.planes, len(index.first_in_bucket) - 1
    start = MARGIN + piece * _PIECE
    for first in range(
        start, min(start + _PIECE, len(planes) // 2 * WORD_BITS - MARGIN), WORD_BITS
    ):
        starts = seed_starts(planes, first)
        while starts:
            offset, starts = take_lowest(starts)
            part = seed_key(word_at(planes, first + offset), buckets)[0] // _PART_BUCKETS
            if placing:
                _store(index.entries, slots[part], first + offset)
            slots[part] += 1


def _sort_part(index: GenomeIndex, part: int, first: int, end: int) -> None:
    keys = np.empty(end - first, np.uint64)
    _read_keys(index, first, keys)
    keys.sort()
    _write_part(keys, first, index.entries, index.first_in_bucket[part * _PART_BUCKETS :])


@kernel
def _read_keys(index: GenomeIndex, first: int, keys: NDArray[np.uint64]) -> None:
    """Give each position of a part its bucket and its tag, in one word that sorts by them."""
    for i in range(len(keys)):
        ahead = min(i + _FETCH_AHEAD, len(keys) - 1)
        prefetch_letters(index.planes, position_of(index.entries, first + ahead), 0)
        position = position_of(index.entries, first + i)
        bucket, tag = seed_key(word_at(index.planes, position), len(index.first_in_bucket) - 1)
        keys[i] = (bucket % _PART_BUCKETS) << _ENTRY_BITS | tag << _POSITION_BITS | position


@kernel
def _write_part(
    keys: NDArray[np.uint64], first: int, entries: Records, first_in_bucket: NDArray[np.uint32]
) -> None:
    for i, key in enumerate(keys):
        _store(entries, first + i, int(np.int64(key)))
        first_in_bucket[key >> np.uint64(_ENTRY_BITS)] += 1
    for bucket in range(_PART_BUCKETS):
        count, first_in_bucket[bucket] = first_in_bucket[bucket], first
        first += count
