"""Counts of everything that the result tables need. Tallies add up, in any order."""

import threading
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from bisulfy.align.barcodes import AMBIGUOUS_BARCODE, NO_BARCODE
from bisulfy.arrays import Bytes, Ints, Records, records
from bisulfy.batches import PHRED_OFFSET, Alignments, Fate
from bisulfy.calling.amplicons import NO_AMPLICON
from bisulfy.calling.layout import Layout
from bisulfy.calling.molecules import Molecules, letters_of
from bisulfy.calling.patterns import (
    METHYLATED,
    NOT_READ,
    UNMETHYLATED,
    PatternCounter,
    set_state,
)
from bisulfy.dna import DELETED, A, N, T
from bisulfy.jit import kernel, step
from bisulfy.samples import Run

MAX_CYCLE = 1_000
_CLEAR_QUALITY = PHRED_OFFSET + 20


class Counts(NamedTuple):
    """Arrays whose first axis is the sample, except that of `pools`, which is the source.

    `sites` is by CpG and strand. Of the reads that are `clear` there, some show a substitution
    that `destroyed` the CpG, and some of those a `transition`, which the other strand cannot see.
    In `amplicons`, the control cytosines are from before the conversion filter, or `used_`.
    """

    fates: Records
    sites: Records
    amplicons: Records
    cycles: Records
    pools: Records

    @classmethod
    def zeros(cls, run: Run, layout: Layout) -> Self:
        samples, calls = len(run.samples), "methylated unmethylated"
        return cls(
            np.zeros((samples, len(Fate)), np.int64),
            records(
                (samples, len(layout.sites), 2), f"{calls} clear destroyed transition", np.uint32
            ),
            records(
                (samples, len(layout.amplicons)),
                f"top bottom {calls} dropped dropped_methylated dropped_unmethylated "
                "controls unconverted used_controls used_unconverted gpcs gpcs_kept",
            ),
            records((samples, 2, MAX_CYCLE), calls),
            records(len(run.sources), "assigned no_barcode ambiguous_barcode"),
        )

    def flat(self) -> list[Ints]:
        """View each array as plain numbers."""
        fates, *others = self
        return [fates.reshape(-1), *(a.reshape(-1).view(a.dtype[0]) for a in others)]


class PackedTally(NamedTuple):
    """A tally without its zeros, to be sent between machines."""

    places: list[Ints]
    values: list[Ints]
    patterns: PatternCounter


class Tally:
    """The counts of a run. Threads may add to one tally at once."""

    def __init__(self, run: Run, layout: Layout, scratch: Path) -> None:
        self.counts = Counts.zeros(run, layout)
        self.patterns = PatternCounter.of(layout, scratch)
        self._lock = threading.Lock()

    def add(
        self, samples: Ints, alignments: Alignments, molecules: Molecules, layout: Layout
    ) -> None:
        """Count a batch, whose fragments come from `samples`."""
        keys = np.zeros((len(samples), self.patterns.key_words), np.uint64)
        with self._lock:
            found = _count(samples, alignments, molecules, layout, self.counts, keys)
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


@kernel
def _count(
    samples: Ints,
    alignments: Alignments,
    molecules: Molecules,
    layout: Layout,
    counts: Counts,
    keys: Records,
) -> int:
    """Add a batch to the counts, and write the key of each pattern. Give the number of keys."""
    found = 0
    for fragment, molecule in enumerate(molecules.records):
        sample, fate, index = samples[fragment], molecule["fate"], molecule["amplicon"]
        counts.fates[sample, fate] += 1
        if index == NO_AMPLICON:
            continue
        amplicon, totals = layout.amplicons[index], counts.amplicons[sample, index]
        used, strand = fate == Fate.USED, molecule["strand"]
        left, right = molecules.offsets[fragment], molecules.offsets[fragment + 1]
        row, qualities = molecules.bases[left:right], molecules.qualities[left:right]
        methylated = unmethylated = in_pattern = 0
        site = molecule["first_site"]
        while site < len(layout.sites) and layout.sites[site] + 1 < molecule["end"]:
            column = layout.sites[site] - molecule["start"]
            state = _state(row, column, strand)
            methylated += state == METHYLATED
            unmethylated += state == UNMETHYLATED
            if used:
                _count_site(row, qualities, column, strand, state, counts.sites[sample, site])
            if used and 0 <= site - amplicon["first_site"] < amplicon["pattern_cpgs"]:
                set_state(keys[found], site - amplicon["first_site"], state)
                in_pattern |= state
            site += 1
        if in_pattern:
            keys[found, 0] = sample * len(layout.amplicons) + index
            found += 1

        if fate != Fate.LOW_IDENTITY:
            totals["controls"] += molecule["controls"]
            totals["unconverted"] += molecule["unconverted"]
        if used:
            totals["top"] += 1 - strand
            totals["bottom"] += strand
            totals["methylated"] += methylated
            totals["unmethylated"] += unmethylated
            totals["used_controls"] += molecule["controls"]
            totals["used_unconverted"] += molecule["unconverted"]
            totals["gpcs"] += molecule["gpcs"]
            totals["gpcs_kept"] += molecule["gpcs_kept"]
            sites = layout.sites[molecule["first_site"] : site]
            origin = layout.panel.starts[alignments.loci[fragment]]
            _count_cycles(alignments, fragment, sites, origin, counts.cycles[sample])
        else:
            totals["dropped"] += 1
            totals["dropped_methylated"] += methylated
            totals["dropped_unmethylated"] += unmethylated
    return found


@step
def _state(bases: Bytes, column: int, strand: int) -> int:
    """Call the CpG at `column` only if its converted strand reads CG or TG, or ends at the C."""
    kept, converted, guanine = letters_of(strand)
    shown, partner, onward = bases[column + strand], column + 1 - strand, 1 - 2 * strand
    # A G lost from CGG leaves the CpG whole, though the gap is put in its column.
    while bases[partner] == DELETED and 0 <= partner + onward < len(bases):
        partner += onward
    state = METHYLATED * (shown == kept) + UNMETHYLATED * (shown == converted)
    return int(state if bases[partner] in (guanine, N) else NOT_READ)


@step
def _count_site(
    row: Bytes, qualities: Bytes, column: int, strand: int, state: int, strands: Records
) -> None:
    site = strands[strand]
    site["methylated"] += state == METHYLATED
    site["unmethylated"] += state == UNMETHYLATED
    clear = min(qualities[column], qualities[column + 1]) >= _CLEAR_QUALITY
    if state != NOT_READ:
        site["clear"] += clear
    elif clear:
        shown, partner = row[column + strand], row[column + 1 - strand]
        if shown not in (N, DELETED) and partner not in (N, DELETED):
            site["clear"] += 1
            site["destroyed"] += 1
            site["transition"] += partner == (T if strand else A)


@step
def _count_cycles(
    alignments: Alignments, fragment: int, sites: Ints, origin: int, cycles: Records
) -> None:
    """Count each mate's own calls by their place in the read, the ignored ends included."""
    strand = alignments.strands[fragment]
    for mate in range(alignments.mates):
        read = fragment * alignments.mates + mate
        bases = alignments.bases[alignments.starts[read] : alignments.ends[read]]
        i = 0
        for b in range(alignments.first_block[read], alignments.first_block[read + 1]):
            start, left = alignments.blocks[b, 0], alignments.blocks[b, 1] + origin
            while i < len(sites) and sites[i] + 1 < left + alignments.blocks[b, 2]:
                if sites[i] >= left:
                    place = start + sites[i] - left
                    state = _state(bases, place, strand)
                    place += strand
                    cycle = len(bases) - 1 - place if alignments.reverse[read] else place
                    if cycle < MAX_CYCLE:
                        cycles[mate, cycle]["methylated"] += state == METHYLATED
                        cycles[mate, cycle]["unmethylated"] += state == UNMETHYLATED
                i += 1
