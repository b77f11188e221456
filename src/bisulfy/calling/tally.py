"""Counts of everything that the result tables need. Tallies add up, in any order."""

import threading
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from bisulfy.calling.calls import (
    CLEAR,
    DESTROYED,
    MAX_CYCLE,
    NEAR_END,
    PRIMED,
    RESIZED,
    TRANSITION,
    Calls,
    CycleCalls,
)
from bisulfy.calling.differences import difference_keys
from bisulfy.calling.patterns import PatternCounter, pattern_keys
from bisulfy.core.arrays import Ints, Records, records
from bisulfy.core.batches import Fate
from bisulfy.core.chemistry import METHYLATED, NO_CALL, UNMETHYLATED
from bisulfy.core.jit import kernel, step
from bisulfy.core.profile import Profile
from bisulfy.core.samples import Run
from bisulfy.molecules.records import NO_AMPLICON, Molecules
from bisulfy.prepare.demultiplex import AMBIGUOUS_BARCODE, NO_BARCODE
from bisulfy.targets.sites import SiteIndex

# A molecule that keeps more of its control cytosines has escaped conversion altogether.
_WHOLLY_UNCONVERTED = 0.8


class Counts(NamedTuple):
    """Arrays whose first axis is the sample, except that of `pools`, which is the source.

    Three are by CpG and strand. `sites` has the calls, and the molecules that are `clear` there.
    `variants` and `ends` have those with other `Calls.evidence`, and are mostly never touched.
    `cycles` is by `CycleCalls.cycles` and state.

    In `amplicons`, the control cytosines are from before the conversion filter, or `used_`.
    `dropped` reads failed a filter, and are also `lost` unless they are wholly unconverted.
    `columns` sums the lengths of the used reads and their `copies`.
    """

    fates: Ints
    cycles: Ints
    sites: Records
    variants: Records
    ends: Records
    amplicons: Records
    pools: Records

    @classmethod
    def zeros(cls, run: Run, index: SiteIndex) -> Self:
        samples, calls = len(run.samples), "methylated unmethylated"
        by_site = samples, len(index.cpgs), 2
        return cls(
            np.zeros((samples, len(Fate)), np.int64),
            np.zeros((samples, 2 * MAX_CYCLE, 3), np.int64),
            records(by_site, f"{calls} clear", np.uint32),
            records(by_site, f"destroyed transition resized {calls}", np.uint32),
            records(by_site, f"primed {calls}", np.uint32),
            records(
                (samples, len(index.amplicons)),
                f"top bottom copies columns {calls} "
                "dropped dropped_methylated dropped_unmethylated "
                "lost_unconverted lost_low_identity lost_methylated lost_unmethylated "
                "controls unconverted used_controls used_unconverted gpcs gpcs_kept",
            ),
            records(len(run.sources), "assigned no_barcode ambiguous_barcode"),
        )

    def flat(self) -> list[Ints]:
        """View each array as plain numbers."""
        fates, cycles, *others = self
        return [
            fates.reshape(-1),
            cycles.reshape(-1),
            *(a.reshape(-1).view(a.dtype[0]) for a in others),
        ]


class PackedTally(NamedTuple):
    """A tally without its zeros, to be sent between machines."""

    places: list[Ints]
    values: list[Ints]
    patterns: PatternCounter
    differences: PatternCounter
    profiles: dict[int, Profile]


class Tally:
    """The counts of a run. Threads may add to one tally at once: each part has its own lock."""

    def __init__(self, run: Run, index: SiteIndex, scratch: Path) -> None:
        self.counts = Counts.zeros(run, index)
        self.patterns = PatternCounter.of(index, scratch)
        self.differences = PatternCounter(2, scratch)
        self.profiles: dict[int, Profile] = {}
        self.run, self.index = run, index
        self._locks = {part: threading.Lock() for part in ("sites", "patterns", "reads", "pools")}

    def add(self, molecules: Records, calls: Calls) -> None:
        """Count a batch of molecules, which have their final fates."""
        keys = pattern_keys(molecules, calls, self.index, self.patterns.key_words)
        with self._locks["sites"]:
            _count_molecules(molecules, calls, self.counts)
        with self._locks["patterns"]:
            self.patterns.add(keys)

    def add_reads(self, molecules: Molecules, cycles: CycleCalls) -> None:
        """Count what goes by reads, and so is counted before copies are known."""
        keys = difference_keys(molecules, len(self.index.amplicons))
        with self._locks["reads"]:
            _count_cycles(cycles, self.counts.cycles)
            self.differences.add(keys)

    def add_pooled(self, source: int, samples: Ints) -> None:
        """Count how a batch of a pool was split."""
        with self._locks["pools"]:
            pool = self.counts.pools[source]
            pool["assigned"] += np.count_nonzero(samples >= 0)
            pool["no_barcode"] += np.count_nonzero(samples == NO_BARCODE)
            pool["ambiguous_barcode"] += np.count_nonzero(samples == AMBIGUOUS_BARCODE)

    def pack(self) -> PackedTally:
        arrays = self.counts.flat()
        places = [np.flatnonzero(array) for array in arrays]
        values = [array[where] for array, where in zip(arrays, places, strict=True)]
        return PackedTally(places, values, self.patterns, self.differences, self.profiles)

    def absorb(self, other: PackedTally) -> None:
        for array, places, values in zip(self.counts.flat(), *other[:2], strict=True):
            array[places] += values
        self.patterns.absorb(other.patterns)
        self.differences.absorb(other.differences)
        self.profiles |= other.profiles


@kernel
def _count_molecules(molecules: Records, calls: Calls, counts: Counts) -> None:
    for m, molecule in enumerate(molecules):
        sample, strand = molecule["sample"], molecule["strand"]
        counts.fates[sample, molecule["fate"]] += 1
        if molecule["amplicon"] == NO_AMPLICON:
            continue
        methylated = unmethylated = 0
        for call in range(calls.offsets[m], calls.offsets[m + 1]):
            state, evidence, site = calls.states[call], calls.evidence[call], calls.sites[call]
            methylated += state == METHYLATED
            unmethylated += state == UNMETHYLATED
            if molecule["fate"] != Fate.USED:
                continue
            _count_call(counts.sites[sample, site], strand, state)
            counts.sites[sample, site, strand]["clear"] += evidence & CLEAR
            if evidence & DESTROYED:
                counts.variants[sample, site, strand]["destroyed"] += 1
                counts.variants[sample, site, strand]["transition"] += evidence & TRANSITION != 0
            if evidence & RESIZED:
                counts.variants[sample, site, strand]["resized"] += evidence & CLEAR
                _count_call(counts.variants[sample, site], strand, state)
            if evidence & NEAR_END and state != NO_CALL:
                counts.ends[sample, site, strand]["primed"] += evidence & PRIMED != 0
                _count_call(counts.ends[sample, site], strand, state)
        _count_amplicon(molecules, m, methylated, unmethylated, counts.amplicons[sample])


@step
def _count_call(strands: Records, strand: int, state: int) -> None:
    strands[strand]["methylated"] += state == METHYLATED
    strands[strand]["unmethylated"] += state == UNMETHYLATED


@step
def _count_amplicon(
    molecules: Records, m: int, methylated: int, unmethylated: int, amplicons: Records
) -> None:
    molecule = molecules[m]
    totals, fate = amplicons[molecule["amplicon"]], molecule["fate"]
    if fate != Fate.LOW_IDENTITY:
        totals["controls"] += molecule["controls"]
        totals["unconverted"] += molecule["unconverted"]
    if fate in (Fate.USED.value, Fate.DUPLICATE.value):
        totals["columns"] += molecule["end"] - molecule["start"]
        totals["copies"] += fate == Fate.DUPLICATE
    if fate == Fate.USED:
        totals["top"] += 1 - molecule["strand"]
        totals["bottom"] += molecule["strand"]
        totals["methylated"] += methylated
        totals["unmethylated"] += unmethylated
        totals["used_controls"] += molecule["controls"]
        totals["used_unconverted"] += molecule["unconverted"]
        totals["gpcs"] += molecule["gpcs"]
        totals["gpcs_kept"] += molecule["gpcs_kept"]
    elif fate != Fate.DUPLICATE:
        totals["dropped"] += 1
        totals["dropped_methylated"] += methylated
        totals["dropped_unmethylated"] += unmethylated
        if molecule["unconverted"] <= _WHOLLY_UNCONVERTED * molecule["controls"]:
            totals["lost_unconverted"] += fate == Fate.UNCONVERTED
            totals["lost_low_identity"] += fate == Fate.LOW_IDENTITY
            totals["lost_methylated"] += methylated
            totals["lost_unmethylated"] += unmethylated


@kernel
def _count_cycles(calls: CycleCalls, cycles: Ints) -> None:
    for i in range(len(calls.states)):
        cycles[calls.samples[i], calls.cycles[i], calls.states[i]] += 1
