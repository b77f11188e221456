"""Packs records into batches of flat arrays.

This holds the GIL, so it bounds the speed of a whole run. No Python code runs for each read.
"""

import io
import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from itertools import chain, islice, zip_longest
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np
from dnaio import SequenceRecord

from bisulfy.core.batches import MAX_READ_LENGTH, NO_QUALITY, PHRED_OFFSET, Reads
from bisulfy.core.dna import as_array
from bisulfy.core.errors import InputError
from bisulfy.formats.reads.kinds import HTS_KINDS, Kind
from bisulfy.formats.reads.mates import first_out_of_step, is_interleaved, pair_neighbours
from bisulfy.formats.reads.qualities import old_encoding
from bisulfy.formats.reads.sources import ReadsSource

BATCH_BASES = 4_000_000
# Records are handled in handfuls, which stay in the cache and do not rouse the garbage collector.
HANDFUL = 256
HANDFUL_BASES = 500_000
# How many records show what kind of FASTQ a file is.
HEAD_RECORDS = 256

_ABSENT = SequenceRecord("\0", "", "")
_bases_of = attrgetter("sequence")
_qualities_of = attrgetter("qualities")

log = logging.getLogger(__name__)


class Chunk(NamedTuple):
    """Some `fragments` that took this `share` of their source. Any thread may `parse` them."""

    fragments: int
    share: float
    parse: Callable[[], Reads]


def read_chunks(
    path: Path, mate_path: Path | None, batch_size: int, *, pooled: bool = False
) -> Iterator[Chunk]:
    for reads, share in read_batches(path, mate_path, batch_size, pooled=pooled):
        yield Chunk(len(reads.starts) // reads.mates, share, reads._replace)


def read_batches(
    path: Path, mate_path: Path | None, batch_size: int, *, pooled: bool = False
) -> Iterator[tuple[Reads, float]]:
    """Give a source's reads in batches, each with the share of the source that it took.

    `pooled` keeps the barcodes that an SFF file would clip off.
    """
    sources = [ReadsSource(name, pooled) for name in (path, mate_path) if name is not None]
    with ExitStack() as stack:
        streams = [stack.enter_context(closing(source.records())) for source in sources]
        in_turn = chain.from_iterable(zip_longest(*streams, fillvalue=_ABSENT))
        packer = _Packer(in_turn if mate_path else streams[0], sources[0].kind, path, mate_path)
        done = 0.0
        while reads := packer.pack(batch_size):
            before, done = done, max(done, sources[0].share_read())
            yield reads, done - before


class _Packer:
    """Checks and packs the records of one source, whose first few show how it is written."""

    def __init__(
        self,
        records: Iterator[SequenceRecord],
        kind: Kind | None,
        path: Path,
        mate_path: Path | None,
    ) -> None:
        head = list(islice(records, HEAD_RECORDS))
        self._records: Iterator[SequenceRecord] = chain(head, records)
        self._path, self._mate_path = path, mate_path
        self._mates = 2 if mate_path else 1
        self._same_names = len({record.id for record in head[:2]}) == 1
        if not mate_path and kind in (Kind.FASTQ, *HTS_KINDS) and is_interleaved(head):
            log.info("%s holds interleaved pairs.", path)
            self._records, self._mates = pair_neighbours(self._records), 2
        self._recoding = old_encoding(head) if kind is Kind.FASTQ else None
        if self._recoding is not None:
            log.info("%s has Phred+64 or Solexa qualities.", path)
        self._packed = 0
        self._handful = 16

    def pack(self, batch_size: int) -> Reads | None:
        bases, qualities = io.BytesIO(), io.BytesIO()
        lengths: list[int] = []
        wanted = batch_size * self._mates
        while bases.tell() < BATCH_BASES and (
            handful := list(islice(self._records, min(self._handful, wanted - len(lengths))))
        ):
            if self._mate_path:
                self._check_mates(handful, self._packed + len(lengths))
            lengths += map(len, handful)
            added = bases.write("".join(map(_bases_of, handful)).encode())
            qualities.write(_join_qualities(handful).encode())
            # An even number, which keeps pairs whole.
            self._handful = min(HANDFUL, HANDFUL_BASES * len(handful) // (added + 1) // 2 * 2 + 2)
        return self._as_reads(bases.getvalue(), qualities.getvalue(), lengths) if lengths else None

    def _as_reads(self, bases: bytes, codes: bytes, lengths: list[int]) -> Reads:
        sizes = np.fromiter(lengths, np.int64, len(lengths))
        ends = np.cumsum(sizes)
        if sizes.max() > MAX_READ_LENGTH:
            problem = f"is longer than {MAX_READ_LENGTH:,} bases; is this a reference, not reads?"
            raise self._error(problem, int(np.argmax(sizes > MAX_READ_LENGTH)))
        scores = as_array(codes if self._recoding is None else codes.translate(self._recoding.data))
        if scores.min(initial=NO_QUALITY) < PHRED_OFFSET:
            problem = "has qualities unlike those before it, or invalid; write them as Phred+33"
            raise self._error(problem, int(ends.searchsorted(scores.argmin(), "right")))
        self._packed += len(lengths)
        return Reads(as_array(bases), scores, ends - sizes, ends, self._mates)

    def _error(self, problem: str, read: int) -> InputError:
        fragment, mate = divmod(self._packed + read, self._mates)
        path = self._mate_path if mate and self._mate_path else self._path
        return InputError(path, problem, f"read {fragment + 1}")

    def _check_mates(self, handful: list[SequenceRecord], before: int) -> None:
        pair = first_out_of_step(handful[::2], handful[1::2], self._same_names)
        if pair is None:
            return
        first, second = handful[2 * pair : 2 * pair + 2]
        if first is _ABSENT or second is _ABSENT:
            problem = f"has {'fewer' if first is _ABSENT else 'more'} reads than {self._mate_path}"
        else:
            problem = f"is out of step with {self._mate_path} ({first.id!r} and {second.id!r})"
        remedy = "give the two files of one run, whole and in the same order"
        raise InputError(self._path, f"{problem}; {remedy}", f"read {before // 2 + pair + 1}")


def _join_qualities(records: list[SequenceRecord]) -> str:
    try:
        return "".join(map(_qualities_of, records))
    except TypeError:
        return "".join(record.qualities or chr(NO_QUALITY) * len(record) for record in records)
