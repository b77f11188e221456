"""Streams the sources of a run, or a share of them, through the caller."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from bisulfy.calling.tally import Tally
from bisulfy.core.batches import Alignments, Reads
from bisulfy.core.threads import work_through
from bisulfy.formats.bam.writer import write_part
from bisulfy.formats.reads.batching import read_batches
from bisulfy.pipeline.stages import Batch, Caller


class Share(NamedTuple):
    """Every `parts`-th batch of a source, from the `part`-th."""

    source: int
    part: int = 0
    parts: int = 1


@dataclass(frozen=True)
class Job:
    """A run, ready to be counted here or on a cluster. `aligned` tells each source's kind."""

    caller: Caller
    reference: Path
    aligned: list[bool]
    scratch: Path

    def count(
        self, shares: Sequence[Share], threads: int, advance: Callable[[float], None]
    ) -> Tally:
        """Tally the shares. `advance` hears of progress, counted in sources."""
        if not all(self.aligned[share.source] for share in shares):
            # Built now, it is built once and not by each thread.
            self.caller.seed_index()
        tally = self.caller.new_tally(self.scratch)

        def work(batch: Batch) -> None:
            if rows := self.caller.call(batch, tally):
                part = self.scratch / f"bam-{batch.source:08}-{batch.number:012}.part"
                write_part(rows, self.caller.targets, part)

        with closing(self._batches(shares, advance)) as batches:
            work_through(batches, work, threads)
        return tally

    def bam_parts(self) -> list[Path]:
        """Give the pieces of BAM that counting left, in the order of the reads."""
        return sorted(self.scratch.glob("bam-*.part"))

    def _batches(
        self, shares: Sequence[Share], advance: Callable[[float], None]
    ) -> Generator[Batch, None, None]:
        for source, part, parts in shares:
            first = 0
            for number, (content, progress, ours) in enumerate(self._read(source)):
                if number % parts == part:
                    yield Batch(source, number, first, content, ours)
                first += len(content.starts) // content.mates
                advance(progress / parts)

    def _read(self, index: int) -> Iterator[tuple[Reads | Alignments, float, bool]]:
        source, options = self.caller.run.sources[index], self.caller.options
        if not self.aligned[index]:
            for reads, progress in read_batches(
                source.path, source.mate_path, options.batch_size, pooled=source.pooled
            ):
                yield reads, progress, False
            return

        from bisulfy.align.foreign import is_ours, read_alignments

        ours = is_ours(source.path)
        with TemporaryDirectory(dir=self.scratch) as scratch:
            for alignments, progress in read_alignments(
                source.path,
                self.caller.targets,
                reference=self.reference,
                min_mapq=options.min_mapq,
                batch_size=options.batch_size,
                scratch=Path(scratch),
            ):
                yield alignments, progress, ours
