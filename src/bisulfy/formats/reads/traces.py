"""Tells from a Sanger trace's peaks how much of it is the read of one molecule.

A base caller names the highest peak. In a PCR product that is 80% methylated, that is a C at every
CpG, as in a clone that is wholly methylated. Only the lower peak beneath it tells them apart:

    highest   G T C G G T T G A        a clone has no second peaks,
    second    . . T . . . C . .        and a PCR product has them at its CpGs
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bisulfy.core.arrays import Bools, Floats, Ints
from bisulfy.core.dna import BASES

# In the order of `BASES`, a base's other state is two places on: C and T, or G and A.
_A, _C, _G, _T = range(4)
_OTHER_STATE = 2
# The tags of the four dyes' signals, once the instrument has processed them.
_SIGNALS = ("DATA9", "DATA10", "DATA11", "DATA12")

# Shares are those that a lower peak has of itself and the highest together.
# A CpG is mixed if its other state has this share, and so many times that of the noise around it.
_MIXED_SHARE = 0.1
_TIMES_NOISE = 3
_NOISE_REACH = 5
# One mixed CpG may be a flaw of the run.
_MIXED_CPGS_OF_A_PRODUCT = 2
# Any base is overlaid if a peak that no CpG explains has this share. A stretch is readable while
# it has so many plain bases for each of those, and a trace is if one stretch is so long.
_OVERLAID_SHARE = 0.25
_SURE_QUALITY = 20
_PLAIN_PER_OVERLAID = 5
_SHORTEST_STRETCH = 50
# Treated DNA has such a stretch with no more Cs outside CpG than this, or no more Gs.
_MOST_KEPT = 2


class Peaks(NamedTuple):
    """A trace's `readable` stretch, its `mixed` CpGs, and whether it `is_mixture` of molecules."""

    readable: slice
    mixed: Ints
    is_mixture: bool


def judge_peaks(tags: Mapping[str, Any], scores: Ints) -> Peaks:
    """Judge a trace by its ABIF tags and its bases' qualities.

    It stays whole if it has no signals, or if it is of untreated DNA, which has no states to mix.
    """
    places, length = np.atleast_1d(tags.get("PLOC2", ())), len(scores)
    whole = Peaks(slice(length), np.empty(0, np.int64), False)
    if (
        length < _SHORTEST_STRETCH
        or len(places) != length
        or not {"FWO_1", *_SIGNALS} <= tags.keys()
    ):
        return whole
    dyes = tags["FWO_1"].decode()
    signals = np.array([tags[_SIGNALS[dyes.index(base)]] for base in BASES], float).clip(0)
    reach = max(int(np.median(np.diff(places))) // 4, 1)
    around = places[:, None] + np.arange(-reach, reach + 1)
    shapes = signals.take(around, axis=1, mode="clip")
    heights, each = shapes[:, :, reach], np.arange(length)
    highest = heights.argmax(axis=0)
    other = highest ^ _OTHER_STATE
    shares = heights / (heights + heights[highest, each]).clip(1)
    shares[highest, each] = 0

    # Read forwards, a CpG is CG or TG. Read backwards, it is CG or CA.
    forwards = np.isin(highest, (_C, _T)) & (np.roll(highest, -1) == _G)
    backwards = np.isin(highest, (_G, _A)) & (np.roll(highest, 1) == _C)
    if not (_lacks((highest == _C) & ~forwards) or _lacks((highest == _G) & ~backwards)):
        return whole
    at_cpg = shares[other, each] * (forwards | backwards)
    shares[other, each] -= at_cpg
    noise = shares.max(axis=0)
    # The instrument amplifies a dye that a read lacks, as an unmethylated one does. Its base caller
    # is not misled by that noise, so it must agree. Old ones leave every quality at zero.
    readable = _best_stretch((noise >= _OVERLAID_SHARE) & (scores < _SURE_QUALITY) & scores.any())

    # The flank of a neighbour's peak is highest at an edge.
    is_peak = shapes[other, each, 1:-1].max(axis=1) > shapes[other, each][:, [0, -1]].max(axis=1)
    mixed = is_peak & (at_cpg >= np.maximum(_MIXED_SHARE, _TIMES_NOISE * _nearby(noise)))
    mixed[: readable.start] = mixed[readable.stop :] = False
    clear = mixed & (at_cpg >= _TIMES_NOISE * noise)
    is_product = max(clear[forwards].sum(), clear[backwards].sum()) >= _MIXED_CPGS_OF_A_PRODUCT
    is_overlaid = len(each[readable]) < min(_SHORTEST_STRETCH, length // 2)
    return Peaks(readable, np.flatnonzero(mixed), bool(is_product or is_overlaid))


def _lacks(kept: Bools) -> bool:
    return bool(sliding_window_view(kept, _SHORTEST_STRETCH).sum(axis=1).min() <= _MOST_KEPT)


def _nearby(noise: Floats) -> Floats:
    """Give the median noise around each base."""
    windows = sliding_window_view(np.pad(noise, _NOISE_REACH, "edge"), 2 * _NOISE_REACH + 1)
    nearby: Floats = np.median(windows, axis=1)
    return nearby


def _best_stretch(overlaid: Bools) -> slice:
    """Give the stretch in which plain bases most outweigh overlaid ones."""
    totals = np.append(0, np.where(overlaid, -_PLAIN_PER_OVERLAID, 1).cumsum())
    stop = int((totals - np.minimum.accumulate(totals)).argmax())
    return slice(int(totals[: stop + 1].argmin()), stop)
