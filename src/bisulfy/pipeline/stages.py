"""The stages that take one batch from a file to a tally."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bisulfy.align.aligner import align
from bisulfy.align.realign import realign
from bisulfy.align.seeds import SeedIndex
from bisulfy.calling.bam_rows import bam_rows
from bisulfy.calling.calls import call_cycles, call_molecules
from bisulfy.calling.tally import Tally
from bisulfy.core.arrays import Ints
from bisulfy.core.batches import Alignments, Reads
from bisulfy.core.chemistry import BISULFITE
from bisulfy.core.samples import Run
from bisulfy.formats.bam.writer import write_part
from bisulfy.molecules.rows import build_molecules
from bisulfy.options.call import CallOptions
from bisulfy.prepare.pools import pool_splitters
from bisulfy.targets.panel import Targets
from bisulfy.targets.sites import SiteIndex


@dataclass(frozen=True)
class Batch:
    """A batch of a source, from its `first`-th fragment. The thread that takes it will `load` it.

    `final` marks alignments that we wrote ourselves, and that need no second look.
    """

    source: int
    first: int
    load: Callable[[], Reads | Alignments]
    final: bool = False


class Stages:
    """All that stays the same through a run. Threads share it, and a cluster gets copies."""

    def __init__(self, run: Run, targets: Targets, options: CallOptions, scratch: Path) -> None:
        self.run, self.targets, self.options, self.scratch = run, targets, options, scratch
        self.index = SiteIndex.of(targets)
        self._seeds: SeedIndex | None = None
        self._splitters = pool_splitters(run, options.barcode_errors)

    def process(self, batch: Batch, tally: Tally) -> None:
        """Take a batch through every stage."""
        content, samples, numbers = self._demultiplex(batch, tally)
        alignments = self._align(content, batch.final)
        molecules = build_molecules(alignments, samples, numbers, self.index, self.options)
        calls = call_molecules(molecules, self.index, BISULFITE)

        tally.add(molecules.records, calls)
        tally.add_cycles(call_cycles(alignments, molecules, self.index, BISULFITE))
        if self.options.bam:
            part = self.scratch / f"bam-{batch.source:08}-{batch.first:015}.part"
            write_part(bam_rows(molecules, calls, self.index, BISULFITE), part)

    def seed_index(self) -> SeedIndex:
        """Give the index, built on first use: aligned input and a cluster's client do without."""
        if self._seeds is None:
            self._seeds = SeedIndex.of(self.index.panel, self.targets)
        return self._seeds

    def bam_parts(self) -> list[Path]:
        """Give the pieces of BAM that the batches left, in the order of the reads."""
        return sorted(self.scratch.glob("bam-*.part"))

    def _demultiplex(self, batch: Batch, tally: Tally) -> tuple[Reads | Alignments, Ints, Ints]:
        """Give the fragments that have a sample, their samples, and their numbers in the source."""
        source, content = self.run.sources[batch.source], batch.load()
        if source.pooled:
            content, samples = self._splitters[source.members](content)
            tally.add_pooled(batch.source, samples)
            assigned = np.flatnonzero(samples >= 0)
            return content.select(assigned), samples[assigned], batch.first + assigned
        numbers = batch.first + np.arange(len(content.starts) // content.mates)
        return content, np.full(len(numbers), source.members[0].sample), numbers

    def _align(self, content: Reads | Alignments, final: bool) -> Alignments:
        if isinstance(content, Reads):
            return align(content, self.seed_index())
        return content if final else realign(content, self.index.panel)
