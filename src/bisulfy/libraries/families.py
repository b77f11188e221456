"""Groups the copies of each molecule into a family.

A place is a strand and a pair of ends, or one end for a lone read. Without UMIs, the reads of a
place are a family. With them, a place has a family for each UMI and its misreadings.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bisulfy.core.arrays import Bools, Floats, Ints, Records
from bisulfy.core.indexing import mix, scale_hash
from bisulfy.core.jit import inlined_step, kernel, step
from bisulfy.core.profile import LibraryKind
from bisulfy.libraries.bins import bins_of
from bisulfy.libraries.places import BOTH_STARTS, differs, read_starts
from bisulfy.molecules.records import LEFT_START, RIGHT_START
from bisulfy.prepare.umis import NO_UMI
from bisulfy.targets.panel import Panel

# Spacers and errors move the start of an amplicon's reads by up to this much.
_AMPLICON_SLACK = 8
# The share of places that are taken is judged by those within this many bases.
_NEIGHBOURHOOD = 8
# Past this share of the places or UMIs, most families would mix several molecules.
_SATURATED = 0.5
# Up to this many molecules to a family, chance mixes too few of them to matter.
_FEW_MIXED = 1.02
# A family is a stack if it has this many times the reads of its bin's usual one.
_STACK_READS = 20
# Among crowded UMIs, one is a misreading of another that has this many times its reads.
_CROWDED_RATIO = 20
_FREE, _SLOTS_PER_UMI = -1, 16


class Families(NamedTuple):
    """Family `f` is the molecules `members[firsts[f]:firsts[f + 1]]`.

    Its first `voters[f]` have its UMI without an error. Where a family may be mixed of several
    molecules, its `lot` decides between them, and elsewhere that is negative. A positional family
    is `stacked` if it is far larger than its neighbours.
    """

    members: Ints
    firsts: Ints
    voters: Ints
    stacked: Bools
    lots: Floats


def find_families(molecules: Records, panel: Panel) -> Families:
    """Group whole bins. Where chance would mix too many molecules, they are in no family."""
    keys = _place_keys(molecules, bins_of(molecules, panel))
    order = np.lexsort([molecules["umi"], *keys[::-1]])
    return _group(keys[:, order], molecules["umi"][order], order)


def _place_keys(molecules: Records, bins: Ints) -> Ints:
    """Give three rows that name each molecule's place: its bin and kind, and `read_starts`."""
    amplified = molecules["library"] == LibraryKind.AMPLICON
    kinds = (
        bins << 4 | amplified << 3 | (molecules["umi"] != NO_UMI) << 2 | molecules["strand"] << 1
    )
    major, minor = read_starts(molecules)
    paired = molecules["ends"] & BOTH_STARTS == BOTH_STARTS
    keys = np.array([kinds | paired, major, minor])
    if paired.any() and not paired.all():
        _adopt_lone_reads(molecules, paired, keys)
    if amplified.any():
        _join_near_starts(np.flatnonzero(amplified), keys)
        _join_opposite_reads(molecules, amplified, keys)
    return keys


def _adopt_lone_reads(molecules: Records, paired: Bools, keys: Ints) -> None:
    """Give a read that has lost its mate the place of a pair that starts as it does."""
    pairs = np.flatnonzero(paired)
    for side, start in (("left", LEFT_START), ("right", RIGHT_START)):
        lone = np.flatnonzero(molecules["ends"] & BOTH_STARTS == start)
        hashes = _hashed(keys[0] | 1, molecules[side], molecules["umi"])
        sought = np.sort(hashes[lone])
        near = pairs[np.isin(hashes[pairs], sought)]
        near = near[np.lexsort([keys[2, near], keys[1, near], hashes[near]])]
        lone = lone[np.isin(hashes[lone], hashes[near])]
        keys[:, lone] = keys[:, near[hashes[near].searchsorted(hashes[lone])]]


def _join_near_starts(chosen: Ints, keys: Ints) -> None:
    """Give the reads of one PCR product one place, though their starts differ a little."""
    for row in (1, 2):
        order = chosen[np.lexsort(keys[row::-1, chosen])]
        starts = keys[row, order]
        apart = differs(keys[:row, order]) | (np.diff(starts, prepend=0) > _AMPLICON_SLACK)
        keys[row, order] = starts[apart][apart.cumsum() - 1]


def _join_opposite_reads(molecules: Records, amplified: Bools, keys: Ints) -> None:
    """Give one place to the lone reads of a PCR product that is read whole, from either end."""
    forward, backward = (
        np.flatnonzero(amplified & (molecules["ends"] & BOTH_STARTS == start))
        for start in (LEFT_START, RIGHT_START)
    )
    if not len(forward) or not len(backward):
        return
    places = np.unique(keys[:, forward], axis=1)
    backward = backward[np.lexsort([molecules["left"][backward], *keys[::-1, backward]])]
    for reads in np.split(backward, np.flatnonzero(differs(keys[:, backward]))[1:]):
        usual_end = molecules["left"][reads[len(reads) // 2]]
        near = abs(places[2] - usual_end) <= 2 * _AMPLICON_SLACK
        if len(reached := np.flatnonzero(near & (places[0] == keys[0, reads[0]]))):
            keys[:, reads] = places[:, reached[:1]]


def _group(keys: Ints, umis: Ints, order: Ints) -> Families:
    """Group molecules that are sorted by their `keys` and UMI."""
    new_place = differs(keys)
    firsts = np.flatnonzero(new_place | differs(umis[None]))
    reads, has_umi = np.diff(firsts, append=len(umis)), umis[firsts] != NO_UMI
    keys, umis, places = keys[:, firsts], umis[firsts], new_place[firsts].cumsum() - 1

    # Each row is now a place and UMI. `taken` is the share of such rows that could be and are.
    possible = 2.0 ** np.floor(np.log2(np.maximum(umis, 1)) + 1e-12)
    bins = differs(keys[:1]).cumsum() - 1
    taken = np.bincount(places)[places] / possible
    if not has_umi.all():
        taken = np.where(has_umi, taken, _taken_places(keys, bins)[bins])
    taken = taken.clip(1e-9, 1 - 1e-9)
    molecules_per_row = -np.log1p(-taken) / taken
    reads_per_row = (np.bincount(bins, reads) / np.bincount(bins))[bins]
    # Collapsing must remove more copies than it mixes molecules.
    worthwhile = (
        has_umi | (molecules_per_row <= _FEW_MIXED) | (reads_per_row > molecules_per_row**2)
    )
    collapsed = worthwhile & (taken < _SATURATED)

    leaders = np.arange(len(firsts))
    if has_umi.any():
        by_size = np.lexsort([-reads, places])
        # Nearly every search is for a UMI that is not there, which a sparse table answers at once.
        slots = np.full(_SLOTS_PER_UMI * len(firsts), _FREE, np.int32)
        _follow_umis(by_size, places, umis, reads, taken, slots, np.empty_like(leaders), leaders)
    rows = np.flatnonzero(collapsed)
    rows = rows[np.lexsort([rows != leaders[rows], leaders[rows]])]
    ends = reads[rows].cumsum()
    members = order[
        np.repeat(firsts[rows] - ends + reads[rows], reads[rows]) + np.arange(reads[rows].sum())
    ]

    is_head = leaders[rows] == rows
    heads = rows[is_head]
    usual = np.exp(np.bincount(bins, np.log(reads)) / (np.bincount(bins) + 1))[bins]
    lots = (_hashed(*keys[:, heads], umis[heads]) >> np.uint64(11)) * 2.0**-53
    return Families(
        members,
        np.append((ends - reads[rows])[is_head], len(members)),
        reads[heads],
        stacked=(~has_umi & (reads >= _STACK_READS * usual))[heads],
        lots=np.where((~has_umi | (molecules_per_row > _FEW_MIXED))[heads], lots, -1.0),
    )


def _taken_places(keys: Ints, bins: Ints) -> Floats:
    """Give, for each bin, the share of the places beside its molecules that are taken too.

    Beside a pair lie those that share its left end. So where a transposase or a primer favours
    some starts, the share is as high as the chance that two molecules share both ends.
    """
    neighbours, near = np.zeros(len(bins)), np.flatnonzero(~differs(keys[:2]))
    for step_ in range(1, _NEIGHBOURHOOD + 1):
        # The keys are in order, so a place that is too far from one is so from those before it.
        near = near[near >= step_]
        gaps = keys[:, near] - keys[:, near - step_]
        near = near[(gaps[:2] == 0).all(axis=0) & (gaps[2] <= _NEIGHBOURHOOD)]
        neighbours[near] += 1
    shares: Floats = np.bincount(bins, neighbours) / np.bincount(bins) / _NEIGHBOURHOOD
    return shares


def _hashed(*columns: Ints) -> Records:
    hashed = np.zeros(len(columns[0]), np.uint64)
    for column in (*columns, np.ones(1, np.int64)):
        hashed = mix(hashed, column.astype(np.uint64))
    return hashed


@kernel
def _follow_umis(
    by_size: Ints,
    places: Ints,
    umis: Ints,
    reads: Ints,
    taken: Floats,
    slots: NDArray[np.int32],
    queue: Ints,
    leaders: Ints,
) -> None:
    """Lead each UMI back to the commoner one of its place that it is a misreading of.

    This is the directional method of Smith, Heger and Sudbery (Genome Res. 27:491, 2017): a UMI
    takes in those that differ by one base and have at most about half its reads, and theirs.

        ACGT 40  ->  ACGA 3  ->  TCGA 1         CCGT 35 stays apart

    Where most UMIs have a neighbour by chance, that would merge small families into large ones,
    and so bring back the bias of PCR. There a misreading must be far rarer than its source.

    A UMI enters the `queue` once at most, and most `slots` stay free.
    """
    for row in range(len(umis)):
        slots[_slot_of(places[row], umis[row], places, umis, slots)] = row
        leaders[row] = _FREE
    for head in by_size:
        if leaders[head] != _FREE:
            continue
        leaders[head], queue[0], done, waiting = head, head, 0, 1
        place = places[head]
        alone = (head == 0 or places[head - 1] != place) and (
            head + 1 == len(umis) or places[head + 1] != place
        )
        bases = 0 if alone or taken[head] >= _SATURATED else _length_of(umis[head])
        ratio, margin = (_CROWDED_RATIO, 0) if 3 * bases * taken[head] > 1 else (2, -1)
        while done < waiting:
            row, done = queue[done], done + 1
            for change in range(4 * bases):
                umi = umis[row] ^ (change & 3) << 2 * (change >> 2)
                other = slots[_slot_of(place, umi, places, umis, slots)]
                if (
                    other != _FREE
                    and leaders[other] == _FREE
                    and reads[row] >= ratio * reads[other] + margin
                ):
                    leaders[other], queue[waiting], waiting = head, other, waiting + 1


@step
def _length_of(umi: int) -> int:
    bases = 0
    while umi >> 2 * bases > 1:
        bases += 1
    return bases


@inlined_step
def _slot_of(place: int, umi: int, places: Ints, umis: Ints, slots: NDArray[np.int32]) -> int:
    """Find the slot that holds a place's UMI, or the free one that would."""
    slot = scale_hash(mix(mix(np.uint64(place), np.uint64(1)), np.uint64(umi)), len(slots))
    while slots[slot] != _FREE and (umis[slots[slot]] != umi or places[slots[slot]] != place):
        slot = slot + 1 if slot + 1 < len(slots) else 0
    return slot
