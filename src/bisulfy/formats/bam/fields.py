"""Decodes the parts of BAM records that vary in length: bases, CIGAR and tags."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bisulfy.core.arrays import Bytes, Ints
from bisulfy.core.batches import NO_QUALITY, PHRED_OFFSET
from bisulfy.core.dna import as_array
from bisulfy.core.jit import kernel, step
from bisulfy.formats.bam.hts import MAX_PHRED, MISSING_QUALITY
from bisulfy.formats.bam.records import BamRecords, read_u32

# Bit `n` is set for the CIGAR operations, numbered as in MIDNSHP=X, that move along each sequence.
_ALONG_READ = 0b110010011
_ALONG_REFERENCE = 0b110001101

# Stands for the reference's base, as after `samtools calmd -e`.
SAME = ord("=")
_NIBBLES = as_array(b"=ACNGNNNTNNNNNNN")
_BASE_PAIRS = np.column_stack([_NIBBLES.repeat(16), np.tile(_NIBBLES, 16)]).view(np.uint16).ravel()

_TAG_BYTES = 3
_VALUE_BYTES = np.zeros(256, np.int64)
_VALUE_BYTES[list(b"AcCsSiIfd")] = [1, 1, 1, 2, 2, 4, 4, 4, 8]
_CHARACTER, _TEXT, _HEX, _ARRAY = b"AZHB"


class Sequences(NamedTuple):
    """The bases and qualities of some records, as `Alignments` holds them."""

    bases: Bytes
    qualities: Bytes
    starts: Ints
    ends: Ints


def cigar_lengths(records: BamRecords) -> Ints:
    """Give two rows: how many bases of its read, and of the reference, each CIGAR spans."""
    lengths = np.zeros((2, len(records)), np.int64)
    _measure(records.data, records.cigars, records.bases, lengths)
    return lengths


def tag_initials(records: BamRecords, names: tuple[bytes, ...]) -> Bytes:
    """Give a row for each tag: its first character in each record, or 0 if it has no such text."""
    initials = np.zeros((len(names), len(records)), np.uint8)
    wanted = np.frombuffer(b"".join(names), ">u2").astype(np.int64)
    _find_tags(records.data, records.tags, records.ends, wanted, initials)
    return initials


def unpack_sequences(records: BamRecords, reads: Ints) -> Sequences:
    """Give the sequence of each record in `reads`, and an empty one for each negative index."""
    lengths = records.lengths[reads] * (reads >= 0)
    # Each read begins at an even offset, so that a byte unpacks to two bases in one step.
    padded = lengths + lengths % 2
    starts = np.cumsum(padded) - padded
    bases, qualities = np.zeros((2, padded.sum()), np.uint8)
    _unpack(records.data, records.bases[reads], starts, lengths, bases.view(np.uint16), qualities)
    return Sequences(bases, qualities, starts, starts + lengths)


def cigar_blocks(
    records: BamRecords, reads: Ints, offsets: Ints, limits: Ints
) -> tuple[Ints, Ints]:
    """Give `Alignments.first_block` and `blocks`, for reads at `offsets` in loci `limits` long."""
    starts = records.cigars[reads]
    ends = np.where(reads >= 0, records.bases[reads], starts)
    first_block = np.zeros(len(reads) + 1, np.int64)
    blocks = np.empty(((ends - starts).sum() // 4, 3), np.int64)
    _cut_blocks(records.data, starts, ends, offsets, limits, first_block, blocks)
    return first_block, blocks[: first_block[-1]]


@step
def _operation(data: Bytes, at: int) -> tuple[int, int]:
    """Give how far a CIGAR operation moves along the read and along the reference."""
    value = read_u32(data, at)
    length, kind = value >> 4, value & 15
    return length * (_ALONG_READ >> kind & 1), length * (_ALONG_REFERENCE >> kind & 1)


@kernel
def _measure(data: Bytes, starts: Ints, ends: Ints, lengths: Ints) -> None:
    for record in range(len(starts)):
        for at in range(starts[record], ends[record], 4):
            along_read, along_reference = _operation(data, at)
            lengths[0, record] += along_read
            lengths[1, record] += along_reference


@kernel
def _cut_blocks(
    data: Bytes,
    starts: Ints,
    ends: Ints,
    offsets: Ints,
    limits: Ints,
    first_block: Ints,
    blocks: Ints,
) -> None:
    count = 0
    for read in range(len(starts)):
        in_read, in_locus, unbroken = 0, offsets[read], False
        for at in range(starts[read], ends[read], 4):
            along_read, along_locus = _operation(data, at)
            left, right = max(in_locus, 0), min(in_locus + along_locus, limits[read])
            matched = along_read > 0 and left < right
            if matched and unbroken:
                blocks[count - 1, 2] += right - left
            elif matched:
                blocks[count, 0] = in_read + left - in_locus
                blocks[count, 1], blocks[count, 2] = left, right - left
                count += 1
            in_read, in_locus, unbroken = in_read + along_read, in_locus + along_locus, matched
        first_block[read + 1] = count


@kernel
def _unpack(
    data: Bytes,
    sources: Ints,
    starts: Ints,
    lengths: Ints,
    base_pairs: NDArray[np.uint16],
    qualities: Bytes,
) -> None:
    for read in range(len(starts)):
        half = (lengths[read] + 1) // 2
        packed, pairs = data[sources[read] :], base_pairs[starts[read] // 2 :]
        for place in range(half):
            pairs[place] = _BASE_PAIRS[packed[place]]
        scores, codes = packed[half:], qualities[starts[read] :]
        for place in range(lengths[read]):
            missing = scores[place] == MISSING_QUALITY
            codes[place] = NO_QUALITY if missing else min(scores[place], MAX_PHRED) + PHRED_OFFSET


@kernel
def _find_tags(data: Bytes, starts: Ints, ends: Ints, wanted: Ints, initials: Bytes) -> None:
    for record in range(len(starts)):
        tags = data[starts[record] : ends[record]]
        while len(tags) > _TAG_BYTES:
            kind, value = tags[2], tags[_TAG_BYTES:]
            for row in range(len(wanted)):
                if wanted[row] == tags[0] << 8 | tags[1] and kind in (_CHARACTER, _TEXT):
                    initials[row, record] = value[0]
            tags = value[_value_bytes(kind, value) :]


@step
def _value_bytes(kind: int, value: Bytes) -> int:
    if kind in (_TEXT, _HEX):
        for place in range(len(value)):
            if value[place] == 0:
                return place + 1
    if kind == _ARRAY and len(value) >= 5:
        return 5 + _VALUE_BYTES[value[0]] * read_u32(value, 1)  # type: ignore[no-any-return]
    return _VALUE_BYTES[kind]  # type: ignore[no-any-return]
