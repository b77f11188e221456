"""Measures how far from its ends a sheared molecule is not the sample's DNA.

End repair fills in unmethylated cytosine, and random primers and tails bring their own bases.
Either way, what is read depends on the distance from the molecule's end, which for the sample's
own DNA it cannot. Two signals show this: the CpGs' calls, and the control cytosines.
"""

import numpy as np

from bisulfy.core.arrays import Floats, Ints, Records
from bisulfy.core.chemistry import METHYLATED, NO_CALL
from bisulfy.core.profile import HiddenEnds
from bisulfy.libraries.bins import CalledMolecules
from bisulfy.molecules.records import CONTROL, KEPT, LEFT_START, RIGHT_START

_FURTHEST = 100
# The innermost share of the calls is taken to be unbiased.
_INNER_SHARE = 0.35
# A smaller bias, at CpGs and at control cytosines, is not worth the calls that it would cost.
_TOLERATED_AT_CPGS, _TOLERATED_AT_CONTROLS = 0.015, 0.01
# Four ends are tried, at every distance and in both directions.
_LEAST_Z = 4.5
# Controls are so many that those of this many molecules are enough.
_CONTROL_MOLECULES = 10_000


def measure_end_bias(distinct: CalledMolecules, cpgs: Ints) -> HiddenEnds:
    """Give the bases to hide at each kind of end. No two of the molecules are copies."""
    molecules, calls = distinct
    records = molecules.records
    called = np.flatnonzero(calls.states != NO_CALL)
    owners = calls.offsets.searchsorted(called, "right") - 1
    places = cpgs[calls.sites[called]] + records["strand"][owners]
    residuals = _beyond_own_site(calls.sites[called], calls.states[called] == METHYLATED)
    by_cpgs = _biased_bases(records, owners, places, residuals, _TOLERATED_AT_CPGS)

    every = -(-len(records) // _CONTROL_MOLECULES)
    molecules = distinct.take(np.arange(0, len(records), every)).molecules
    columns = np.flatnonzero(molecules.classes & CONTROL)
    owners = molecules.offsets.searchsorted(columns, "right") - 1
    places = columns + (molecules.records["start"] - molecules.offsets[:-1])[owners]
    kept = (molecules.classes[columns] & KEPT != 0).astype(float)
    by_controls = _biased_bases(molecules.records, owners, places, kept, _TOLERATED_AT_CONTROLS)
    return HiddenEnds(*map(max, by_cpgs, by_controls))


def _beyond_own_site(sites: Records, methylated: Records) -> Floats:
    """Give each call less the level of its site's other calls.

    So a CpG that always lies near an end, and really differs from the rest, shows no bias. The
    mean of all calls counts as one more, and stands in at a site that was read once.
    """
    _, own, depths = np.unique(sites, return_inverse=True, return_counts=True)
    others = np.bincount(own, methylated)[own] - methylated + methylated.sum() / max(len(own), 1)
    residuals: Floats = methylated - others / depths[own]
    return residuals


def _biased_bases(
    records: Records, owners: Ints, places: Ints, values: Floats, tolerated: float
) -> list[int]:
    """Give how far from each of the `HiddenEnds` the values differ from the inner ones."""
    within = (places >= records["left"][owners]) & (places < records["right"][owners])
    owners, places, values = owners[within], places[within], values[within]
    if not len(values):
        return [0] * len(HiddenEnds._fields)
    from_left, from_right = places - records["left"][owners], records["right"][owners] - 1 - places
    on_right = from_right < from_left
    distances = np.minimum(from_left, from_right).clip(0, _FURTHEST)
    is_far = records["ends"][owners] & np.where(on_right, RIGHT_START, LEFT_START) == 0
    ends = (on_right ^ records["strand"][owners]) + 2 * is_far

    inner = values[distances >= np.quantile(distances, 1 - _INNER_SHARE)]
    excess, cells = values - inner.mean(), ends * (_FURTHEST + 1) + distances
    shape = len(HiddenEnds._fields), _FURTHEST + 1
    counts, sums, squares = (
        np.bincount(cells, weights, np.prod(shape)).reshape(shape)[:, :-1].cumsum(axis=1)
        for weights in (None, excess, excess**2)
    )
    # Calls of one molecule go together, so they count for less the more of them a stretch holds.
    per_molecule = (
        counts
        / np.maximum(np.bincount(ends, minlength=shape[0]) / len(values) * 2 * len(records), 1)[
            :, None
        ]
    )
    variances = np.maximum(squares, counts * inner.var()) * (1 + per_molecule)
    variances += counts**2 * inner.var() / len(inner)
    # The stretch to hide is the one that surely gains most, if each call costs what is tolerated.
    is_sure = sums**2 > _LEAST_Z**2 * np.maximum(variances, 1)
    gains = (np.abs(sums) - 2 * np.sqrt(variances) - tolerated * counts) * is_sure
    return [int(own.argmax()) + 1 if own.max() > 0 else 0 for own in gains]
