"""Raw reads kept in BAM, CRAM or SAM, as PacBio and Ion Torrent deliver them."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from dnaio import SequenceRecord

from bisulfy.core.errors import InputError
from bisulfy.formats.bam import hts
from bisulfy.formats.reads.records import make_record

if TYPE_CHECKING:
    from pysam import AlignedSegment

HEAD_RECORDS = 1000
_MATE_SUFFIXES = {hts.FIRST: "/1", hts.SECOND: "/2"}


def holds_alignments(path: Path) -> bool:
    """Tell aligned reads from raw ones, whose header may list a reference all the same."""
    with hts.open_hts(path) as file:
        if not file.nreferences or file.is_cram:
            return bool(file.nreferences)
        head = list(islice(hts.records_of(file, path), HEAD_RECORDS))
    return not head or not all(record.is_unmapped for record in head)


def read_unaligned(records: Iterator["AlignedSegment"], path: Path) -> Iterator[SequenceRecord]:
    """Give the reads as they were sequenced. The names of mates end in /1 and /2."""
    waiting = None
    for record in records:
        if record.flag & (hts.SECONDARY | hts.SUPPLEMENTARY):
            continue
        suffix = _MATE_SUFFIXES.get(record.flag & (hts.FIRST | hts.SECOND), "")
        try:
            name, bases = record.query_name, record.query_sequence or ""
            read = make_record(f"{name}{suffix}", bases, record.query_qualities_str)
        except ValueError as error:
            raise hts.damaged(path) from error
        if waiting not in (None, name):
            problem = "is not followed by its mate; bring mates together with samtools collate"
            raise InputError(path, problem, f"read {waiting!r}")
        waiting = name if record.is_paired and waiting is None else None
        yield read.reverse_complement() if record.is_reverse else read
