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
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from bisulfy.arrays import Bytes, Ints
from bisulfy.dna import as_array
from bisulfy.errors import OptionError
from bisulfy.formats import hts
from bisulfy.formats.bam_records import (
    BYTES_PER_COLUMN,
    BYTES_PER_RECORD,
    Layout,
    Rows,
    lay_out,
    spell,
)
from bisulfy.formats.safe_names import safe_file_names
from bisulfy.targets import Targets
from bisulfy.version import __version__

__all__ = ["Rows", "finish_bams", "write_part"]

# Only reads with one best place are written, and aligners give those 60.
MAPQ = 60
MAX_INDEXED_POSITION = 1 << 29

_RUN = np.dtype(
    [("sample", "i4"), ("contig", "i4"), ("position", "i4"), ("size", "i4"), ("offset", "i8")]
)
# The fastest level. The default one takes longer than aligning the reads did.
_BGZF_MODE = "wb1"
_RUNS_AT_ONCE = 4096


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
