"""The files of flow and capillary instruments: SFF and AB1."""

import string
import struct
import warnings
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from dnaio import SequenceRecord

from bisulfy.core.errors import InputError
from bisulfy.formats.reads.records import make_record, phred_text

# What Biopython raises on meeting bytes that it did not expect.
_FAULTS = (ValueError, LookupError, TypeError, AssertionError, OverflowError, struct.error)


def read_sff(stream: BinaryIO, path: Path, pooled: bool = False) -> Iterator[SequenceRecord]:
    """Give the reads of a 454 or Ion Torrent file, clipped as it says.

    The left clip may cover the barcode, so the reads of a pool lose only their key on that side.
    """
    from Bio.SeqIO.SffIO import SffIterator

    try:
        parser = SffIterator(stream, trim=not pooled)
        for read in _converted(parser):
            # Untrimmed, Biopython gives the clipped bases in lower case.
            end = len(read.sequence.rstrip(string.ascii_lowercase))
            yield read[len(parser.key_sequence) : end] if pooled else read
    except _FAULTS as error:
        raise _damaged(path, "SFF") from error
    if stream.tell() < parser.index_offset + parser.index_length:
        raise _damaged(path, "SFF")


def read_ab1(stream: BinaryIO, path: Path) -> Iterator[SequenceRecord]:
    """Give the read that the instrument called from a Sanger trace."""
    from Bio.SeqIO.AbiIO import AbiIterator

    try:
        yield from _converted(AbiIterator(stream))
    except _FAULTS as error:
        raise _damaged(path, "AB1") from error


def _converted(parser: Iterator[Any]) -> Iterator[SequenceRecord]:
    while True:
        # Biopython warns of each read that is clipped to nothing, which is usual.
        with warnings.catch_warnings(action="ignore"):
            parsed = list(islice(parser, 64))
        if not parsed:
            return
        for record in parsed:
            scores = bytearray(record.letter_annotations.get("phred_quality", []))
            # Old base callers leave every quality at zero.
            qualities = phred_text(scores) if any(scores) else None
            yield make_record(record.id, str(record.seq), qualities)


def _damaged(path: Path, label: str) -> InputError:
    return InputError(path, f"is cut short or is not valid {label}; copy it again")
