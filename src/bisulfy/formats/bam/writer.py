"""Writes each sample's molecules as a sorted, indexed BAM file.

Each batch writes a part: its records, after a list of its runs, which are records that share a
sample and a position. Sorting then moves only runs, of which an amplicon has few.
"""

import os
import shutil
import struct
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bisulfy.core.arrays import Bytes, Ints
from bisulfy.core.batches import NO_QUALITY, PHRED_OFFSET
from bisulfy.core.dna import COMPLEMENT, DELETED, C, G, N, T, as_array
from bisulfy.core.errors import OptionError
from bisulfy.core.jit import kernel, step
from bisulfy.formats.bam import hts
from bisulfy.formats.bam.hts import FIXED_FIELDS, MISSING_QUALITY
from bisulfy.formats.names import safe_file_names
from bisulfy.targets.panel import Targets
from bisulfy.version import __version__

# Only reads with one best place are written, and aligners give those 60.
MAPQ = 60
MAX_INDEXED_POSITION = 1 << 29

_RUN = np.dtype(
    [("sample", "i4"), ("contig", "i4"), ("position", "i4"), ("size", "i4"), ("offset", "i8")]
)
# The fastest level. The default one takes longer than aligning the reads did.
_BGZF_MODE = "wb1"
_RUNS_AT_ONCE = 4096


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


def write_part(rows: Rows, targets: Targets, path: Path) -> None:
    """Write one batch's molecules, for `finish_bams`."""
    layout = lay_out(rows)
    content, fields = _encode(rows, layout, targets)
    sizes = fields["size"] + 4
    keys = np.column_stack([rows.samples[layout.rows], fields["contig"], fields["position"]])
    firsts = _firsts(keys)
    runs = np.zeros(len(firsts), _RUN)
    runs["sample"], runs["contig"], runs["position"] = keys[firsts].T
    runs["size"] = np.add.reduceat(sizes, firsts)
    with path.open("wb") as file:
        np.save(file, runs)
        file.write(content.data)


def finish_bams(
    parts: Sequence[Path],
    targets: Targets,
    sample_names: Sequence[str],
    stage: Callable[[str], Path],
    scratch: Path,
) -> None:
    """Merge parts, given in the order of their batches, into a BAM and an index for each sample."""
    import pysam

    header = _header(targets)
    file_names = safe_file_names(sample_names)
    with TemporaryFile(dir=scratch) as joined:
        runs = _join(parts, joined)
        runs = runs[np.lexsort([runs["position"], runs["contig"], runs["sample"]])]
        bounds = runs["sample"].searchsorted(np.arange(len(sample_names) + 1))
        for name, (first, last) in zip(sample_names, pairwise(bounds), strict=True):
            path = stage(f"bam/{file_names[name]}.bam").absolute()
            with pysam.BGZFile(str(path), _BGZF_MODE, None) as file:  # type: ignore[arg-type]
                file.write(header)
                for content in _read_runs(joined, runs[first:last]):
                    file.write(content)
            index = stage(f"bam/{file_names[name]}.bam.bai").absolute()
            try:
                pysam.index("-b", str(path), str(index))
            except pysam.utils.SamtoolsError as error:
                raise OSError("its BAM files could not be indexed") from error


def _encode(rows: Rows, layout: Layout, targets: Targets) -> tuple[Bytes, NDArray[Any]]:
    """Give a layout's records, end to end, and their fixed fields."""
    order = layout.rows
    out = np.empty(BYTES_PER_COLUMN * rows.offsets[-1] + BYTES_PER_RECORD * len(order), np.uint8)
    fields = np.zeros(len(order), hts.FIXED_FIELDS)
    contigs = {name: number for number, name in enumerate(targets.contig_lengths)}
    for first, last in pairwise([*_firsts(rows.loci[order, None]).tolist(), len(order)]):
        locus = targets.loci[rows.loci[order[first]]]
        if locus.start + len(locus.bases) > MAX_INDEXED_POSITION:
            problem = (
                f"a BAM index cannot reach past base {MAX_INDEXED_POSITION:,} of {locus.contig}"
            )
            raise OptionError(f"{problem}; leave out --bam")
        spell(rows, layout, first, last, as_array(locus.bases), out)
        fields["contig"][first:last] = contigs[locus.contig]
        fields["position"][first:last] = locus.start + layout.starts[first:last]

    sizes = np.diff(layout.ends, prepend=0)
    fields["size"] = sizes - 4
    fields["name_bytes"], fields["operations"] = layout.name_bytes, layout.operations
    fields["length"], fields["mapq"] = layout.lengths, MAPQ
    fields["flag"] = hts.REVERSE * rows.strands[order]
    fields["bin"] = _bins(fields["position"], fields["position"] + layout.rights - layout.lefts - 1)
    fields["mate_contig"] = fields["mate_position"] = -1
    places = (layout.ends - sizes)[:, None] + np.arange(fields.itemsize)
    out[places] = fields.view(np.uint8).reshape(places.shape)
    return out[: sizes.sum()], fields


def _firsts(keys: Ints) -> Ints:
    """Give the index of each row that differs from the one before."""
    return np.flatnonzero(np.diff(keys, axis=0, prepend=-1).any(axis=1))


def _bins(firsts: Ints, lasts: Ints) -> Ints:
    """Give the smallest index bin that holds each range (SAM specification, section 5.3)."""
    shifts = range(14, 29, 3)
    return np.select(
        [firsts >> shift == lasts >> shift for shift in shifts],
        [((1 << 29 - shift) - 1) // 7 + (firsts >> shift) for shift in shifts],
    )


def _header(targets: Targets) -> bytes:
    contigs = [(name.encode(), length) for name, length in targets.contig_lengths.items()]
    text = b"@HD\tVN:1.6\tSO:coordinate\n"
    text += b"".join(b"@SQ\tSN:%b\tLN:%d\n" % contig for contig in contigs)
    text += f"@PG\tID:{hts.PROGRAM}\tPN:{hts.PROGRAM}\tVN:{__version__}\n".encode()
    listed = (
        struct.pack(f"<I{len(name) + 1}sI", len(name) + 1, name, size) for name, size in contigs
    )
    opening = struct.pack(f"<4sI{len(text)}sI", b"BAM\1", len(text), text, len(contigs))
    return opening + b"".join(listed)


def _join(parts: Sequence[Path], joined: IO[bytes]) -> NDArray[Any]:
    """Move the parts' records into one file, and give their runs with their offsets in it."""
    lists = [np.empty(0, _RUN)]
    for part in parts:
        with part.open("rb") as file:
            lists.append(np.load(file))
            shutil.copyfileobj(file, joined)
        part.unlink()
    joined.flush()
    runs = np.concatenate(lists)
    runs["offset"] = np.cumsum(runs["size"], dtype=np.int64) - runs["size"]
    return runs


def _read_runs(joined: IO[bytes], runs: NDArray[Any]) -> Iterator[bytes]:
    for start in range(0, len(runs), _RUNS_AT_ONCE):
        for size, offset in runs[["size", "offset"]][start : start + _RUNS_AT_ONCE].tolist():
            yield os.pread(joined.fileno(), size, offset)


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
