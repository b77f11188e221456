"""Gives the records of a BAM, CRAM or SAM file in BAM's own layout."""

import struct
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from pysam import AlignmentFile

from bisulfy.formats import hts
from bisulfy.formats.aligned.records import Records, read_records
from bisulfy.formats.text import open_binary, share_read

CONVERTED_RECORDS = 20_000


class RecordStream:
    """The records of an open file, and how much of the file they make up."""

    def __init__(self, file: AlignmentFile, path: Path, scratch: Path) -> None:
        self._file, self._path, self._scratch = file, path, scratch
        self._records_read = 0
        self._share_read = 0.0

    def __iter__(self) -> Iterator[Records]:
        for records, share in self._direct() if self._file.is_bam else self._converted():
            self._share_read = share
            self._records_read += len(records)
            yield records

    def share_of(self, records: int) -> float:
        """Estimate the share of the file that this many of the records read so far take."""
        return self._share_read * records / self._records_read

    def _direct(self) -> Iterator[tuple[Records, float]]:
        with open_binary(self._path) as stream:
            for records in _read_bam(stream):
                yield records, share_read(stream)

    def _converted(self) -> Iterator[tuple[Records, float]]:
        """Have htslib turn CRAM or SAM into BAM, a piece at a time."""
        piece = self._scratch / "piece.bam"
        records = hts.records_of(self._file, self._path)
        while some := list(islice(records, CONVERTED_RECORDS)):
            with AlignmentFile(str(piece), "wb0", template=self._file) as writer:
                for record in some:
                    writer.write(record)
            with open_binary(piece) as stream:
                for chunk in _read_bam(stream):
                    yield chunk, hts.share_read(self._file)


def _read_bam(stream: BinaryIO) -> Iterator[Records]:
    _, text_bytes = struct.unpack("<4sI", stream.read(8))
    stream.read(text_bytes)
    (contigs,) = struct.unpack("<I", stream.read(4))
    for _ in range(contigs):
        (name_bytes,) = struct.unpack("<I", stream.read(4))
        stream.read(name_bytes + 4)
    return read_records(stream)
