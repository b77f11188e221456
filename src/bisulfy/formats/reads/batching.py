"""Cuts a source into chunks of reads, with mates side by side and qualities as Phred+33.

A large FASTQ file is cut as raw bytes, which other threads parse, for as long as it is regular.
All else goes through the libraries' records, under the GIL. Every error message comes from there.
"""

import io
import re
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import chain, compress, islice, pairwise, zip_longest
from operator import attrgetter
from pathlib import Path

import numpy as np
from dnaio import SequenceRecord

from bisulfy.core.arrays import Bytes
from bisulfy.core.batches import MAX_READ_LENGTH, NO_QUALITY, PHRED_OFFSET, Chunk, Reads, Strings
from bisulfy.core.dna import as_array
from bisulfy.core.errors import InputError
from bisulfy.core.messages import counted
from bisulfy.formats.pipes import pipe_at
from bisulfy.formats.reads.clones import MOST_CLONE_READS, join_clone_reads, name_primers
from bisulfy.formats.reads.joined import JoinedMates
from bisulfy.formats.reads.raw_fastq import FastqCutter
from bisulfy.formats.reads.records import read_fastq
from bisulfy.formats.reads.sources import HTS_KINDS, Kind, ReadsSource, log
from bisulfy.formats.text import open_binary, share_read

BATCH_BASES = 4_000_000
# Records are handled in handfuls, which stay in the cache and do not rouse the garbage collector.
HANDFUL = 256
HANDFUL_BASES = 500_000
# How many records show what kind of FASTQ a file is.
HEAD_RECORDS = 256
# A smaller file is parsed sooner than it is opened again to be cut.
MIN_RAW_BYTES = 1 << 17
# The qualities of Solexa, and of Illumina before version 1.8.
OLD_OFFSET = 64
LOWEST_OLD_CODE = OLD_OFFSET - 5
# In the old encodings the best base of a run scores within this range. As Phred+33 these codes
# would be Q56 to Q74: above any short-read instrument, and below the best bases of PacBio HiFi.
BEST_OLD_SCORES = range(25, 44)
# Sanger reads reach Q62. Up to there only names of the old form, machine:lane:tile:x:y, can tell.
HIGHEST_SANGER_CODE = PHRED_OFFSET + 62
_OLD_NAME = re.compile(r"[^:]+(:-?\d+){4}(#\w*)?(/\d)?")

# A folder has no kind.
_OF_CLONES = (None, Kind.ZIP, Kind.FASTA, Kind.FASTQ)
_ABSENT = SequenceRecord("\0", "", "")
_name_of = attrgetter("name")
_bases_of = attrgetter("sequence")
_qualities_of = attrgetter("qualities")
_SRA_MATE = re.compile(r"\.\d+\.1$")
_id_of = attrgetter("id")


def read_chunks(
    path: Path, mate_path: Path | None, batch_size: int, *, pooled: bool = False
) -> Generator[Chunk[Reads], None, None]:
    """Give a source's reads in chunks of up to `batch_size` fragments, cut alike every time.

    `pooled` keeps the barcodes that an SFF file would clip off, and a BAM file's read groups.
    """
    sources = [ReadsSource(name, pooled) for name in (path, mate_path) if name is not None]
    with ExitStack() as stack:
        streams = [stack.enter_context(closing(source.records())) for source in sources]
        packer = _Packer(streams, sources[0].kind, path, mate_path)
        done = 0.0
        is_plain = packer.recoding is None and not packer.has_clones
        if is_plain and all(map(_is_large_fastq, sources)):
            files = [stack.enter_context(open_binary(source.path)) for source in sources]
            sources[0].share_read = partial(share_read, files[0])
            numbered = bool(mate_path) and not packer.same_names
            cutter = FastqCutter(files, packer.mates, numbered)
            while raw := cutter.cut(batch_size):
                before, done = done, sources[0].share_read()
                yield Chunk(raw.fragments, done - before, packer.watch(raw.parse, raw.fragments))
            if cutter.is_finished():
                return
            packer.resume(cutter.remainders(), cutter.fragments)
        while reads := packer.pack(batch_size):
            before, done = done, max(done, sources[0].share_read())
            fragments = len(reads.starts) // reads.mates
            yield Chunk(fragments, done - before, packer.watch(reads._replace, fragments))


def _is_large_fastq(source: ReadsSource) -> bool:
    is_large = pipe_at(source.path) is not None or source.path.stat().st_size >= MIN_RAW_BYTES
    return source.kind is Kind.FASTQ and is_large


def _in_turn(streams: Sequence[Iterator[SequenceRecord]]) -> Iterator[SequenceRecord]:
    if len(streams) == 1:
        return streams[0]
    return chain.from_iterable(zip_longest(*streams, fillvalue=_ABSENT))


class _Packer:
    """Checks and packs the records of one source, whose first few show how it is written."""

    def __init__(
        self,
        streams: Sequence[Iterator[SequenceRecord]],
        kind: Kind | None,
        path: Path,
        mate_path: Path | None,
    ) -> None:
        records = _in_turn(streams)
        head = list(islice(records, HEAD_RECORDS))
        self._records: Iterator[SequenceRecord] = chain(head, records)
        self._path, self._mate_path = path, mate_path
        self.mates = 2 if mate_path else 1
        self.has_clones = False
        self.same_names = len({record.id for record in head[:2]}) == 1
        if not mate_path and kind in (Kind.FASTQ, *HTS_KINDS) and _is_interleaved(head):
            log.info("%s holds interleaved pairs.", path)
            self._records, self.mates = _pair_neighbours(self._records), 2
        elif not mate_path and kind in _OF_CLONES and name_primers(head):
            self._join_clones()
        self.recoding = _old_encoding(head) if kind is Kind.FASTQ else None
        if self.recoding is not None:
            log.info("%s has Phred+64 or Solexa qualities.", path)
        self._packed = 0
        self._handful = 16
        self._given = 0
        may_be_joined = head and self.mates == 1 and kind in (Kind.FASTQ, Kind.FASTA)
        self._joined = JoinedMates(_names_and_bases(head), path) if may_be_joined else None

    def _join_clones(self) -> None:
        records = list(islice(self._records, MOST_CLONE_READS + 1))
        if len(records) <= MOST_CLONE_READS and (pairs := join_clone_reads(records)):
            joined = counted(len(records) - len(pairs) // 2, "clone")
            log.info("%s: joined the forward and reverse reads of %s.", self._path, joined)
            records, self.mates, self.has_clones = pairs, 2, True
        self._records = chain(records, self._records)

    def watch(self, parse: Callable[[], Reads], fragments: int) -> Callable[[], Reads]:
        """Have the next chunk checked, once parsed, for mates of the file's first reads."""
        before, self._given = self._given, self._given + fragments
        return partial(self._joined.checked, parse, before) if self._joined else parse

    def resume(self, remainders: Sequence[io.BufferedReader], fragments: int) -> None:
        """Go on with what is left of FASTQ files, from which so many fragments were cut."""
        self._packed = fragments * self.mates
        done, paths = self._packed // len(remainders), filter(None, (self._path, self._mate_path))
        records = _in_turn([*map(partial(read_fastq, done=done), remainders, paths)])
        self._records = _pair_neighbours(records) if len(remainders) < self.mates else records

    def pack(self, batch_size: int) -> Reads | None:
        names, bases, qualities = io.BytesIO(), io.BytesIO(), io.BytesIO()
        lengths: list[int] = []
        wanted = batch_size * self.mates
        while bases.tell() < BATCH_BASES and (
            handful := list(islice(self._records, min(self._handful, wanted - len(lengths))))
        ):
            if self._mate_path:
                self._check_mates(handful, self._packed + len(lengths))
            lengths += map(len, handful)
            lines = "\n".join(map(_name_of, handful[:: self.mates])) + "\n"
            names.write(lines.encode(errors="replace"))
            added = bases.write("".join(map(_bases_of, handful)).encode())
            qualities.write(_join_qualities(handful).encode())
            # An even number, which keeps pairs whole.
            self._handful = min(HANDFUL, HANDFUL_BASES * len(handful) // (added + 1) // 2 * 2 + 2)
        if not lengths:
            return None
        return self._as_reads(names.getvalue(), bases.getvalue(), qualities.getvalue(), lengths)

    def _as_reads(self, lines: bytes, bases: bytes, codes: bytes, lengths: list[int]) -> Reads:
        sizes = np.fromiter(lengths, np.int64, len(lengths))
        ends = np.cumsum(sizes)
        if sizes.max() > MAX_READ_LENGTH:
            problem = f"is longer than {MAX_READ_LENGTH:,} bases; is this a reference, not reads?"
            raise self._error(problem, int(np.argmax(sizes > MAX_READ_LENGTH)))
        scores = as_array(codes if self.recoding is None else codes.translate(self.recoding.data))
        if scores.min(initial=NO_QUALITY) < PHRED_OFFSET:
            problem = "has qualities unlike those before it, or invalid; write them as Phred+33"
            raise self._error(problem, int(ends.searchsorted(scores.argmin(), "right")))
        self._packed += len(lengths)
        breaks = np.flatnonzero(as_array(lines) == ord("\n"))
        names = Strings(as_array(lines), np.append(0, breaks[:-1] + 1), breaks)
        return Reads(as_array(bases), scores, ends - sizes, ends, self.mates, names)

    def _error(self, problem: str, read: int) -> InputError:
        fragment, mate = divmod(self._packed + read, self.mates)
        path = self._mate_path if mate and self._mate_path else self._path
        return InputError(path, problem, f"read {fragment + 1}")

    def _check_mates(self, handful: list[SequenceRecord], before: int) -> None:
        pair = _first_out_of_step(handful[::2], handful[1::2], self.same_names)
        if pair is None:
            return
        first, second = handful[2 * pair : 2 * pair + 2]
        if first is _ABSENT or second is _ABSENT:
            problem = f"has {'fewer' if first is _ABSENT else 'more'} reads than {self._mate_path}"
        else:
            problem = f"is out of step with {self._mate_path} ({first.id!r} and {second.id!r})"
        remedy = "give the two files of one run, whole and in the same order"
        raise InputError(self._path, f"{problem}; {remedy}", f"read {before // 2 + pair + 1}")


def _names_and_bases(records: list[SequenceRecord]) -> Reads:
    bases = Strings.of([record.sequence.encode() for record in records])
    names = Strings.of([record.name.encode(errors="replace") for record in records])
    return Reads(bases.text, *bases, 1, names)


def _join_qualities(records: list[SequenceRecord]) -> str:
    try:
        return "".join(map(_qualities_of, records))
    except TypeError:
        return "".join(record.qualities or chr(NO_QUALITY) * len(record) for record in records)


def _is_interleaved(head: Sequence[SequenceRecord]) -> bool:
    """Tell whether a file that starts with these records holds mates side by side."""
    alike = compress(pairwise(head), map(SequenceRecord.is_mate, head, head[1:]))
    if not any(_are_surely_mates(*pair) for pair in alike):
        return False
    # Where many reads share a name, names tell nothing.
    return max(Counter(map(_id_of, head)).values()) <= 2


def _first_out_of_step(
    firsts: Sequence[SequenceRecord], seconds: Sequence[SequenceRecord], same_names: bool
) -> int | None:
    """Give the first place at which two files' reads are not mates, if there is one.

    Where mates have the `same_names`, a last digit of 1 or 2 is part of the name.
    """
    if same_names and list(map(_id_of, firsts)) == list(map(_id_of, seconds)):
        return None
    verdicts = list(
        map(_are_surely_mates if same_names else SequenceRecord.is_mate, firsts, seconds)
    )
    return None if all(verdicts) else verdicts.index(False)


def _pair_neighbours(records: Iterator[SequenceRecord]) -> Iterator[SequenceRecord]:
    """Pass on interleaved records, with an empty mate for each that has lost its own."""
    waiting = None
    for record in records:
        if waiting is None:
            waiting = record
        elif _are_surely_mates(waiting, record):
            yield from (record, waiting) if waiting.id.endswith("/2") else (waiting, record)
            waiting = None
        else:
            yield from (waiting, waiting[:0])
            waiting = record
    if waiting is not None:
        yield from (waiting, waiting[:0])


def _are_surely_mates(first: SequenceRecord, second: SequenceRecord) -> bool:
    """Be stricter than `is_mate`, for which the single reads SRR7.1 and SRR7.2 are a pair."""
    if not first.is_mate(second):
        return False
    name = first.id
    return name == second.id or name[-2:-1] == "/" or bool(_SRA_MATE.search(name))


def _old_encoding(records: Sequence[SequenceRecord]) -> Bytes | None:
    """Give a table from these records' quality codes to Phred+33, unless they are that already."""
    codes = np.frombuffer("".join(record.qualities or "" for record in records).encode(), np.uint8)
    if not codes.size or codes.min() < LOWEST_OLD_CODE:
        return None
    if int(codes.max()) - OLD_OFFSET not in BEST_OLD_SCORES:
        return None
    has_old_name = any(map(_OLD_NAME.fullmatch, records[0].name.split()))
    if codes.max() <= HIGHEST_SANGER_CODE and not has_old_name:
        return None
    scores = np.arange(256.0) - OLD_OFFSET
    if codes.min() < OLD_OFFSET:
        # Solexa scored the odds of an error, not its probability.
        scores = 10 * np.log10(1 + 10 ** (scores / 10))
    table: Bytes = (scores.round().clip(0) + PHRED_OFFSET).astype(np.uint8)
    table[:LOWEST_OLD_CODE] = 0
    return table
