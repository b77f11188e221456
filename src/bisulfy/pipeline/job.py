"""Streams the sources of a run, or a share of them, through the stages."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple

from bisulfy.align.foreign import is_ours, read_alignments
from bisulfy.calling.tally import Tally
from bisulfy.core.batches import Alignments, Chunk, Reads
from bisulfy.core.threads import work_through
from bisulfy.formats.reads.batching import read_chunks
from bisulfy.libraries.profiling import Profiler
from bisulfy.pipeline.stages import AlignedBatch, Batch, Stages, Totals


class Share(NamedTuple):
    """Every `parts`-th batch of a source, from the `part`-th."""

    source: int
    part: int = 0
    parts: int = 1


@dataclass(frozen=True)
class Job:
    """A run, ready to be counted here or on a cluster. `aligned` tells each source's kind."""

    stages: Stages
    reference: Path
    aligned: list[bool]

    def gather(
        self, shares: Sequence[Share], threads: int, advance: Callable[[float], None]
    ) -> Totals:
        """Take the shares through the stages. `advance` hears of progress, counted in sources."""
        if not all(self.aligned[share.source] for share in shares):
            # Built now, it is built once and not by each thread.
            self.stages.seed_index()
        totals = self.stages.new_totals()
        with closing(self._batches(shares, advance)) as batches:
            work_through(batches, lambda work: self.stages.process(*work, totals), threads)
        return totals

    def finish(self, totals: Totals, threads: int) -> Tally:
        """Count what had to wait until all shares were gathered."""
        work_through(
            totals.bins.piles(), partial(self.stages.finish_bins, tally=totals.tally), threads
        )
        return totals.tally

    def _batches(
        self, shares: Sequence[Share], advance: Callable[[float], None]
    ) -> Generator[tuple[Batch, Profiler[AlignedBatch]], None, None]:
        for source, part, parts in shares:
            path, first = self.stages.run.sources[source].path, 0
            final = self.aligned[source] and is_ours(path)
            profiler = Profiler[AlignedBatch](path, self.stages.index, self.stages.options, final)
            chunks = pairwise(chain(self._read(source), [None]))
            for number, (chunk, following) in enumerate(chunks):
                assert chunk is not None
                end, counted = first + chunk.fragments, number % parts == part
                if counted or not profiler.profile:
                    yield (
                        Batch(source, first, end, chunk.parse, following is None, counted),
                        profiler,
                    )
                first = end
                advance(chunk.share / parts)

    def _read(self, number: int) -> Iterator[Chunk[Reads] | Chunk[Alignments]]:
        stages, source = self.stages, self.stages.run.sources[number]
        size = stages.options.batch_size
        if not self.aligned[number]:
            return read_chunks(source.path, source.mate_path, size, pooled=source.pooled)
        return read_alignments(
            source.path,
            stages.targets,
            stages.index.panel,
            reference=self.reference,
            min_mapq=stages.options.min_mapq,
            batch_size=size,
            scratch=stages.scratch,
            pooled=source.pooled,
        )
