"""Takes one batch from reads, or from another tool's alignments, to a tally."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bisulfy.align.aligner import align
from bisulfy.align.identity import filter_by_identity
from bisulfy.align.realign import realign
from bisulfy.align.seeds import SeedIndex
from bisulfy.calling.tally import Tally
from bisulfy.core.arrays import Ints
from bisulfy.core.batches import Alignments, Fate, Reads
from bisulfy.core.errors import OptionError
from bisulfy.core.samples import Run
from bisulfy.formats.bam.writer import Rows
from bisulfy.molecules.rows import Molecules, build_molecules
from bisulfy.options.call import CallOptions
from bisulfy.prepare.demultiplex import Demultiplexer
from bisulfy.targets.panel import Panel, Targets
from bisulfy.targets.sites import SiteIndex


@dataclass(frozen=True)
class Batch:
    """The `number`-th batch of a source, which starts at its `first`-th fragment."""

    source: int
    number: int
    first: int
    content: Reads | Alignments
    # Alignments that we made ourselves have been through realignment and the identity filter.
    ours: bool = False


class Caller:
    """All that stays the same through a run. Threads share it, and a cluster gets copies.

    A run is `targeted` unless it is a survey of a whole genome, which lists only the CpGs
    that were read, and no patterns.
    """

    def __init__(self, run: Run, targets: Targets, options: CallOptions, targeted: bool) -> None:
        self.run, self.targets, self.options, self.targeted = run, targets, options, targeted
        self.layout = SiteIndex.of(Panel.of(targets), targets, patterns=targeted)
        self.is_spike_in = _find_spike_in(targets, options.conversion_control)
        self._index: SeedIndex | None = None
        names = [sample.name for sample in run.samples]
        self._splitters = {
            members: Demultiplexer(members, options.barcode_errors, names)
            for members in dict.fromkeys(source.members for source in run.sources if source.pooled)
        }

    def new_tally(self, scratch: Path) -> Tally:
        return Tally(self.run, self.layout, scratch)

    def seed_index(self) -> SeedIndex:
        """Give the index, built on first use: aligned input and a cluster's client do without."""
        if self._index is None:
            self._index = SeedIndex.of(self.layout.panel, self.targets)
        return self._index

    def call(self, batch: Batch, tally: Tally) -> Rows | None:
        """Add a batch to the tally. Give its used molecules if a BAM is wanted."""
        content, samples, numbers = self._split(batch, tally)
        alignments = self._align(content, batch.ours)
        molecules = build_molecules(alignments, self.layout, self.options)
        tally.add(samples, alignments, molecules, self.layout)
        if not self.options.bam:
            return None
        return _used_rows(molecules, alignments, self.layout, samples, batch.first + numbers)

    def _split(self, batch: Batch, tally: Tally) -> tuple[Reads | Alignments, Ints, Ints]:
        """Give the fragments that have a sample, their samples, and their numbers in the batch."""
        source, content = self.run.sources[batch.source], batch.content
        if source.pooled and isinstance(content, Reads):
            reads, samples = self._splitters[source.members].split(content)
            tally.add_pooled(batch.source, samples)
            numbers = np.flatnonzero(samples >= 0)
            return _select(reads, numbers), samples[numbers].astype(np.int64), numbers
        numbers = np.arange(len(content.starts) // content.mates)
        return content, np.full(len(numbers), source.members[0].sample), numbers

    def _align(self, content: Reads | Alignments, ours: bool) -> Alignments:
        panel, min_identity = self.layout.panel, self.options.min_identity
        if isinstance(content, Reads):
            return align(content, self.seed_index(), min_identity)
        return content if ours else filter_by_identity(realign(content, panel), panel, min_identity)


def _find_spike_in(targets: Targets, name: str | None) -> list[bool]:
    found = [name in (a.name, targets.loci[a.locus].contig) for a in targets.amplicons]
    if name is not None and not any(found):
        raise OptionError(f"--conversion-control {name!r} names no sequence or amplicon")
    return found


def _select(reads: Reads, fragments: Ints) -> Reads:
    starts, ends = (
        a.reshape(-1, reads.mates)[fragments].ravel() for a in (reads.starts, reads.ends)
    )
    return reads._replace(starts=starts, ends=ends)


def _used_rows(
    molecules: Molecules, alignments: Alignments, layout: SiteIndex, samples: Ints, numbers: Ints
) -> Rows:
    used = molecules.records["fate"] == Fate.USED
    lengths, loci = np.diff(molecules.offsets), alignments.loci[used]
    columns = np.repeat(used, lengths)
    # Where read 1 did not align, it would have run the other way from its mate.
    first_reads = np.arange(len(used))[used] * alignments.mates
    lacks_first = np.diff(alignments.first_block)[first_reads] == 0
    return Rows(
        bases=molecules.bases[columns],
        qualities=molecules.qualities[columns],
        offsets=np.concatenate([[0], np.cumsum(lengths[used])]),
        loci=loci,
        starts=molecules.records["start"][used] - layout.panel.starts[loci],
        strands=alignments.strands[used],
        reverse=alignments.reverse[first_reads + lacks_first] ^ lacks_first,
        samples=samples[used],
        numbers=numbers[used],
    )
