"""Streams the sources of a run, or a share of them, through the stages."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from bisulfy.align.foreign import is_ours, read_alignments
from bisulfy.calling.tally import Tally
from bisulfy.core.batches import Alignments, Chunk, Reads
from bisulfy.core.threads import work_through
from bisulfy.formats.reads.batching import read_chunks
from bisulfy.pipeline.stages import Batch, Stages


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

    def new_tally(self) -> Tally:
        return Tally(self.stages.run, self.stages.index, self.stages.scratch)

    def count(
        self, shares: Sequence[Share], threads: int, advance: Callable[[float], None]
    ) -> Tally:
        """Tally the shares. `advance` hears of progress, counted in sources."""
        if not all(self.aligned[share.source] for share in shares):
            # Built now, it is built once and not by each thread.
            self.stages.seed_index()
        tally = self.new_tally()
        with closing(self._batches(shares, advance)) as batches:
            work_through(batches, lambda batch: self.stages.process(batch, tally), threads)
        return tally

    def _batches(
        self, shares: Sequence[Share], advance: Callable[[float], None]
    ) -> Generator[Batch, None, None]:
        for source, part, parts in shares:
            path, first = self.stages.run.sources[source].path, 0
            final = self.aligned[source] and is_ours(path)
            for number, chunk in enumerate(self._read(source)):
                if number % parts == part:
                    yield Batch(source, first, chunk.parse, final)
                first += chunk.fragments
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
