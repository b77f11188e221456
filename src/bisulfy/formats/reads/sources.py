"""Opens a source of reads, whatever its format."""

import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from dnaio import SequenceRecord

from bisulfy.core.errors import InputError
from bisulfy.formats.bam import hts
from bisulfy.formats.reads.clones import find_clones
from bisulfy.formats.reads.fasta import read_bare, read_fasta
from bisulfy.formats.reads.fastq import read_fastq
from bisulfy.formats.reads.kinds import HTS_KINDS, Kind, detect_kind
from bisulfy.formats.reads.mates import fragment_name
from bisulfy.formats.reads.traces import read_ab1, read_sff
from bisulfy.formats.reads.unaligned import holds_alignments, read_unaligned
from bisulfy.formats.text import open_binary, open_text, share_read


class ReadsSource:
    """A file or folder of reads. While they are being read, `share_read()` tells how far."""

    def __init__(self, path: Path, pooled: bool = False) -> None:
        self.path, self._pooled = path, pooled
        self.kind = None if path.is_dir() else detect_kind(path)
        self.share_read: Callable[[], float] = lambda: 0.0

    def records(self) -> Generator[SequenceRecord, None, None]:
        path = self.path
        binary_readers: dict[Kind, Callable[[BinaryIO, Path], Iterator[SequenceRecord]]] = {
            Kind.FASTQ: read_fastq,
            Kind.SFF: partial(read_sff, pooled=self._pooled),
            Kind.AB1: read_ab1,
        }
        text_readers = {Kind.FASTA: read_fasta, Kind.BARE: read_bare}
        if self.kind in binary_readers:
            with open_binary(path) as stream:
                self.share_read = lambda: share_read(stream)
                yield from binary_readers[self.kind](stream, path)
        elif self.kind in text_readers:
            with open_text(path) as text:
                self.share_read = lambda: share_read(text)
                yield from text_readers[self.kind](text, path)
        elif self.kind in HTS_KINDS:
            with hts.open_hts(path) as file:
                self.share_read = lambda: hts.share_read(file)
                yield from read_unaligned(hts.records_of(file, path), path)
        elif self.kind is Kind.ZIP:
            yield from _read_zip(path)
        elif path.is_dir():
            yield from _read_clones(path, path)
        else:
            problem = "does not hold reads; give FASTQ, FASTA, SFF, AB1, BAM, CRAM or headed SAM"
            raise InputError(path, problem)
        self.share_read = lambda: 1.0


def first_name(path: Path) -> str | None:
    """Give the name of a source's first read, without its comment and its number in the pair."""
    with closing(ReadsSource(path).records()) as records:
        return next(map(fragment_name, records), None)


def is_aligned(path: Path) -> bool:
    """Tell whether a source holds alignments rather than raw reads."""
    return ReadsSource(path).kind in HTS_KINDS and holds_alignments(path)


def _read_clones(folder: Path, source: Path) -> Iterator[SequenceRecord]:
    for path in find_clones(folder, source):
        with closing(ReadsSource(path).records()) as records:
            reads = list(islice(records, 2))
        if len(reads) > 1:
            problem = "has several reads, but a folder is one sample with a file for each clone"
            raise InputError(path, f"{problem}; give such files by name")
        yield from reads


def _read_zip(path: Path) -> Iterator[SequenceRecord]:
    with TemporaryDirectory() as folder:
        try:
            with zipfile.ZipFile(path) as archive:
                archive.extractall(folder)
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
            problem = "is cut short, damaged or locked; unpack it and give the folder"
            raise InputError(path, problem) from error
        try:
            yield from _read_clones(Path(folder), path)
        except InputError as error:
            place = "" if error.path == path else Path(error.path).name
            raise InputError(path, error.problem, place) from error
