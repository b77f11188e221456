"""Reads each format as dnaio's records: FASTQ, FASTA with QUAL, SFF, AB1 and unaligned BAM."""

import io
import re
import string
import struct
import warnings
from collections.abc import Iterator
from itertools import chain, dropwhile, islice, zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Self, TextIO

import numpy as np
from dnaio import FastqFormatError, FastqReader, SequenceRecord
from numpy.typing import ArrayLike

from bisulfy.core.batches import PHRED_OFFSET
from bisulfy.core.errors import InputError
from bisulfy.formats.bam import hts
from bisulfy.formats.bam.dialects import JUDGED_RECORDS
from bisulfy.formats.bam.hts import MAX_PHRED
from bisulfy.formats.fasta import read_entries
from bisulfy.formats.reads.traces import judge_peaks
from bisulfy.formats.text import as_text, open_text, put_back

if TYPE_CHECKING:
    from pysam import AlignedSegment

LINES_PER_RECORD = 4
COMPRESSED_SUFFIXES = (".gz", ".bgz", ".bz2", ".xz", ".zst")

_BLOCK_BYTES = 1 << 17
_BASES = b"ACGTUNRYSWKMBDHVX.acgtunryswkmbdhvx"
_LAYOUT = f"{string.whitespace}{string.digits}-*\N{NO-BREAK SPACE}".encode()
# What Biopython raises on meeting bytes that it did not expect.
_TRACE_FAULTS = (ValueError, LookupError, TypeError, AssertionError, OverflowError, struct.error)
_MATE_SUFFIXES = {hts.FIRST: "/1", hts.SECOND: "/2"}


class _NonAsciiRecord(SequenceRecord):
    """Keeps a name such as "β-actin 1", which dnaio itself can hold only as "?-actin 1"."""

    name = ""


class MixedTrace(_NonAsciiRecord):
    """Stands, without bases, for a Sanger trace that is not of one molecule."""

    @classmethod
    def of(cls, name: str) -> Self:
        trace = cls("", "")
        trace.name = name
        return trace


def make_record(name: str, bases: str, qualities: str | None = None) -> SequenceRecord:
    """Make a record, whose name is one line."""
    name = name.strip().replace("\n", " ")
    if name.isascii():
        return SequenceRecord(name, bases, qualities)
    record = _NonAsciiRecord(name.encode("ascii", "replace").decode(), bases, qualities)
    record.name = name
    return record


def renamed(record: SequenceRecord, name: str) -> SequenceRecord:
    """Give a record under another name."""
    other = make_record(name, record.sequence, record.qualities)
    return MixedTrace.of(other.name) if isinstance(record, MixedTrace) else other


def phred_text(scores: ArrayLike) -> str:
    """Spell quality scores as FASTQ does."""
    codes = np.minimum(np.asarray(scores, np.uint8), MAX_PHRED) + PHRED_OFFSET
    return codes.tobytes().decode()


def read_fastq(stream: BinaryIO, path: Path, done: int = 0) -> Iterator[SequenceRecord]:
    """Give the records of a FASTQ file: by dnaio while it is regular, and then by Biopython.

    `done` records came before `stream`. dnaio gets blocks, so that we know where it stopped.
    """
    rest = b""
    while block := rest + (more := stream.read(max(_BLOCK_BYTES, len(rest)))):
        spare = block.count(b"\n") % LINES_PER_RECORD + 1
        rest = b"\n".join(block.rsplit(b"\n", spare)[-spare:]) if more else b""
        reader = None
        try:
            reader = FastqReader(io.BytesIO(block[: len(block) - len(rest)]))
            yield from reader
        except FastqFormatError:
            regular = reader.number_of_records if reader else 0
            rest = block.split(b"\n", regular * LINES_PER_RECORD)[-1]
            yield from _read_irregular(as_text(put_back(rest, stream), path), path, done + regular)
            return
        done += reader.number_of_records


def _read_irregular(text: TextIO, path: Path, done: int) -> Iterator[SequenceRecord]:
    """Go on after `done` records, through wrapped and blank lines and editors' encodings."""
    lines = dropwhile(str.isspace, text)
    if (first := next(lines, None)) is None:
        return
    from Bio.SeqIO.QualityIO import FastqGeneralIterator

    try:
        for fields in FastqGeneralIterator(_LineStream(chain([first], lines))):
            yield make_record(*fields)
            done += 1
    except ValueError as error:
        reason = str(error).rstrip(".")[:120]
        problem = f"is cut short or is not valid FASTQ ({reason}); copy or write it again"
        raise InputError(path, problem, f"read {done + 1}") from error


class _LineStream(io.StringIO):
    """Lines, in the shape of a file for Biopython."""

    def __init__(self, lines: Iterator[str]) -> None:
        super().__init__()
        self._lines = lines

    def readline(self, size: int = -1) -> str:  # type: ignore[override]
        return next(self._lines, "")


def read_fasta(text: TextIO, path: Path) -> Iterator[SequenceRecord]:
    """Give the records of a FASTA file, with the qualities of a QUAL file if one lies beside it."""
    records = (make_record(name, _bases(body, path, name)) for name, body in read_entries(text))
    qual_path = _find_qual(path)
    return _with_qualities(records, path, qual_path) if qual_path else records


def read_bare(text: TextIO, path: Path) -> Iterator[SequenceRecord]:
    """Give the one read of a file without a header line, unless the file is blank."""
    if bases := _bases(text.read(), path, path.stem):
        yield make_record(path.stem, bases)


def _bases(body: str, path: Path, name: str) -> str:
    bases = body.encode().translate(None, _LAYOUT)
    if strays := bases.translate(None, _BASES):
        stray = strays.decode(errors="replace")[0]
        raise _bad_read(path, name, f"has {stray!r} among its bases; give DNA sequences only")
    if not bases and re.search(r"\d", body):
        raise _bad_read(path, name, "has numbers, not bases; if this is QUAL, give only its FASTA")
    return bases.decode()


def _find_qual(path: Path) -> Path | None:
    plain = path.with_suffix("") if path.suffix in COMPRESSED_SUFFIXES else path
    candidates = (
        path.with_name(f"{stem}{suffix}{compression}")
        for stem in (plain.name, plain.stem)
        for suffix in (".qual", ".QUAL")
        for compression in ("", *COMPRESSED_SUFFIXES)
    )
    return next((other for other in candidates if other != path and other.is_file()), None)


def _with_qualities(
    records: Iterator[SequenceRecord], path: Path, qual_path: Path
) -> Iterator[SequenceRecord]:
    pairs = zip_longest(records, _read_qual(qual_path))
    for number, (record, scored) in enumerate(pairs, start=1):
        if record is None or scored is None or record.id != scored.id or len(record) != len(scored):
            problem = f"does not match {path} in names or lengths; mend it, or move it away"
            raise InputError(qual_path, problem, f"read {number}")
        record.qualities = scored.sequence
        yield record


def _read_qual(path: Path) -> Iterator[SequenceRecord]:
    """Give records that hold qualities in the place of bases."""
    with open_text(path) as text:
        for name, body in read_entries(text):
            try:
                scores = np.fromstring(body.strip(), np.int64, sep=" ")
            except ValueError as error:
                problem = "has a quality that is not a whole number; mend it, or move it away"
                raise _bad_read(path, name, problem) from error
            yield make_record(name, phred_text(scores))


def _bad_read(path: Path, name: str, problem: str) -> InputError:
    return InputError(path, problem, f"read {name.strip()[:60]!r}")


def read_sff(stream: BinaryIO, path: Path, pooled: bool = False) -> Iterator[SequenceRecord]:
    """Give the reads of a 454 or Ion Torrent file, clipped as it says.

    The left clip may cover the barcode, so the reads of a pool lose only their key on that side.
    """
    from Bio.SeqIO.SffIO import SffIterator

    try:
        parser = SffIterator(stream, trim=not pooled)
        for read in map(_as_record, _quietly(parser)):
            # Untrimmed, Biopython gives the clipped bases in lower case.
            end = len(read.sequence.rstrip(string.ascii_lowercase))
            yield read[len(parser.key_sequence) : end] if pooled else read
    except _TRACE_FAULTS as error:
        raise _damaged(path, "SFF") from error
    if stream.tell() < parser.index_offset + parser.index_length:
        raise _damaged(path, "SFF")


def read_ab1(stream: BinaryIO, path: Path) -> Iterator[SequenceRecord]:
    """Give what the instrument called from a Sanger trace, as far as its peaks bear that out."""
    from Bio.SeqIO.AbiIO import AbiIterator

    try:
        for trace in _quietly(AbiIterator(stream)):
            scores = trace.letter_annotations.get("phred_quality") or [0] * len(trace)
            peaks = judge_peaks(trace.annotations["abif_raw"], np.array(scores))
            read = _as_record(trace[peaks.readable])
            bases = np.array(list(str(trace.seq)), str)
            bases[peaks.mixed] = "N"
            read.sequence = "".join(bases[peaks.readable])
            yield MixedTrace.of(read.name) if peaks.is_mixture else read
    except _TRACE_FAULTS as error:
        raise _damaged(path, "AB1") from error


def _quietly(parser: Iterator[Any]) -> Iterator[Any]:
    while True:
        # Biopython warns of each read that is clipped to nothing, which is usual.
        with warnings.catch_warnings(action="ignore"):
            parsed = list(islice(parser, 64))
        if not parsed:
            return
        yield from parsed


def _as_record(record: Any) -> SequenceRecord:
    scores = bytearray(record.letter_annotations.get("phred_quality", []))
    # Old base callers leave every quality at zero.
    return make_record(record.id, str(record.seq), phred_text(scores) if any(scores) else None)


def _damaged(path: Path, label: str) -> InputError:
    return InputError(path, f"is cut short or is not valid {label}; copy it again")


def holds_alignments(path: Path) -> bool:
    """Tell aligned reads from raw ones, whose header may list a reference all the same."""
    with hts.open_hts(path) as file:
        if not file.nreferences or file.is_cram:
            return bool(file.nreferences)
        head = list(islice(hts.records_of(file, path), JUDGED_RECORDS))
    return not head or not all(record.is_unmapped for record in head)


def read_unaligned(
    records: Iterator["AlignedSegment"], path: Path, pooled: bool = False
) -> Iterator[SequenceRecord]:
    """Give the reads as they were sequenced, and named as by `samtools fastq -T RX`.

    In a pool, every name also ends in an RG tag, which may be empty.
    """
    waiting = None
    for record in records:
        if record.flag & (hts.SECONDARY | hts.SUPPLEMENTARY):
            continue
        suffix = _MATE_SUFFIXES.get(record.flag & (hts.FIRST | hts.SECOND), "")
        try:
            name, bases = record.query_name, record.query_sequence or ""
            umi = f"\tRX:Z:{record.get_tag('RX')}" if record.has_tag("RX") else ""
            group = f"\tRG:Z:{record.get_tag('RG') if record.has_tag('RG') else ''}" * pooled
            read = make_record(f"{name}{suffix}{umi}{group}", bases, record.query_qualities_str)
        except ValueError as error:
            raise hts.damaged(path) from error
        if waiting not in (None, name):
            problem = "is not followed by its mate; bring mates together with samtools collate"
            raise InputError(path, problem, f"read {waiting!r}")
        waiting = name if record.is_paired and waiting is None else None
        yield read.reverse_complement() if record.is_reverse else read
