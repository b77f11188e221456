"""The files of a simulated run: reference, targets, reads, sample sheet and known answer."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.resources import files
from itertools import count, islice
from pathlib import Path

import polars as pl
from xopen import xopen

from bisulfy.core.batches import Reads
from bisulfy.targets.panel import Locus, Targets

REFERENCE_NAME = "reference.fa"
TARGETS_NAME = "targets.bed"
_LINE_WIDTH = 70


def read_demo_table(name: str) -> pl.DataFrame:
    """Read one of the tables that lay out the demo."""
    return pl.read_csv((files("bisulfy") / "data" / "demo" / name).read_bytes(), separator="\t")


def write_reference(contigs: Iterable[Locus], path: Path) -> None:
    """Write loci that are whole contigs as FASTA."""
    with path.open("wb") as file:
        for locus in contigs:
            file.write(f">{locus.contig} simulated\n".encode())
            for start in range(0, len(locus.bases), _LINE_WIDTH):
                file.write(bytes(locus.bases[start : start + _LINE_WIDTH]) + b"\n")


def write_targets(targets: Targets, path: Path) -> None:
    """Write the amplicons as BED."""
    with path.open("w", encoding="utf-8") as file:
        for amplicon in targets.amplicons:
            contig = targets.loci[amplicon.locus].contig
            print(contig, amplicon.start, amplicon.end, amplicon.name, sep="\t", file=file)


def fastq_names(stem: str, mates: int, gzip: bool) -> tuple[str, ...]:
    """Name the file of each mate."""
    suffix = ".fastq.gz" if gzip else ".fastq"
    return tuple(stem + mate + suffix for mate in (["_R1", "_R2"] if mates == 2 else [""]))


@contextmanager
def fastq_writer(paths: Sequence[Path], gzip: bool) -> Iterator[Callable[[Reads], None]]:
    """Give a function that adds a batch to the file of each mate. It numbers nameless reads."""
    numbers = count(1)
    with ExitStack() as stack:
        outputs = [
            stack.enter_context(
                xopen(path, "wb", format="gz", threads=0) if gzip else path.open("wb")
            )
            for path in paths
        ]

        def write(reads: Reads) -> None:
            bases, qualities = reads.bases.tobytes(), reads.qualities.tobytes()
            spans = list(map(slice, reads.starts.tolist(), reads.ends.tolist()))
            text, starts, ends = reads.names
            names = [text[span].tobytes() for span in map(slice, starts, ends)] or [
                b"simulated.%d" % number for number in islice(numbers, len(spans) // reads.mates)
            ]
            for mate, file in enumerate(outputs):
                records = [
                    b"@%b\n%b\n+\n%b\n" % (name, bases[span], qualities[span])
                    for name, span in zip(names, spans[mate :: reads.mates], strict=True)
                ]
                file.write(b"".join(records))

        yield write
