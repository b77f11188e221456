"""Tells amplicon, shotgun and RRBS libraries apart, by where their molecules start."""

import numpy as np

from bisulfy.core.arrays import Bools, Bytes, Ints, Records
from bisulfy.core.chemistry import METHYLATED, NO_CALL, UNMETHYLATED
from bisulfy.core.jit import kernel
from bisulfy.core.profile import LibraryKind
from bisulfy.libraries.bins import CalledMolecules
from bisulfy.libraries.places import (
    COPIES_DISAGREE,
    disagreement,
    mix_molecules,
    order_by_place,
    place_numbers,
    read_starts,
)
from bisulfy.molecules.amplicons import EDGE_SLACK
from bisulfy.molecules.masks import is_cut_site
from bisulfy.molecules.records import LEFT_START, RIGHT_START
from bisulfy.targets.sites import SiteIndex

# With fewer molecules, nothing is corrected.
LEAST_MOLECULES = 50
# Reads that start this near each other are a stack, and the ring around it reaches this far.
_STACK_REACH, _RING_REACH = 12, 36
# A stack is sharp if its first base starts this many times the reads of a usual base near it.
_SHARPNESS = 10
# Fewer stacks than this are a small panel, even if the reads of each are all alike.
_FEW_PLACES = 12
# Among neighbours, a PCR product is known only by a stack of this many reads.
_LEAST_PRODUCT_READS = 15
# A cut site may follow an inline UMI, and a spacer that has one of several lengths.
_FIRST_CUT_OFFSET, _CUT_OFFSETS, _SPACER_LENGTHS, _LEAST_CUT_SITES = -3, 24, 4, 8


def kind_of(
    called: CalledMolecules, index: SiteIndex, error_rate: float
) -> tuple[LibraryKind, bool]:
    """Tell what made the molecules' ends, and whether more molecules could not change that.

    Reads that share their start are either a PCR product or copies of one sheared molecule.
    Sheared molecules have neighbours that start a little further on, and their copies agree:

        amplicon   ==========                    shotgun    ==========
                   ==========                               ==========
                   ==========                                  ===========
                   ==========                                       =========

    Nested and tiled products have neighbours too. Their reads differ within a stack as they do
    between stacks, where copies differ only if two molecules share a place by chance.
    """
    records = called.molecules.records
    if not len(records):
        return LibraryKind.UNKNOWN, False
    if _starts_at_cut_sites(records, index.panel.bases):
        return LibraryKind.RRBS, True
    amplicons, ends = index.amplicons[records["amplicon"]], records["ends"]
    at_edge = (ends & LEFT_START != 0) & (
        abs(records["start"] - amplicons["insert_start"]) <= EDGE_SLACK
    )
    at_edge |= (ends & RIGHT_START != 0) & (
        abs(records["end"] - amplicons["insert_end"]) <= EDGE_SLACK
    )
    stacked, sharp = _in_stacks(records)
    if (at_edge & (stacked | (len(records) < LEAST_MOLECULES))).mean() > 0.5:
        return LibraryKind.AMPLICON, True

    stacks = called.take(np.flatnonzero(stacked))
    differing = disagreement(stacks.calls, place_numbers(stacks.molecules.records))
    if stacked.mean() >= 0.2 and differing > COPIES_DISAGREE + error_rate:
        return LibraryKind.AMPLICON, stacked.mean() > 0.9
    if stacked.mean() > 0.7 and not _have_mixed_patterns(stacks):
        return LibraryKind.AMPLICON, False
    if len(records) < LEAST_MOLECULES:
        return LibraryKind.UNKNOWN, False
    if sharp.mean() > 0.7 and _are_products(called.take(np.flatnonzero(sharp)), error_rate):
        return LibraryKind.AMPLICON, False
    return LibraryKind.SHOTGUN, False


def _in_stacks(records: Records) -> tuple[Bools, Bools]:
    """Tell which molecules' reads all start in a lone stack, and which in a sharp one.

    Few reads start in the ring around a lone stack. A sharp one may have other stacks there.
    """
    stacked, sharp = np.ones((2, len(records)), bool)
    for side, start in (("left", LEFT_START), ("right", RIGHT_START)):
        known = np.flatnonzero(records["ends"] & start)
        known = known[records[side][known].argsort()]
        starts = records[side][known]
        same, near, within_ring = (
            starts.searchsorted(starts + reach, "right") - starts.searchsorted(starts - reach)
            for reach in (0, _STACK_REACH, _RING_REACH)
        )
        stacked[known] &= (
            (same > 1) & (_STACK_REACH * same > near) & (4 * (within_ring - near) < near)
        )
        sharp[known] &= 2 * _RING_REACH * (same - 1) > _SHARPNESS * (within_ring - same)
    return stacked, sharp


def _are_products(stacks: CalledMolecules, error_rate: float) -> bool:
    """Tell whether stacks that lie close together are each of many molecules."""
    records = stacks.molecules.records
    places = np.unique(np.array(read_starts(records)), axis=1).shape[1]
    if len(records) < _LEAST_PRODUCT_READS * places:
        return False
    return places < _FEW_PLACES or mix_molecules(stacks, place_numbers(records), error_rate)


def _have_mixed_patterns(stacks: CalledMolecules) -> bool:
    """Tell whether many stacks repeat a pattern of both states, as hardly any but copies do."""
    order, is_first = order_by_place(stacks.molecules.records)
    repeated = order[:-1][is_first[:-1] & ~is_first[1:]]
    calls = stacks.take(repeated, rows=False).calls
    seen = np.full(len(repeated), NO_CALL, np.uint8)
    np.bitwise_or.at(seen, np.repeat(np.arange(len(seen)), np.diff(calls.offsets)), calls.states)
    mixed = np.count_nonzero(seen == METHYLATED | UNMETHYLATED)
    starts = stacks.molecules.records["start"][repeated]
    stacks_apart = len(np.unique(starts // _RING_REACH))
    return bool(stacks_apart >= _FEW_PLACES and mixed > 0.2 * len(seen))


def _starts_at_cut_sites(records: Records, panel: Bytes) -> bool:
    """Tell whether most reads start at one distance from MspI or TaqI sites, and at many."""
    cuts = np.zeros((len(records), _CUT_OFFSETS), np.int64)
    _find_cut_sites(records, panel, cuts)
    found = np.convolve(np.count_nonzero(cuts, axis=0), np.ones(_SPACER_LENGTHS), "valid")
    best = cuts[:, found.argmax() :][:, :_SPACER_LENGTHS].max(axis=1)
    return bool(np.mean(best > 0) > 0.5 and len(np.unique(best)) > _LEAST_CUT_SITES)


@kernel
def _find_cut_sites(molecules: Records, panel: Bytes, cuts: Ints) -> None:
    """Write the position of each cut site's CpG, by how far into read 1 it lies."""
    for m, molecule in enumerate(molecules):
        for column in range(cuts.shape[1]):
            offset = _FIRST_CUT_OFFSET + column
            cpg = (
                molecule["right"] - 2 - offset if molecule["reverse"] else molecule["left"] + offset
            )
            if 0 < cpg < len(panel) - 2 and is_cut_site(panel, cpg):
                cuts[m, column] = cpg
