"""Calls each molecule's CpGs, and adds a batch of molecules to the counts."""

from typing import NamedTuple, Self

import numpy as np

from bisulfy.calling.patterns import METHYLATED, NOT_READ, UNMETHYLATED, Keys, set_state
from bisulfy.core.arrays import Bytes, Ints, Records, records
from bisulfy.core.batches import PHRED_OFFSET, Alignments, Fate
from bisulfy.core.dna import DELETED, A, N, T
from bisulfy.core.jit import kernel, step
from bisulfy.core.samples import Run
from bisulfy.molecules.amplicons import NO_AMPLICON
from bisulfy.molecules.rows import Molecules, letters_of
from bisulfy.targets.sites import SiteIndex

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
    def zeros(cls, run: Run, layout: SiteIndex) -> Self:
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


@kernel
def count_molecules(
    samples: Ints,
    alignments: Alignments,
    molecules: Molecules,
    layout: SiteIndex,
    counts: Counts,
    keys: Keys,
) -> int:
    """Add a batch to the counts, and write the key of each pattern. Give the number of keys."""
    found = 0
    for fragment, molecule in enumerate(molecules.records):
        sample, amplicon = samples[fragment], molecule["amplicon"]
        counts.fates[sample, molecule["fate"]] += 1
        if amplicon == NO_AMPLICON:
            continue
        calls, patterned = _call_sites(
            molecules, fragment, layout, counts.sites[sample], keys[found]
        )
        _count_amplicon(molecules.records, fragment, calls, counts.amplicons[sample])
        if patterned:
            keys[found, 0] = sample * len(layout.amplicons) + amplicon
            found += 1
        if molecule["fate"] == Fate.USED:
            sites = layout.sites[molecule["first_site"] : molecule["end_site"]]
            origin = layout.panel.starts[alignments.loci[fragment]]
            _count_cycles(alignments, fragment, sites, origin, counts.cycles[sample])
    return found


@step
def _call_sites(
    molecules: Molecules, fragment: int, layout: SiteIndex, sites: Records, key: Keys
) -> tuple[tuple[int, int], bool]:
    """Give a molecule's methylated and unmethylated calls, and whether `key` now has a pattern.

    Only a molecule that is used adds to `sites`.
    """
    molecule = molecules.records[fragment]
    amplicon, strand = layout.amplicons[molecule["amplicon"]], molecule["strand"]
    left, right = molecules.offsets[fragment], molecules.offsets[fragment + 1]
    row, qualities = molecules.bases[left:right], molecules.qualities[left:right]
    methylated = unmethylated = states = 0
    for site in range(molecule["first_site"], molecule["end_site"]):
        column = layout.sites[site] - molecule["start"]
        state = _state(row, column, strand)
        methylated += state == METHYLATED
        unmethylated += state == UNMETHYLATED
        if molecule["fate"] == Fate.USED:
            _count_site(row, qualities, column, strand, state, sites[site])
            if 0 <= site - amplicon["first_site"] < amplicon["pattern_cpgs"]:
                set_state(key, site - amplicon["first_site"], state)
                states |= state
    return (methylated, unmethylated), states != NOT_READ


@step
def _count_amplicon(
    molecules: Records, fragment: int, calls: tuple[int, int], amplicons: Records
) -> None:
    molecule = molecules[fragment]
    totals = amplicons[molecule["amplicon"]]
    if molecule["fate"] != Fate.LOW_IDENTITY:
        totals["controls"] += molecule["controls"]
        totals["unconverted"] += molecule["unconverted"]
    if molecule["fate"] == Fate.USED:
        totals["top"] += 1 - molecule["strand"]
        totals["bottom"] += molecule["strand"]
        totals["methylated"] += calls[0]
        totals["unmethylated"] += calls[1]
        totals["used_controls"] += molecule["controls"]
        totals["used_unconverted"] += molecule["unconverted"]
        totals["gpcs"] += molecule["gpcs"]
        totals["gpcs_kept"] += molecule["gpcs_kept"]
    else:
        totals["dropped"] += 1
        totals["dropped_methylated"] += calls[0]
        totals["dropped_unmethylated"] += calls[1]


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
