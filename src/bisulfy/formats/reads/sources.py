"""Opens a source of reads: a file, whose first bytes tell its format, or a folder of clones."""

import logging
import re
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from enum import Enum
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from dnaio import SequenceRecord

from bisulfy.core.errors import InputError
from bisulfy.formats.bam import hts
from bisulfy.formats.names import sample_name
from bisulfy.formats.pipes import pipe_at
from bisulfy.formats.reads.records import (
    MixedTrace,
    holds_alignments,
    read_ab1,
    read_bare,
    read_fasta,
    read_fastq,
    read_sff,
    read_unaligned,
    renamed,
)
from bisulfy.formats.text import decode, open_binary, open_text, share_read

HEAD_BYTES = 4096

# What else a sequencing service, or a desktop, leaves in a folder of clones.
_JUNK = re.compile(r"\..*|~\$.*|.*~|__MACOSX|Thumbs\.db|desktop\.ini|.*\.qual(\.\w+)?", re.I)

_is_ahead = ContextVar("is_ahead", default=False)

log = logging.getLogger(__name__)
log.addFilter(lambda _: not _is_ahead.get())


@contextmanager
def reading_ahead() -> Iterator[None]:
    """Keep quiet about sources that are opened within, as they will be read again."""
    token = _is_ahead.set(True)
    try:
        yield
    finally:
        _is_ahead.reset(token)


class Kind(Enum):
    """A format, with the pattern that starts it once decompressed. The first to match holds."""

    SFF = r"\.sff\0"
    AB1 = r"ABIF"
    ZIP = r"PK\x03\x04|PK\x05\x06"
    BAM = r"BAM\x01"
    CRAM = r"CRAM[\x01-\x04]"
    SAM = r"@(HD|SQ|RG|PG)\t\w\w:|@CO\t|\s*[^\t\n@>]+\t\d+\t[^\t\n]+\t\d+\t\d+\t(\*|\d+[MIDNSHP=X])"
    FASTQ = r"\s*@"
    FASTA = r"\s*+([;#].*+\s*+)*+>"
    BARE = r"(?i)[\s\d]*+([ACGTUN][ACGTUNRYSWKMBDHV\s\d*-]*+)?\Z"


HTS_KINDS = (Kind.BAM, Kind.CRAM, Kind.SAM)
_NOT_PIPED = (Kind.SFF, Kind.AB1, Kind.ZIP, Kind.CRAM)
# Of one clone's files the earliest here is read, as a trace has the qualities.
_CLONE_KINDS = [Kind.AB1, Kind.FASTQ, Kind.FASTA, Kind.BARE]


def detect_kind(path: Path) -> Kind | None:
    """Give the format of a file, if it is one of ours."""
    with open_binary(path) as stream:
        head = stream.read(HEAD_BYTES)
    kind = _match(head.decode("latin-1"))
    with suppress(InputError):
        kind = kind or _match(decode(head, path))
    return kind


def _match(head: str) -> Kind | None:
    return next((kind for kind in Kind if re.match(kind.value, head)), None)


class ReadsSource:
    """A file or folder of reads. While they are being read, `share_read()` tells how far."""

    def __init__(self, path: Path, pooled: bool = False) -> None:
        self.path, self._pooled = path, pooled
        self.kind = None if path.is_dir() else detect_kind(path)
        if self.kind in _NOT_PIPED and pipe_at(path):
            raise InputError(path, f"is {self.kind.name}, which cannot be piped; give the file")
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
                yield from read_unaligned(hts.records_of(file, path), path, self._pooled)
        elif self.kind is Kind.ZIP:
            yield from _read_zip(path)
        elif path.is_dir():
            yield from _read_clones(path, path)
        else:
            problem = "does not hold reads; give FASTQ, FASTA, SFF, AB1, BAM, CRAM or SAM"
            raise InputError(path, problem)
        self.share_read = lambda: 1.0


def first_name(path: Path) -> str | None:
    """Give the name of a source's first read, without its comment and its number in the pair."""
    with closing(ReadsSource(path).records()) as records:
        return next((re.sub(r"[/.][12]$", "", record.id) for record in records), None)


def is_aligned(path: Path) -> bool:
    """Tell whether a source holds alignments rather than raw reads."""
    return ReadsSource(path).kind in HTS_KINDS and holds_alignments(path)


def count_mixed_traces(path: Path) -> int:
    """Count the Sanger traces of a source that give no bases, as their peaks are mixed."""
    source = ReadsSource(path)
    if source.kind not in (Kind.AB1, Kind.ZIP) and not path.is_dir():
        return 0
    with reading_ahead():
        return sum(isinstance(record, MixedTrace) for record in source.records())


def _read_clones(folder: Path, source: Path) -> Iterator[SequenceRecord]:
    for path in _find_clones(folder, source):
        with closing(ReadsSource(path).records()) as records:
            reads = list(islice(records, 2))
        if len(reads) > 1:
            problem = "has several reads, but a folder is one sample with a file for each clone"
            raise InputError(path, f"{problem}; give such files by name")
        for read in reads:
            # Users know a clone by its file. Inside, an instrument may have named it otherwise.
            yield renamed(read, sample_name(path))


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


def _find_clones(folder: Path, source: Path) -> list[Path]:
    """Give one file for each clone. `source` is the folder or zip file as the user knows it."""
    files = [
        path
        for path in sorted(folder.rglob("*"))
        if not path.is_dir() and not any(map(_JUNK.fullmatch, path.relative_to(folder).parts))
    ]
    kinds = {path: kind for path in files if (kind := detect_kind(path)) in _CLONE_KINDS}
    if files and not kinds:
        problem = "holds no AB1, FASTA or bare sequence files; give other reads files by name"
        raise InputError(source, problem)
    if skipped := [path.name for path in files if path not in kinds]:
        names = ", ".join(skipped[:3]) + ", ..." * (len(skipped) > 3)
        log.warning("%s: skipped %d files that are not clones (%s).", source, len(skipped), names)
    # A service may sort files into subfolders by type. Other subfolders are likely to be samples.
    if len({(path.parent, path.suffix) for path in kinds}) > len({path.suffix for path in kinds}):
        raise InputError(source, "has clones in several subfolders; give each sample's own folder")

    clones: dict[str, Path] = {}
    for path in sorted(kinds, key=lambda path: _CLONE_KINDS.index(kinds[path])):
        clones.setdefault(sample_name(path), path)
    return [clones[name] for name in sorted(clones)]
