"""Counts of everything that the result tables need. Tallies add up, in any order."""

import threading
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bisulfy.calling.counting import Counts, count_molecules
from bisulfy.calling.patterns import (
    PatternCounter,
)
from bisulfy.core.arrays import Ints
from bisulfy.core.batches import Alignments
from bisulfy.core.samples import Run
from bisulfy.molecules.rows import Molecules
from bisulfy.prepare.demultiplex import AMBIGUOUS_BARCODE, NO_BARCODE
from bisulfy.targets.sites import SiteIndex


class PackedTally(NamedTuple):
    """A tally without its zeros, to be sent between machines."""

    places: list[Ints]
    values: list[Ints]
    patterns: PatternCounter


class Tally:
    """The counts of a run. Threads may add to one tally at once."""

    def __init__(self, run: Run, layout: SiteIndex, scratch: Path) -> None:
        self.counts = Counts.zeros(run, layout)
        self.patterns = PatternCounter.of(layout, scratch)
        self._lock = threading.Lock()

    def add(
        self, samples: Ints, alignments: Alignments, molecules: Molecules, layout: SiteIndex
    ) -> None:
        """Count a batch, whose fragments come from `samples`."""
        keys = np.zeros((len(samples), self.patterns.key_words), np.uint64)
        with self._lock:
            found = count_molecules(samples, alignments, molecules, layout, self.counts, keys)
            self.patterns.add(keys[:found])

    def add_pooled(self, source: int, samples: Ints) -> None:
        """Count how a batch of a pool was split."""
        with self._lock:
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
