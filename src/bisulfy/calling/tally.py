"""Counts of everything that the result tables need. Tallies add up, in any order."""

import threading
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from bisulfy.calling.calls import CLEAR, DESTROYED, MAX_CYCLE, TRANSITION, Calls, CycleCalls
from bisulfy.calling.patterns import PatternCounter, pattern_keys
from bisulfy.core.arrays import Ints, Records, records
from bisulfy.core.batches import Fate
from bisulfy.core.chemistry import METHYLATED, UNMETHYLATED
from bisulfy.core.jit import kernel, step
from bisulfy.core.samples import Run
from bisulfy.molecules.amplicons import NO_AMPLICON
from bisulfy.prepare.demultiplex import AMBIGUOUS_BARCODE, NO_BARCODE
from bisulfy.targets.sites import SiteIndex


class Counts(NamedTuple):
    """Arrays whose first axis is the sample, except that of `pools`, which is the source.

    `sites` is by CpG and strand, with the molecules that give each kind of `Calls.evidence`.
    `cycles` is by `CycleCalls.cycles` and state. In `amplicons`, the control cytosines are from
    before the conversion filter, or `used_`.
    """

    fates: Ints
    sites: Records
    amplicons: Records
    cycles: Ints
    pools: Records

    @classmethod
    def zeros(cls, run: Run, index: SiteIndex) -> Self:
        samples, calls = len(run.samples), "methylated unmethylated"
        return cls(
            np.zeros((samples, len(Fate)), np.int64),
            records(
                (samples, len(index.cpgs), 2), f"{calls} clear destroyed transition", np.uint32
            ),
            records(
                (samples, len(index.amplicons)),
                f"top bottom {calls} dropped dropped_methylated dropped_unmethylated "
                "controls unconverted used_controls used_unconverted gpcs gpcs_kept",
            ),
            np.zeros((samples, 2 * MAX_CYCLE, 3), np.int64),
            records(len(run.sources), "assigned no_barcode ambiguous_barcode"),
        )

    def flat(self) -> list[Ints]:
        """View each array as plain numbers."""
        fields = (a.reshape(-1).view(a.dtype[0]) for a in (self.sites, self.amplicons, self.pools))
        return [self.fates.reshape(-1), self.cycles.reshape(-1), *fields]


class PackedTally(NamedTuple):
    """A tally without its zeros, to be sent between machines."""

    places: list[Ints]
    values: list[Ints]
    patterns: PatternCounter


class Tally:
    """The counts of a run. Threads may add to one tally at once: each part has its own lock."""

    def __init__(self, run: Run, index: SiteIndex, scratch: Path) -> None:
        self.counts = Counts.zeros(run, index)
        self.patterns = PatternCounter.of(index, scratch)
        self.run, self.index = run, index
        self._locks = {part: threading.Lock() for part in ("sites", "patterns", "cycles", "pools")}

    def add(self, molecules: Records, calls: Calls) -> None:
        """Count a batch of molecules, which have their final fates."""
        keys = pattern_keys(molecules, calls, self.index, self.patterns.key_words)
        with self._locks["sites"]:
            _count_molecules(molecules, calls, self.counts)
        with self._locks["patterns"]:
            self.patterns.add(keys)

    def add_cycles(self, calls: CycleCalls) -> None:
        with self._locks["cycles"]:
            _count_cycles(calls, self.counts.cycles)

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
        return PackedTally(places, values, self.patterns)

    def absorb(self, other: PackedTally) -> None:
        for array, places, values in zip(self.counts.flat(), *other[:2], strict=True):
            array[places] += values
        self.patterns.absorb(other.patterns)


@kernel
def _count_molecules(molecules: Records, calls: Calls, counts: Counts) -> None:
    for m, molecule in enumerate(molecules):
        sample = molecule["sample"]
        counts.fates[sample, molecule["fate"]] += 1
        if molecule["amplicon"] == NO_AMPLICON:
            continue
        methylated = unmethylated = 0
        for call in range(calls.offsets[m], calls.offsets[m + 1]):
            state, evidence = calls.states[call], calls.evidence[call]
            methylated += state == METHYLATED
            unmethylated += state == UNMETHYLATED
            if molecule["fate"] == Fate.USED:
                site = counts.sites[sample, calls.sites[call], molecule["strand"]]
                site["methylated"] += state == METHYLATED
                site["unmethylated"] += state == UNMETHYLATED
                site["clear"] += evidence >= CLEAR
                if evidence >= DESTROYED:
                    site["destroyed"] += 1
                    site["transition"] += evidence == TRANSITION
        _count_amplicon(molecules, m, methylated, unmethylated, counts.amplicons[sample])


@step
def _count_amplicon(
    molecules: Records, m: int, methylated: int, unmethylated: int, amplicons: Records
) -> None:
    molecule = molecules[m]
    totals = amplicons[molecule["amplicon"]]
    if molecule["fate"] != Fate.LOW_IDENTITY:
        totals["controls"] += molecule["controls"]
        totals["unconverted"] += molecule["unconverted"]
    if molecule["fate"] == Fate.USED:
        totals["top"] += 1 - molecule["strand"]
        totals["bottom"] += molecule["strand"]
        totals["methylated"] += methylated
        totals["unmethylated"] += unmethylated
        totals["used_controls"] += molecule["controls"]
        totals["used_unconverted"] += molecule["unconverted"]
        totals["gpcs"] += molecule["gpcs"]
        totals["gpcs_kept"] += molecule["gpcs_kept"]
    else:
        totals["dropped"] += 1
        totals["dropped_methylated"] += methylated
        totals["dropped_unmethylated"] += unmethylated


@kernel
def _count_cycles(calls: CycleCalls, cycles: Ints) -> None:
    for i in range(len(calls.states)):
        cycles[calls.samples[i], calls.cycles[i], calls.states[i]] += 1
