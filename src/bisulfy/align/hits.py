"""Looks up a probe's seeds in the genome's index, the rare ones first, and gathers its hits.

A hit is a shift at which a probe may lie. A place that is not among the hits differs from the
probe in every seed that was used. So it has at least as many errors as there are such seeds that
do not overlap, and that tells when a search may stop:

    probe       ==========================================
    used        [-------]   [-----------]        [-------]     a place not found has 3 errors
    too common        [-------]      [-------]
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bisulfy.align.anchors import NONE
from bisulfy.align.genome import (
    SEED_LENGTHS,
    GenomeIndex,
    narrow,
    position_of,
    seed_key,
    seed_starts,
)
from bisulfy.align.letters import convert_read
from bisulfy.align.planes import Planes, blank_planes, pack, prefetch_letters, word_at
from bisulfy.core.arrays import Bytes, Records, records
from bisulfy.core.bits import WORD_BITS, low_bits, prefetch, take_lowest
from bisulfy.core.dna import G
from bisulfy.core.jit import inlined_step, step

LONGEST_PROBE = 5 * WORD_BITS
_SHORTEST_SEED = SEED_LENGTHS[0]
# A probe has a seed at every third letter at most, or one for each of three variants of a letter.
_MAX_SEEDS = 3 * LONGEST_PROBE
_MAX_HITS = 1 << 14
_SLOTS = 1 << 13
# Hits are linked into lists by their region, which is longer than mates may be apart.
REGION, _LISTS = 1 << 14, 1 << 12
# A seed that overlaps the one before is used only if it has this many times fewer places.
_OVERLAP_RARITY = 8
# A variant is one guess among a hundred, so it must be rare.
_MOST_VARIANT_PLACES = 32
UNSCORED = -1_000

_PROBE_FIELDS = (
    "start length",  # the piece of the read, as it lies along the converted strand
    "flipped",
    "usable",  # the read's length without its adapter
    "seeds",  # how many are listed
    "hits screened",  # how many there are, and how many have been compared with the probe
    "least_errors",  # of a place that is not among the hits
    "is_crowded",  # some seed had too many places to be used at its shortest
    "shared_start shared_end",  # what all seeds that were used have in common
    "best best_score second_score",  # its best hit, and the pair scores there and anywhere else
    "effort",  # the hits that have been scored or paired, in all rounds
)
_SEED_FIELDS = (
    "start bucket tag",
    "first end",  # its entries
    "used",  # the length at which its places were taken as hits, or 0
)
_HIT_FIELDS = (
    "shift",
    "ceiling",  # the most that it could score
    "score tail",  # as `planes.estimate` gives them, or `UNSCORED`
    "partner pair_score",  # the best hit of the other mate, and their joint score
    "is_paired is_lead",
    "earlier",  # the hit before it in its region's list
)


class SearchBuffers(NamedTuple):
    """Working memory for one fragment at a time. All but `letters` have a row for each mate.

    `slots` is a hash table of hits by their shift, and `latest` one by their region. They are never
    cleared: an entry counts only if it leads to a hit of this fragment that belongs there.
    Those who add hits stop when their row is full.
    """

    letters: Bytes
    planes: Planes
    probes: Records
    seeds: Records
    hits: Records
    slots: NDArray[np.uint16]
    latest: NDArray[np.uint16]

    @classmethod
    def new(cls) -> Self:
        return cls(
            np.empty(LONGEST_PROBE + WORD_BITS + 1, np.uint8),
            np.stack([blank_planes(LONGEST_PROBE)] * 2),
            records(2, " ".join(_PROBE_FIELDS)),
            records((2, _MAX_SEEDS), " ".join(_SEED_FIELDS)),
            records((2, _MAX_HITS), " ".join(_HIT_FIELDS)),
            np.zeros((2, _SLOTS), np.uint16),
            np.zeros((2, _LISTS), np.uint16),
        )


@inlined_step
def load_probe(
    read: Bytes, first: int, mate: int, flipped: bool, taps: bool, buffers: SearchBuffers
) -> None:
    """Make a mate's probe of what was sequenced from cycle `first` on."""
    probe = buffers.probes[mate]
    piece = read[first : min(first + LONGEST_PROBE, probe["usable"])]
    convert_read(piece, buffers.letters, flipped, taps)
    # Such a first letter may be an A, which would pass for an error.
    skipped = int(taps and buffers.letters[0] == G)
    pack(buffers.letters[skipped:], len(piece) - skipped, buffers.planes[mate])
    probe["start"] = skipped + (len(read) - first - len(piece) if flipped else first)
    probe["length"], probe["flipped"] = len(piece) - skipped, flipped
    probe["hits"] = probe["screened"] = probe["least_errors"] = probe["effort"] = 0
    probe["best"], probe["best_score"], probe["second_score"] = NONE, UNSCORED, UNSCORED


@inlined_step
def list_seeds(mate: int, spacing: int, index: GenomeIndex, buffers: SearchBuffers) -> None:
    """List a probe's seeds, but none within `spacing` of the one before."""
    probe, planes = buffers.probes[mate], buffers.planes[mate]
    probe["seeds"] = free_from = 0
    end = probe["length"] - _SHORTEST_SEED + 1
    for first in range(0, end, WORD_BITS):
        starts = seed_starts(planes, first) & low_bits(end - first)
        while free_from < first + WORD_BITS:
            starts &= ~np.uint64(0) << np.uint64(max(free_from - first, 0))
            if not starts:
                break
            start = first + take_lowest(starts)[0]
            _add_seed(mate, start, index, buffers)
            free_from = start + spacing


@inlined_step
def list_variant_seeds(mate: int, index: GenomeIndex, buffers: SearchBuffers) -> None:
    """List a seed of each variant of the probe that has one letter changed, and could be missed.

    One error can spoil all the seeds of a short read, but only if they all have it:

        used       [-----------]
                        [-----------]
        changed         ^^^^^^^^
    """
    probe, planes = buffers.probes[mate], buffers.planes[mate]
    probe["seeds"] = 0
    for changed in range(probe["shared_start"], probe["shared_end"]):
        word, bit = 2 * (changed // WORD_BITS), np.uint64(1) << np.uint64(changed % WORD_BITS)
        original = planes[word], planes[word + 1]
        for is_pyrimidine, is_guanine in ((0, 0), (0, 1), (1, 0)):
            planes[word] = original[0] & ~bit | bit * np.uint64(is_pyrimidine)
            planes[word + 1] = original[1] & ~bit | bit * np.uint64(is_guanine)
            if planes[word] != original[0] or planes[word + 1] != original[1]:
                start = _first_seed_over(planes, changed, probe["length"])
                if start != NONE:
                    _add_seed(mate, start, index, buffers)
        planes[word], planes[word + 1] = original


@step
def _first_seed_over(planes: Planes, letter: int, length: int) -> int:
    """Give the start of the first seed that, at its longest, holds a letter of the probe."""
    first = max(letter - SEED_LENGTHS[-1] + 1, 0)
    starts = seed_starts(planes, first) & low_bits(letter - first + 1)
    while starts:
        offset, starts = take_lowest(starts)
        level = _longest_level(length - first - offset)
        if level != NONE and first + offset + SEED_LENGTHS[level] > letter:
            return first + offset
    return NONE


@inlined_step
def _longest_level(letters: int) -> int:
    """Tell which of `SEED_LENGTHS` is the longest that so many letters hold, or give `NONE`."""
    level = NONE
    for length in SEED_LENGTHS:
        level += length <= letters
    return level


@inlined_step
def _add_seed(mate: int, start: int, index: GenomeIndex, buffers: SearchBuffers) -> None:
    probe = buffers.probes[mate]
    seed, buckets = buffers.seeds[mate, probe["seeds"]], len(index.first_in_bucket) - 1
    seed["bucket"], seed["tag"] = seed_key(word_at(buffers.planes[mate], start), buckets)
    seed["start"], seed["used"] = start, 0
    prefetch(index.first_in_bucket, seed["bucket"])
    probe["seeds"] += 1


@inlined_step
def find_buckets(mate: int, index: GenomeIndex, buffers: SearchBuffers) -> None:
    """Start to fetch the entries of all seeds, so that memory is waited for only once."""
    for seed in buffers.seeds[mate, : buffers.probes[mate]["seeds"]]:
        seed["first"] = index.first_in_bucket[np.uint64(seed["bucket"])]
        seed["end"] = index.first_in_bucket[np.uint64(seed["bucket"] + 1)]
        prefetch(index.entries, seed["first"])
        prefetch(index.entries, seed["end"] - 1)


@inlined_step
def gather_hits(mate: int, limit: int, index: GenomeIndex, buffers: SearchBuffers) -> None:
    """Take the places of each seed, at the shortest length at which it has at most `limit`."""
    probe = buffers.probes[mate]
    probe["is_crowded"] = disjoint = free_from = last_start = 0
    for seed in buffers.seeds[mate, : probe["seeds"]]:
        start, first, end = seed["start"], seed["first"], seed["end"]
        most = limit if start >= free_from else limit // _OVERLAP_RARITY
        for level in range(_longest_level(probe["length"] - start) + 1):
            if SEED_LENGTHS[level] == seed["used"]:
                break
            first, end = narrow(index.entries, first, end, seed["tag"], level)
            if _take_places(mate, start, first, end, most, index, buffers):
                seed["used"] = SEED_LENGTHS[level]
                break
        probe["is_crowded"] |= seed["used"] != _SHORTEST_SEED
        if seed["used"]:
            # Of seeds that overlap, the one that ends first leaves most room for others.
            is_apart, seed_end = start >= free_from, start + seed["used"]
            free_from = seed_end if is_apart else min(free_from, seed_end)
            disjoint, last_start = disjoint + is_apart, start
    probe["least_errors"] = max(probe["least_errors"], disjoint)
    probe["shared_start"], probe["shared_end"] = last_start, free_from if disjoint == 1 else 0
    if not probe["seeds"]:
        probe["shared_end"] = probe["length"]


@inlined_step
def gather_variant_hits(mate: int, index: GenomeIndex, buffers: SearchBuffers) -> None:
    """Take the places of each variant's seed, at its longest."""
    probe = buffers.probes[mate]
    is_complete = probe["least_errors"] == 1
    for seed in buffers.seeds[mate, : probe["seeds"]]:
        level = _longest_level(probe["length"] - seed["start"])
        first, end = narrow(index.entries, seed["first"], seed["end"], seed["tag"], level)
        is_complete &= _take_places(
            mate, seed["start"], first, end, _MOST_VARIANT_PLACES, index, buffers
        )
    probe["least_errors"] += is_complete


@inlined_step
def _take_places(
    mate: int,
    start: int,
    first: int,
    end: int,
    most: int,
    index: GenomeIndex,
    buffers: SearchBuffers,
) -> bool:
    """Make hits of a seed's entries, unless they are more than `most`. Tell whether it did."""
    if end - first > min(most, _MAX_HITS - buffers.probes[mate]["hits"]):
        return False
    for entry in range(first, end):
        add_hit(mate, position_of(index.entries, entry) - start, index, buffers)
    return True


@inlined_step
def add_hit(mate: int, shift: int, index: GenomeIndex, buffers: SearchBuffers) -> None:
    """Add a hit unless it is known."""
    probe, slot = buffers.probes[mate], shift & (_SLOTS - 1)
    known, count = buffers.slots[mate, slot], probe["hits"]
    if count == _MAX_HITS or (known < count and buffers.hits[mate, known]["shift"] == shift):
        return
    hit = buffers.hits[mate, count]
    hit["earlier"] = latest_hit(mate, shift // REGION, buffers)
    hit["shift"], hit["score"], hit["pair_score"] = shift, UNSCORED, UNSCORED
    hit["is_paired"] = hit["is_lead"] = False
    buffers.slots[mate, slot] = buffers.latest[mate, shift // REGION & (_LISTS - 1)] = count
    probe["hits"] = count + 1
    prefetch_letters(index.planes, shift, probe["length"])


@inlined_step
def latest_hit(mate: int, region: int, buffers: SearchBuffers) -> int:
    """Give the start of the list that has a region's hits, among others, or `NONE`."""
    number = region & (_LISTS - 1)
    latest = int(np.int64(buffers.latest[mate, number]))
    if latest >= buffers.probes[mate]["hits"]:
        return NONE
    is_current = buffers.hits[mate, latest]["shift"] // REGION & (_LISTS - 1) == number
    return latest if is_current else NONE
