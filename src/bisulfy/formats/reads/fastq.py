"""FASTQ: dnaio for files as sequencers write them, and Biopython for the rest."""

from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import BinaryIO, TextIO

from dnaio import FastqFormatError, FastqReader, SequenceRecord

from bisulfy.core.errors import InputError
from bisulfy.formats.reads.records import make_record
from bisulfy.formats.text import open_text

LINES_PER_RECORD = 4


def read_fastq(stream: BinaryIO, path: Path) -> Iterator[SequenceRecord]:
    """Give the records of a FASTQ file."""
    reader = None
    try:
        reader = FastqReader(stream)
        yield from reader
    except FastqFormatError:
        yield from _read_irregular(path, reader.number_of_records if reader else 0)


def _read_irregular(path: Path, done: int) -> Iterator[SequenceRecord]:
    """Go on after `done` records, through wrapped and blank lines and editors' encodings."""
    with open_text(path) as text:
        deque(islice(iter(text.readline, ""), done * LINES_PER_RECORD), maxlen=0)
        if not _skip_blank_lines(text):
            return
        from Bio.SeqIO.QualityIO import FastqGeneralIterator

        try:
            for fields in FastqGeneralIterator(text):
                yield make_record(*fields)
                done += 1
        except ValueError as error:
            reason = str(error).rstrip(".")[:120]
            problem = f"is cut short or is not valid FASTQ ({reason}); copy or write it again"
            raise InputError(path, problem, f"read {done + 1}") from error


def _skip_blank_lines(text: TextIO) -> bool:
    """Move to the next line that is not blank, and tell whether there is one."""
    while True:
        place, line = text.tell(), text.readline()
        if not line.isspace():
            text.seek(place)
            return bool(line)
