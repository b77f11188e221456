"""Writes each sample's reads as a sorted, indexed BAM file.

Each batch leaves its records in a sorted part. Which fragments are copies is known only after all
batches, and is noted apart. The end merges the parts, flags the copies, and compresses.
"""

import uuid
from collections.abc import Callable, Mapping
from functools import partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bisulfy.core.arrays import Bools, Ints
from bisulfy.core.batches import Strings
from bisulfy.core.indexing import gather
from bisulfy.core.profile import Profile
from bisulfy.core.samples import Run
from bisulfy.core.threads import ThreadPool
from bisulfy.formats import bgzf
from bisulfy.formats.bam import hts
from bisulfy.formats.bam.encoding import BamRows, encode
from bisulfy.formats.bam.header import encode_header, read_groups_of
from bisulfy.formats.bam.merge import KEY, Piece, merge_parts, write_part
from bisulfy.formats.names import safe_file_names

MAX_CONTIG_LENGTH = (1 << 31) - 1
_BAI_REACH = 1 << 29
_FLAG_HIGH_BYTE = hts.FIXED_FIELDS.fields["flag"][1] + 1  # type: ignore[index]
_PAGE_BITS = 16


class BamWriter:
    """The BAM files of a run. Threads and a cluster's workers may add to them at once."""

    def __init__(self, run: Run, contig_lengths: Mapping[str, int], scratch: Path) -> None:
        self._names = [sample.name for sample in run.samples]
        self._groups = read_groups_of(run)
        self._contig_lengths, self._scratch = contig_lengths, scratch

    def read_groups(self, source: int) -> Strings:
        """Give the ID that each sample's reads from this source get."""
        names = (next((g.name for g in own if g.source == source), "") for own in self._groups)
        return Strings.of([name.encode() for name in names])

    def add(self, rows: BamRows) -> None:
        if len(rows.fragments):
            content, heads = encode(rows)
            # A batch that a cluster does twice gets the same name, and is whole or not there.
            unfinished = self._scratch / f"{uuid.uuid4().hex}.part"
            write_part(unfinished, [content], int(heads["size"].max()))
            unfinished.replace(self._scratch / f"bam-{rows.fragments['number'][0]}.part")

    def flag_copies(self, numbers: Ints) -> None:
        """Note that these fragments, which have been added, are copies of others."""
        if len(numbers):
            unfinished = self._scratch / f"{uuid.uuid4().hex}.part"
            unfinished.write_bytes(numbers.tobytes())
            unfinished.replace(self._scratch / f"copies-{numbers[0]}.part")

    def finish(
        self, profiles: Mapping[int, Profile], stage: Callable[[str], Path], threads: int
    ) -> None:
        """Write each sample's file and its index. `profiles` are by source."""
        file_names = safe_file_names(self._names)
        names = [f"bam/{file_names[name]}.bam" for name in self._names]
        paths = [stage(name).absolute() for name in names]
        for path, groups in zip(paths, self._groups, strict=True):
            path.write_bytes(bgzf.compress(encode_header(self._contig_lengths, groups, profiles)))

        finish_piece = partial(_finish_piece, _Copies(list(self._scratch.glob("copies-*.part"))))
        pieces = merge_parts(list(self._scratch.glob("bam-*.part")))
        with ThreadPool(threads) as pool:
            for sample, own in groupby(pool.map(finish_piece, pieces, threads), itemgetter(0)):
                with paths[sample].open("ab") as file:
                    file.writelines(blocks for _, blocks in own)

        kind = "bai" if max(self._contig_lengths.values()) <= _BAI_REACH else "csi"
        for name, path in zip(names, paths, strict=True):
            with path.open("ab") as file:
                file.write(bgzf.END_OF_FILE)
            _index(path, stage(f"{name}.{kind}").absolute(), kind, threads)


class _Copies:
    """A set of fragments' numbers, as a bit for each. Numbers come in runs, so bits are paged."""

    def __init__(self, files: list[Path]) -> None:
        pages = {0}
        for path in files:
            pages.update(np.unique(np.fromfile(path, np.int64) >> _PAGE_BITS).tolist())
        self._pages = np.array(sorted(pages))
        self._bits = np.zeros(len(pages) << _PAGE_BITS - 3, np.uint8)
        for path in files:
            places, _ = self._locate(np.fromfile(path, np.int64))
            np.bitwise_or.at(self._bits, places >> 3, (1 << (places & 7)).astype(np.uint8))
            path.unlink()

    def holds(self, numbers: Ints) -> Bools:
        places, has_page = self._locate(numbers)
        held: Bools = has_page & (self._bits[places >> 3] >> (places & 7) & 1 == 1)
        return held

    def _locate(self, numbers: Ints) -> tuple[Ints, Bools]:
        ranks = self._pages.searchsorted(numbers >> _PAGE_BITS, "right") - 1
        places = ranks << _PAGE_BITS | numbers & (1 << _PAGE_BITS) - 1
        return places, self._pages[ranks] == numbers >> _PAGE_BITS


def _finish_piece(copies: _Copies, piece: Piece) -> tuple[int, bytes]:
    """Take the keys off a piece's records, flag its copies, and compress it."""
    starts = np.append(0, piece.ends[:-1])
    keys = sliding_window_view(piece.data, KEY.itemsize)[starts].view(KEY).ravel()
    offsets = np.append(0, np.cumsum(piece.ends - starts - KEY.itemsize))
    content = np.empty(offsets[-1], np.uint8)
    gather(piece.data, starts + KEY.itemsize, offsets, content)
    content[offsets[:-1][copies.holds(keys["fragment"])] + _FLAG_HIGH_BYTE] |= hts.DUPLICATE >> 8
    return piece.sample, bgzf.compress(content.data)


def _index(path: Path, index: Path, kind: str, threads: int) -> None:
    import pysam

    try:
        pysam.index(f"-{kind[0]}", "-@", str(threads - 1), str(path), str(index))
    except pysam.utils.SamtoolsError as error:
        raise OSError("its BAM files could not be indexed") from error
