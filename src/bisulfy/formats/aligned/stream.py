"""Gives the records of a BAM, CRAM or SAM file in BAM's own layout."""

import struct
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from pysam import AlignmentFile

from bisulfy.formats import hts
from bisulfy.formats.aligned.records import Records, read_records
from bisulfy.formats.share import share_read
from bisulfy.formats.text import open_binary

CONVERTED_RECORDS = 20_000


class RecordStream:
    """The records of an open file. While they are being read, `share_read()` tells how far."""

    def __init__(self, file: AlignmentFile, path: Path, scratch: Path) -> None:
        self._file, self._path, self._scratch = file, path, scratch
        self.share_read: Callable[[], float] = lambda: 0.0

    def __iter__(self) -> Iterator[Records]:
        if self._file.is_bam:
            with open_binary(self._path) as stream:
                self.share_read = lambda: share_read(stream)
                yield from _read_bam(stream)
        else:
            yield from self._converted()
        self.share_read = lambda: 1.0

    def _converted(self) -> Iterator[Records]:
        """Have htslib turn CRAM or SAM into BAM, a piece at a time."""
        piece = self._scratch / "piece.bam"
        records = hts.records_of(self._file, self._path)
        while some := list(islice(records, CONVERTED_RECORDS)):
            with AlignmentFile(str(piece), "wb0", template=self._file) as writer:
                for record in some:
                    writer.write(record)
            with open_binary(piece) as stream:
                yield from _read_bam(stream)


def _read_bam(stream: BinaryIO) -> Iterator[Records]:
    _, text_bytes = struct.unpack("<4sI", stream.read(8))
    stream.read(text_bytes)
    (contigs,) = struct.unpack("<I", stream.read(4))
    for _ in range(contigs):
        (name_bytes,) = struct.unpack("<I", stream.read(4))
        stream.read(name_bytes + 4)
    return read_records(stream)
