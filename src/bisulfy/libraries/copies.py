"""Groups the copies of each molecule into a family, and makes one molecule of it.

A place is a strand and a pair of ends, or one end for a lone read. Without UMIs, the reads of a
place are a family. With them, a place has a family for each UMI and its misreadings.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bisulfy.calling.calls import CLEAR, DESTROYED, Calls
from bisulfy.calling.cytosine_calls import (
    ALTERED,
    END_SHIFT,
    FACING,
    FACING_T,
    UNDER_PRIMER,
    CytosineCalls,
)
from bisulfy.core.arrays import Bools, Floats, Ints, Records
from bisulfy.core.batches import Fate
from bisulfy.core.chemistry import METHYLATED, NO_CALL, UNMETHYLATED
from bisulfy.core.indexing import mix, scale_hash
from bisulfy.core.jit import inlined_step, kernel, step
from bisulfy.core.profile import LibraryKind
from bisulfy.libraries.bins import CalledMolecules, bins_of
from bisulfy.molecules.fates import mark_copies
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
# A stack of reads that disagree is a PCR product, if it is this many times its bin's families.
_STACK_READS, _STACK_DISSENT = 20, 0.05
# Among crowded UMIs, one is a misreading of another that has this many times its reads.
_CROWDED_RATIO = 20
# A vote beside the states of a call: the read shows that there is no such site.
_NO_SITE = METHYLATED | UNMETHYLATED
_FREE, _SLOTS_PER_UMI = -1, 16
_BOTH_STARTS = LEFT_START | RIGHT_START


class _Families(NamedTuple):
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


class Votes(NamedTuple):
    """The families that became one molecule, for a consensus of whatever their molecules carry.

    Molecule `kept[f]` stands for the voters `voters[starts[f]:ends[f]]`, and is one of them. Their
    order is arbitrary. `lots[f]` is negative unless the family may be several molecules.
    """

    kept: Ints
    starts: Ints
    ends: Ints
    voters: Ints
    lots: Floats


def seeks_copies(molecules: Records) -> Bools:
    """Tell which used molecules have what shows their copies: a UMI, or random ends."""
    seeks: Bools = (molecules["umi"] != NO_UMI) | (molecules["library"] == LibraryKind.SHOTGUN)
    seeks &= molecules["fate"] == Fate.USED
    return seeks


def collapse_copies(called: CalledMolecules, panel: Panel) -> Votes:
    """Give one molecule of each family the family's calls, and mark the others as its copies.

    `called` holds whole bins.
    """
    records = called.molecules.records
    keys = _place_keys(records, bins_of(records, panel))
    order = np.lexsort([records["umi"], *keys[::-1]])
    families = _group(keys[:, order], records["umi"][order], order)
    copies = np.zeros(len(records), bool)
    kept = np.full(len(families.voters), _FREE)
    _collapse(families, records, called.calls, copies, kept)
    mark_copies(records, copies)
    chosen = np.flatnonzero(kept != _FREE)
    starts = families.firsts[chosen]
    ends = starts + families.voters[chosen]
    votes = Votes(kept[chosen], starts, ends, families.members, families.lots[chosen])
    if cytosines := called.carried(CytosineCalls):
        bits = np.empty((8, np.diff(cytosines.offsets).max()), np.int32)
        _agree_on_cytosines(votes, records, cytosines, bits)
    return votes


def read_starts(molecules: Records) -> tuple[Ints, Ints]:
    """Give two numbers that are equal in copies: both ends of a pair, or a side and its end."""
    ends, left, right = molecules["ends"] & _BOTH_STARTS, molecules["left"], molecules["right"]
    # A lone read's side becomes a number far below any position.
    sides = -ends.astype(np.int64) - (1 << 40)
    return np.where(ends == _BOTH_STARTS, left, sides), np.where(ends == LEFT_START, left, right)


def _place_keys(molecules: Records, bins: Ints) -> Ints:
    """Give three rows that name each molecule's place: its bin and kind, and `read_starts`."""
    amplified = molecules["library"] == LibraryKind.AMPLICON
    kinds = (
        bins << 4 | amplified << 3 | (molecules["umi"] != NO_UMI) << 2 | molecules["strand"] << 1
    )
    major, minor = read_starts(molecules)
    paired = molecules["ends"] & _BOTH_STARTS == _BOTH_STARTS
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
        lone = np.flatnonzero(molecules["ends"] & _BOTH_STARTS == start)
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
        np.flatnonzero(amplified & (molecules["ends"] & _BOTH_STARTS == start))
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


def _group(keys: Ints, umis: Ints, order: Ints) -> _Families:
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
    return _Families(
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


def differs(keys: Ints) -> Bools:
    """Tell which columns differ from the one before."""
    return np.concatenate([[True], (keys[:, 1:] != keys[:, :-1]).any(axis=0)])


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


@kernel
def _collapse(
    families: _Families, molecules: Records, calls: Calls, copies: Bools, standing: Ints
) -> None:
    for family in range(len(families.voters)):
        members = families.members[families.firsts[family] : families.firsts[family + 1]]
        if len(members) == 1:
            continue
        voters = members[: families.voters[family]]
        kept = _widest(voters, molecules)
        if families.stacked[family] and _disagree(voters, kept, molecules, calls):
            continue
        for member in members:
            copies[member] = member != kept
        standing[family], lot = kept, families.lots[family]
        for i in range(molecules[kept]["sites"]):
            _agree_on(molecules[kept]["first_site"] + i, voters, kept, lot, molecules, calls)
        _average_controls(voters, kept, molecules)


@step
def _widest(members: Ints, molecules: Records) -> int:
    """Choose the member that stands for a family. Only its span matters for the counts."""
    kept = members[0]
    least: tuple[Any, ...] = (1, 0, 0, 0, 0)
    for member in members:
        own = molecules[member]
        rank = (
            -own["sites"],
            own["start"] - own["end"],
            own["start"],
            np.int64(own["amplicon"]),
            own["number"],
        )
        if rank < least:
            kept, least = member, rank
    return int(kept)


@inlined_step
def _vote_of(member: int, site: int, molecules: Records, calls: Calls) -> tuple[int, int]:
    """Give what a member shows at a site: its state or `_NO_SITE`, and its evidence."""
    i = site - molecules[member]["first_site"]
    if not 0 <= i < molecules[member]["sites"]:
        return NO_CALL, 0
    call = calls.offsets[member] + i
    evidence = int(calls.evidence[call])
    return (_NO_SITE if evidence & DESTROYED else int(calls.states[call])), evidence


@inlined_step
def _count_votes(site: int, voters: Ints, molecules: Records, calls: Calls) -> tuple[int, int, int]:
    methylated = unmethylated = destroyed = 0
    for member in voters:
        vote, _ = _vote_of(member, site, molecules, calls)
        methylated += vote == METHYLATED
        unmethylated += vote == UNMETHYLATED
        destroyed += vote == _NO_SITE
    return methylated, unmethylated, destroyed


@inlined_step
def _elect(methylated: int, unmethylated: int, destroyed: int, lot: float) -> int:
    """Give the vote of most reads, or no call if they tie.

    In a family that may be several molecules, a majority would push levels towards 0 and 1. So
    there a `lot` from 0 to 1 draws one of the votes, which is as fair as keeping a random read.
    """
    if destroyed >= methylated + unmethylated:
        return _NO_SITE if destroyed > methylated + unmethylated else NO_CALL
    if lot >= 0:
        return METHYLATED if lot * (methylated + unmethylated) < methylated else UNMETHYLATED
    if methylated == unmethylated:
        return NO_CALL
    return METHYLATED if methylated > unmethylated else UNMETHYLATED


@inlined_step
def _agree_on(
    site: int, voters: Ints, kept: int, lot: float, molecules: Records, calls: Calls
) -> None:
    """Give the kept molecule its family's call at a CpG."""
    methylated, unmethylated, destroyed = _count_votes(site, voters, molecules, calls)
    choice = _elect(methylated, unmethylated, destroyed, lot)
    # One good read makes the call clear. Any other evidence must be common to all.
    common, clear = -1 if choice != NO_CALL else 0, 0
    for member in voters:
        vote, evidence = _vote_of(member, site, molecules, calls)
        if vote == choice != NO_CALL:
            common, clear = common & evidence, clear | evidence & CLEAR
    call = calls.offsets[kept] + site - molecules[kept]["first_site"]
    calls.states[call] = NO_CALL if choice == _NO_SITE else choice
    calls.evidence[call] = common | clear


@step
def _disagree(members: Ints, kept: int, molecules: Records, calls: Calls) -> bool:
    votes = dissent = 0
    for i in range(molecules[kept]["sites"]):
        methylated, unmethylated, _ = _count_votes(
            molecules[kept]["first_site"] + i, members, molecules, calls
        )
        votes, dissent = votes + methylated + unmethylated, dissent + min(methylated, unmethylated)
    return dissent > _STACK_DISSENT * votes


@step
def _average_controls(members: Ints, kept: int, molecules: Records) -> None:
    controls = unconverted = gpcs = gpcs_kept = (len(members) - 1) // 2
    for member in members:
        own = molecules[member]
        controls, unconverted = controls + own["controls"], unconverted + own["unconverted"]
        gpcs, gpcs_kept = gpcs + own["gpcs"], gpcs_kept + own["gpcs_kept"]
    own = molecules[kept]
    own["controls"], own["unconverted"] = controls // len(members), unconverted // len(members)
    own["gpcs"], own["gpcs_kept"] = gpcs // len(members), gpcs_kept // len(members)


@kernel
def _agree_on_cytosines(
    votes: Votes, molecules: Records, calls: CytosineCalls, bits: NDArray[np.int32]
) -> None:
    """Count each bit of the voters' columns, and give the kept molecule those that win."""
    for family, kept in enumerate(votes.kept):
        agreed = calls.columns[calls.offsets[kept] : calls.offsets[kept + 1]]
        bits[:, : len(agreed)] = 0
        for voter in votes.voters[votes.starts[family] : votes.ends[family]]:
            shift = molecules[voter]["start"] - molecules[kept]["start"]
            own = calls.columns[calls.offsets[voter] : calls.offsets[voter + 1]][max(-shift, 0) :]
            for bit in range(8):
                sums, mask = bits[bit][: len(agreed)][max(shift, 0) :], np.uint8(1 << bit)
                for i in range(min(len(sums), len(own))):
                    sums[i] += own[i] & mask != 0
        for i in range(len(agreed)):
            agreed[i] = _elect_cytosine(bits, i, votes.lots[family])


@inlined_step
def _elect_cytosine(bits: NDArray[np.int32], i: int, lot: float) -> int:
    methylated, unmethylated, altered = bits[0, i], bits[1, i], bits[2, i]
    facing, facing_t, under_primer = bits[3, i], bits[4, i], bits[7, i]
    if facing:
        return int((FACING | FACING_T * (2 * facing_t > facing)) * (2 * facing_t != facing))
    choice = _elect(methylated, unmethylated, altered, lot)
    if choice in (NO_CALL, _NO_SITE):
        return ALTERED * (choice == _NO_SITE)
    # As at a CpG, an end counts only if it is common to all.
    at_end = bits[END_SHIFT, i] + bits[END_SHIFT + 1, i] == methylated + unmethylated
    primed = under_primer == methylated + unmethylated
    return int(choice | (choice << END_SHIFT) * at_end | UNDER_PRIMER * primed)
