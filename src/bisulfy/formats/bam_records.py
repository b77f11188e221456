"""Spells molecules as BAM records with Bismark's tags, all but the fields of fixed length."""

from typing import NamedTuple

import numpy as np

from bisulfy.arrays import Bytes, Ints
from bisulfy.batches import NO_QUALITY, PHRED_OFFSET
from bisulfy.dna import COMPLEMENT, DELETED, C, G, N, T, as_array
from bisulfy.formats.hts import FIXED_FIELDS, MISSING_QUALITY
from bisulfy.jit import kernel, step

# No record is longer than this much for each column, and this much besides.
BYTES_PER_COLUMN = 10
BYTES_PER_RECORD = 128

_FIXED_BYTES = FIXED_FIELDS.itemsize
_MATCH, _DELETION = 0, 2
_NIBBLES = np.full(256, 15, np.uint8)
_NIBBLES[list(b"ACGT")] = [1, 2, 4, 8]
_ZERO, _CARET, _NO_CALL = b"0^."
_CPG, _CHG, _CHH, _UNKNOWN = b"ZXHU"
_LOWER_CASE = 32
_NM, _MD, _XM = map(as_array, (b"NMI", b"MDZ", b"XMZ"))
# By the read's conversion and then the genome's, 0 being C to T and 1 being G to A.
_CONVERSIONS = as_array(
    b"".join(
        b"XRZ%b\0XGZ%b\0" % (read, genome) for read in (b"CT", b"GA") for genome in (b"CT", b"GA")
    )
).reshape(2, 2, -1)


class Rows(NamedTuple):
    """Molecules with their mates merged, projected on the plus strand of their loci.

    Molecule `m` has a byte of `bases` and of Phred+33 `qualities` for each column in
    `offsets[m]:offsets[m + 1]`. A base is one of ACGTN, or `-` where the column is deleted.
    Per molecule:
        `loci`, an index into `Targets.loci`, and `starts`, the first column's offset in the locus;
        `strands`, a `dna.Strand`; `reverse`, 1 if read 1 was the plus strand's reverse complement;
        `samples`; and `numbers`, the fragment's ordinal in its source, which names the record.
    """

    bases: Bytes
    qualities: Bytes
    offsets: Ints
    loci: Ints
    starts: Ints
    strands: Bytes
    reverse: Bytes
    samples: Ints
    numbers: Ints


class Layout(NamedTuple):
    """Per record: its molecule, its range of columns, and its start in the locus.

    `spell` fills in the rest: where the record ends in its output, and the sizes of its parts.
    """

    rows: Ints
    lefts: Ints
    rights: Ints
    starts: Ints
    ends: Ints
    name_bytes: Ints
    operations: Ints
    lengths: Ints


def lay_out(rows: Rows) -> Layout:
    """Order molecules by locus, sample and start, without the deletions at their ends."""
    lefts, rights = rows.offsets[:-1].copy(), rows.offsets[1:].copy()
    for edges, inward, within in ((lefts, 1, 0), (rights, -1, -1)):
        moving = np.arange(len(edges))
        while len(moving := moving[lefts[moving] < rights[moving]]):
            moving = moving[rows.bases[edges[moving] + within] == DELETED]
            edges[moving] += inward
    starts = rows.starts + lefts - rows.offsets[:-1]
    order = np.lexsort([starts, rows.samples, rows.loci])
    order = order[lefts[order] < rights[order]]
    unknown = np.empty((4, len(order)), np.int64)
    return Layout(order, lefts[order], rights[order], starts[order], *unknown)


@kernel
def spell(rows: Rows, layout: Layout, first: int, last: int, locus: Bytes, out: Bytes) -> None:
    """Write records `first` to `last` of a layout, which lie on one locus."""
    for record in range(first, last):
        row = layout.rows[record]
        left, right = layout.lefts[record], layout.rights[record]
        columns, start = rows.bases[left:right], layout.starts[record]
        bottom = rows.strands[row]

        name = (layout.ends[record - 1] if record else 0) + _FIXED_BYTES
        cigar = _put_end(out, _put_number(out, name, rows.numbers[row] + 1))
        at, length = _put_cigar(out, cigar, columns)
        layout.name_bytes[record], layout.operations[record] = cigar - name, (at - cigar) // 4
        layout.lengths[record] = length
        at = _put_sequence(out, at, columns, rows.qualities[left:right], length)
        at = _put_differences(out, at, columns, locus[start:])
        at = _put_calls(out, at, columns, locus, start, bottom)
        layout.ends[record] = _put(out, at, _CONVERSIONS[bottom ^ rows.reverse[row], bottom])


@step
def _put_cigar(out: Bytes, at: int, columns: Bytes) -> tuple[int, int]:
    """Write M and D operations, and also give the number of bases."""
    length = run = 0
    for column in range(len(columns)):
        deleted = columns[column] == DELETED
        run, length = run + 1, length + (not deleted)
        if column + 1 == len(columns) or (columns[column + 1] == DELETED) != deleted:
            at, run = _put_u32(out, at, run << 4 | (_DELETION if deleted else _MATCH)), 0
    return at, length


@step
def _put_sequence(out: Bytes, at: int, columns: Bytes, qualities: Bytes, length: int) -> int:
    packed, scores = out[at:], out[at + (length + 1) // 2 :]
    count, unknown = 0, False
    for column in range(len(columns)):
        if columns[column] != DELETED:
            nibble = _NIBBLES[columns[column]]
            packed[count // 2] = packed[count // 2] | nibble if count % 2 else nibble << 4
            scores[count] = max(qualities[column] - PHRED_OFFSET, 0)
            unknown |= qualities[column] == NO_QUALITY
            count += 1
    for base in range(length if unknown else 0):
        scores[base] = MISSING_QUALITY
    return at + (length + 1) // 2 + length


@step
def _put_differences(out: Bytes, at: int, columns: Bytes, reference: Bytes) -> int:
    """Write NM and MD, in which a conversion is a mismatch, as in Bismark's."""
    count_at = _put(out, at, _NM)
    at = _put(out, count_at + 4, _MD)
    differences = matches = 0
    for column in range(len(columns)):
        base = columns[column]
        if base == reference[column] != N:
            matches += 1
            continue
        if base != DELETED or columns[column - 1] != DELETED:
            at = _put_number(out, at, matches)
            out[at] = _CARET
            at += base == DELETED
        out[at] = reference[column]
        at, differences, matches = at + 1, differences + 1, 0
    _put_u32(out, count_at, differences)
    return _put_end(out, _put_number(out, at, matches))


@step
def _put_calls(out: Bytes, at: int, columns: Bytes, locus: Bytes, start: int, bottom: int) -> int:
    """Write XM. As in our counts, a CpG has no call if the read has another base for its G."""
    at = _put(out, at, _XM)
    way = -1 if bottom else 1
    for column in range(len(columns)):
        if columns[column] == DELETED:
            continue
        out[at] = _NO_CALL
        base = _along(columns, column, way)
        if _along(locus, start + column, way) == C and base in (C, T):
            context = _context(locus, start + column, way)
            if context != _CPG or _next_base(columns, column, way) in (G, N):
                out[at] = context + _LOWER_CASE * (base == T)
        at += 1
    return _put_end(out, at)


@step
def _context(locus: Bytes, place: int, way: int) -> int:
    second, third = _along(locus, place + way, way), _along(locus, place + 2 * way, way)
    if second == G:
        return _CPG
    if second == N or third == N:
        return _UNKNOWN
    return _CHG if third == G else _CHH


@step
def _next_base(columns: Bytes, column: int, way: int) -> int:
    column += way
    while 0 <= column < len(columns) and columns[column] == DELETED:
        column += way
    return _along(columns, column, way)


@step
def _along(bases: Bytes, place: int, way: int) -> int:
    """Give a base of the strand that runs in direction `way`, or N beyond the ends."""
    if not 0 <= place < len(bases):
        return N
    return bases[place] if way == 1 else COMPLEMENT[bases[place]]  # type: ignore[no-any-return]


@step
def _put(out: Bytes, at: int, text: Bytes) -> int:
    for place in range(len(text)):
        out[at + place] = text[place]
    return at + len(text)


@step
def _put_end(out: Bytes, at: int) -> int:
    out[at] = 0
    return at + 1


@step
def _put_u32(out: Bytes, at: int, number: int) -> int:
    for byte in range(4):
        out[at + byte] = number >> 8 * byte & 0xFF
    return at + 4


@step
def _put_number(out: Bytes, at: int, number: int) -> int:
    unit = 1
    while unit * 10 <= number:
        unit *= 10
    while unit:
        out[at] = _ZERO + number // unit % 10
        at, unit = at + 1, unit // 10
    return at
