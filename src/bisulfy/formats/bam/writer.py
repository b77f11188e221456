"""Writes each sample's molecules as a sorted, indexed BAM file.

Each batch writes a part: its records, after a list of its runs, which are records that share a
sample and a position. Sorting then moves only runs, of which an amplicon has few.
"""

import os
import shutil
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bisulfy.core.arrays import Bytes, Ints
from bisulfy.core.batches import NO_QUALITY, PHRED_OFFSET
from bisulfy.core.chemistry import LETTERS
from bisulfy.core.dna import DELETED, N, as_array
from bisulfy.core.jit import kernel, step
from bisulfy.formats.bam import hts
from bisulfy.formats.names import safe_file_names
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

# A column takes at most 4 bytes of CIGAR, 2 of base and quality, 3 of MD and 1 of XM. The fixed
# fields, the name and the tags' own names take under 128.
_BYTES_PER_COLUMN, _BYTES_PER_RECORD = 10, 128
_FIXED_BYTES = hts.FIXED_FIELDS.itemsize
_MATCH, _DELETION = 0, 2
_NIBBLES = np.full(256, 15, np.uint8)
_NIBBLES[list(b"ACGT")] = [1, 2, 4, 8]
_ZERO, _CARET = b"0^"
_NM, _MD, _XM = map(as_array, (b"NMI", b"MDZ", b"XMZ"))
# By the read's conversion and then the genome's, each numbered as its strand.
_CONVERSIONS = as_array(
    b"".join(
        b"XRZ%c%c\0XGZ%c%c\0" % (*read[:2], *genome[:2]) for read in LETTERS for genome in LETTERS
    )
).reshape(2, 2, -1)


class BamRows(NamedTuple):
    """Molecules with their mates merged, as columns along the plus strand.

    Molecule `m` has the columns `lefts[m]:rights[m]`, each with a base (ACGTN, or `DELETED`), a
    Phred+33 quality, the `reference`'s base, and a letter for the XM tag. Per molecule:
        `contigs`, by their rank, and `positions`, those of the first columns;
        `strands`, a `dna.Strand`; `reverse`, 1 if read 1 was the plus strand's reverse complement;
        `samples`; and `numbers`, the fragment's ordinal in its source, which names the record.
    """

    bases: Bytes
    qualities: Bytes
    reference: Bytes
    letters: Bytes
    lefts: Ints
    rights: Ints
    contigs: Ints
    positions: Ints
    strands: Ints
    reverse: Ints
    samples: Ints
    numbers: Ints


def write_part(rows: BamRows, path: Path) -> None:
    """Write one batch's molecules, for `finish_bams`."""
    rows = _in_order(rows)
    content, fields = _encode(rows)
    sizes = fields["size"] + 4
    keys = np.column_stack([rows.samples, rows.contigs, rows.positions])
    firsts = np.flatnonzero(np.diff(keys, axis=0, prepend=-1).any(axis=1))
    runs = np.zeros(len(firsts), _RUN)
    runs["sample"], runs["contig"], runs["position"] = keys[firsts].T
    runs["size"] = np.add.reduceat(sizes, firsts)
    with path.open("wb") as file:
        np.save(file, runs)
        file.write(content.data)


def finish_bams(
    parts: Sequence[Path],
    contig_lengths: Mapping[str, int],
    sample_names: Sequence[str],
    stage: Callable[[str], Path],
    scratch: Path,
) -> None:
    """Merge parts, given in the order of their batches, into a BAM and an index for each sample."""
    import pysam

    header = _header(contig_lengths)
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


def _in_order(rows: BamRows) -> BamRows:
    """Cut the deletions at molecules' ends, and order what is left by sample and position."""
    lefts, rights = rows.lefts.copy(), rows.rights.copy()
    for edges, inward, within in ((lefts, 1, 0), (rights, -1, -1)):
        moving = np.arange(len(edges))
        while len(moving := moving[lefts[moving] < rights[moving]]):
            moving = moving[rows.bases[edges[moving] + within] == DELETED]
            edges[moving] += inward
    rows = rows._replace(lefts=lefts, rights=rights, positions=rows.positions + lefts - rows.lefts)
    order = np.lexsort([rows.positions, rows.contigs, rows.samples])
    order = order[lefts[order] < rights[order]]
    return BamRows._make([*rows[:4], *(column[order] for column in rows[4:])])


def _encode(rows: BamRows) -> tuple[Bytes, NDArray[Any]]:
    """Give the records, end to end, and their fixed fields."""
    widths = rows.rights - rows.lefts
    fields = np.zeros(len(widths), hts.FIXED_FIELDS)
    out = np.empty(_BYTES_PER_COLUMN * widths.sum() + _BYTES_PER_RECORD * len(widths), np.uint8)
    size = _put_records(rows, fields, out)
    fields["contig"], fields["position"], fields["mapq"] = rows.contigs, rows.positions, MAPQ
    fields["flag"] = hts.REVERSE * rows.strands
    fields["bin"] = _bins(rows.positions, rows.positions + widths - 1)
    fields["mate_contig"] = fields["mate_position"] = -1
    sizes = fields["size"].astype(np.int64) + 4
    places = (sizes.cumsum() - sizes)[:, None] + np.arange(fields.itemsize)
    out[places] = fields.view(np.uint8).reshape(places.shape)
    return out[:size], fields


def _bins(firsts: Ints, lasts: Ints) -> Ints:
    """Give the smallest index bin that holds each range (SAM specification, section 5.3)."""
    shifts = range(14, 29, 3)
    return np.select(
        [firsts >> shift == lasts >> shift for shift in shifts],
        [((1 << 29 - shift) - 1) // 7 + (firsts >> shift) for shift in shifts],
    )


def _header(contig_lengths: Mapping[str, int]) -> bytes:
    contigs = [(name.encode(), length) for name, length in contig_lengths.items()]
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


@kernel
def _put_records(rows: BamRows, fields: NDArray[Any], out: Bytes) -> int:
    """Write each record after room for its fixed `fields`, and fill in its sizes there.

    fixed fields | name | CIGAR | bases | qualities | NM | MD | XM | XR | XG
    """
    at = 0
    for row, own in enumerate(fields):
        left, right, strand = rows.lefts[row], rows.rights[row], rows.strands[row]
        columns, start, name = rows.bases[left:right], at, at + _FIXED_BYTES
        cigar = _put_end(out, _put_number(out, name, rows.numbers[row] + 1))
        at, length = _put_cigar(out, cigar, columns)
        own["name_bytes"], own["operations"], own["length"] = (
            cigar - name,
            (at - cigar) // 4,
            length,
        )
        at = _put_sequence(out, at, columns, rows.qualities[left:right], length)
        at = _put(out, _put_differences(out, at, columns, rows.reference[left:]), _XM)
        for column in range(left, right):
            out[at] = rows.letters[column]
            at += rows.bases[column] != DELETED
        at = _put(out, _put_end(out, at), _CONVERSIONS[strand ^ rows.reverse[row], strand])
        own["size"] = at - start - 4
    return at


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
        scores[base] = hts.MISSING_QUALITY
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
