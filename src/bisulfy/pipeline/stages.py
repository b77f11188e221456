"""The stages that take a run's batches from their files to a tally."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from bisulfy.align.adapters import without_read_through
from bisulfy.align.aligner import AlignmentIndex, align, build_index
from bisulfy.align.realign import realign
from bisulfy.align.taps import onto_own_strand, read_signs, realign_taps
from bisulfy.calling.alleles.haplotypes import Differences, Haplotypes, find_differences
from bisulfy.calling.bam_rows import bam_rows, complete_pairs
from bisulfy.calling.calls import call_cycles, call_molecules
from bisulfy.calling.cytosine_calls import CytosineCalls, call_cytosines
from bisulfy.calling.tally import PackedTally, Tally
from bisulfy.core.arrays import Ints, Records, records
from bisulfy.core.batches import NO_STRINGS, Alignments, Fate, Reads, Strings
from bisulfy.core.chemistry import CHEMISTRIES, TAPS
from bisulfy.core.profile import LibraryKind, Profile
from bisulfy.core.samples import Run
from bisulfy.formats.bam.writer import BamWriter
from bisulfy.formats.keys import Vocabulary
from bisulfy.libraries.bins import Bins, CalledMolecules, Spilled
from bisulfy.libraries.copies import collapse_copies, seeks_copies
from bisulfy.libraries.profiling import Glimpse, Profiler, under_options
from bisulfy.molecules.rows import build_molecules
from bisulfy.options.call import CallOptions
from bisulfy.prepare.pools import pool_splitters
from bisulfy.prepare.umis import NO_UMI, Umis, find_umis
from bisulfy.targets.contexts import IN_GCH, context_bits
from bisulfy.targets.panel import Targets
from bisulfy.targets.sites import SiteIndex

# A fragment's number in the run is its source's above these bits, and its own in the source.
_NUMBER_BITS = 40

PackedTotals: TypeAlias = tuple[PackedTally, list[Spilled]]


@dataclass(frozen=True)
class Batch:
    """Fragments `first:end` of a source. The thread that takes them will `load` them."""

    source: int
    first: int
    end: int
    load: Callable[[], Reads | Alignments]
    last: bool


class AlignedBatch(NamedTuple):
    """The fragments of a batch that have a sample: their sample and number, and what they held."""

    batch: Batch
    alignments: Alignments
    origins: Records
    umis: Umis
    lengths: Ints
    read_groups: Strings

    def select(self, chosen: Ints) -> Self:
        return self._replace(
            alignments=self.alignments.select(chosen),
            origins=self.origins[chosen],
            umis=Umis._make(column[chosen] for column in self.umis),
            lengths=self.lengths[chosen],
            read_groups=self.read_groups.select(chosen),
        )


class Totals:
    """All that a run has gathered so far: counts, and molecules that wait for their copies."""

    def __init__(self, tally: Tally, bins: Bins) -> None:
        self.tally, self.bins = tally, bins

    def pack(self) -> PackedTotals:
        return self.tally.pack(), self.bins.pack()

    def absorb(self, packed: PackedTotals) -> None:
        self.tally.absorb(packed[0])
        self.bins.absorb(packed[1])


class Stages:
    """All that stays the same through a run. Threads share it, and a cluster gets copies."""

    def __init__(self, run: Run, targets: Targets, options: CallOptions, scratch: Path) -> None:
        self.run, self.targets, self.options, self.scratch = run, targets, options, scratch
        self.chemistry, self.index = CHEMISTRIES[options.chemistry], SiteIndex.of(targets)
        self.contexts = context_bits(options.contexts)
        self.bams = BamWriter(run, targets.contig_lengths, scratch) if options.bam else None
        self._seeds: AlignmentIndex | None = None
        self._splitters = pool_splitters(run, options.barcode_errors)

    def process(self, batch: Batch, profiler: "Profiler[AlignedBatch]", totals: Totals) -> None:
        """Take a batch through every stage. Until its library's profile is known, it is held."""
        totals.tally.rows.expect(batch.first, batch.end, batch.last)
        if recorded := profiler.provenance.profiles:
            self._process_again(batch, recorded, totals)
            return
        aligned = self._align(batch, profiler.provenance.is_ours, totals.tally)
        glimpse = None if profiler.profile else self._glimpse(aligned)
        for ready, profile in profiler.release(
            aligned, glimpse, batch.first, batch.end, batch.last
        ):
            totals.tally.profiles[batch.source] = profile
            self._call(ready, profile, totals)

    def finish_bins(self, parts: Iterator[CalledMolecules], tally: Tally) -> None:
        """Count the molecules that have waited for their copies."""
        for called in parts:
            # An allele goes with the calls of the very read that shows it, not with its family's.
            haplotypes = _haplotypes(called)
            collapse_copies(called, self.index.panel)
            molecules = called.molecules.records
            tally.add(molecules, called.calls, called.carried(CytosineCalls))
            if haplotypes:
                used = np.flatnonzero(molecules["fate"] == Fate.USED)
                tally.haplotypes.add(haplotypes.take(used))
            if self.bams:
                self.bams.flag_copies(molecules["number"][molecules["fate"] == Fate.DUPLICATE])

    def new_totals(self) -> Totals:
        return Totals(
            Tally(self.run, self.index, self.scratch, self.targets.survey, self.options),
            Bins(self.index.panel, self.scratch),
        )

    def seed_index(self, threads: int = 1) -> AlignmentIndex:
        """Give the index, built on first use: aligned input and a cluster's client do without."""
        if self._seeds is None:
            self._seeds = build_index(self.index.panel, self.targets, threads, self.chemistry)
        return self._seeds

    def _process_again(self, batch: Batch, recorded: Mapping[str, Profile], totals: Totals) -> None:
        """Count a batch of our own BAM under the profiles that its read groups had."""
        profiles = [under_options(profile, self.options) for profile in recorded.values()]
        distinct = list(dict.fromkeys(profiles))
        totals.tally.profiles[batch.source] = distinct[0]
        aligned = self._align(batch, True, totals.tally)
        ranks = dict(zip(recorded, map(distinct.index, profiles), strict=True))
        own = Vocabulary(ranks, 0).look_up(aligned.read_groups)
        for rank in np.unique(own):
            self._call(aligned.select(np.flatnonzero(own == rank)), distinct[rank], totals)

    def _align(self, batch: Batch, is_ours: bool, tally: Tally) -> AlignedBatch:
        given, groups = batch.load(), NO_STRINGS
        content, samples, chosen = self._demultiplex(given, batch, tally)
        content, umis = find_umis(content, self.options)
        if isinstance(content, Reads):
            first, second = map(len, self.options.umi_layouts or ("", ""))
            reads = without_read_through(content, (second, first))
            content = align(reads, self.seed_index())
            if self.bams:
                complete_pairs(reads, content)
        elif isinstance(given, Alignments) and is_ours:
            content, groups = content._replace(read_groups=None), given.read_groups or groups
        else:
            mend = realign_taps if self.chemistry == TAPS else realign
            content = mend(content, self.index.panel)
        origins = records(len(chosen), "sample number umi")
        origins["sample"] = samples
        origins["number"] = batch.source << _NUMBER_BITS | batch.first + chosen
        lengths = np.zeros((len(chosen), 2), np.int64)
        lengths[:, : given.mates] = (given.ends - given.starts).reshape(-1, given.mates)[chosen]
        return AlignedBatch(batch, content, origins, umis, lengths, groups.select(chosen))

    def _demultiplex(
        self, content: Reads | Alignments, batch: Batch, tally: Tally
    ) -> tuple[Reads | Alignments, Ints, Ints]:
        """Give the fragments that have a sample, their samples, and their numbers in the batch."""
        source = self.run.sources[batch.source]
        if source.pooled:
            content, samples = self._splitters[source.members](content)
            tally.add_pooled(batch.source, samples)
            assigned = np.flatnonzero(samples >= 0)
            return content.select(assigned), samples[assigned], assigned
        numbers = np.arange(batch.end - batch.first)
        return content, np.full(len(numbers), source.members[0].sample), numbers

    def _glimpse(self, aligned: AlignedBatch) -> Glimpse:
        # Taken for sheared DNA, molecules keep the ends that tell what they are.
        profile = Profile(LibraryKind.SHOTGUN, either_strand=self.chemistry == TAPS)
        called = self._molecules(self._on_own_strands(aligned, profile), profile)
        signs = read_signs(aligned.alignments, self.index.panel) if profile.either_strand else None
        return Glimpse(called, aligned.lengths, aligned.umis, signs)

    def _on_own_strands(self, aligned: AlignedBatch, profile: Profile) -> AlignedBatch:
        if not profile.either_strand:
            return aligned
        return aligned._replace(alignments=onto_own_strand(aligned.alignments, self.index.panel))

    def _molecules(self, aligned: AlignedBatch, profile: Profile) -> CalledMolecules:
        molecules = build_molecules(
            aligned.alignments, aligned.origins, self.index, profile, self.options
        )
        return CalledMolecules(molecules, call_molecules(molecules, self.index, self.chemistry))

    def _call(self, aligned: AlignedBatch, profile: Profile, totals: Totals) -> None:
        aligned.origins["umi"] = aligned.umis.codes if profile.umis else NO_UMI
        as_sequenced, aligned = aligned.alignments, self._on_own_strands(aligned, profile)
        called = self._molecules(aligned, profile)
        called = self._with_cytosines(aligned.alignments, called, profile, totals.tally)
        cycles = call_cycles(aligned.alignments, called.molecules, self.index, self.chemistry)
        totals.tally.add_reads(aligned.alignments, *called, cycles)
        if self.bams:
            groups = self.bams.read_groups(aligned.batch.source)
            self.bams.add(bam_rows(as_sequenced, *called, self.index, self.chemistry, groups))
        if totals.tally.haplotypes.wanted:
            found = find_differences(aligned.alignments, called.molecules, self.index.panel)
            called = called.carrying(found)
        if profile.seeks_copies:
            waiting = seeks_copies(called.molecules.records)
            totals.bins.add(called.take(np.flatnonzero(waiting), rows=False))
            called = called.take(np.flatnonzero(~waiting))
        totals.tally.add(called.molecules.records, called.calls, called.carried(CytosineCalls))
        if haplotypes := _haplotypes(called):
            totals.tally.haplotypes.add(haplotypes)

    def _with_cytosines(
        self, alignments: Alignments, called: CalledMolecules, profile: Profile, tally: Tally
    ) -> CalledMolecules:
        contexts = self.contexts | IN_GCH * profile.footprinted
        if contexts & IN_GCH:
            tally.rows.spells_gpcs = True
        else:
            tally.counts.lacking_gpcs[called.molecules.records["sample"]] = 1
        if not contexts:
            return called
        return called.carrying(
            call_cytosines(alignments, called.molecules, self.index.panel, self.chemistry, contexts)
        )


def _haplotypes(called: CalledMolecules) -> Haplotypes | None:
    found = called.carried(Differences)
    return Haplotypes.of(called.molecules.records, called.calls, found) if found else None
