"""Turns a reference's letters into contigs and loci, and recognises those already converted."""

import io
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

from bisulfy.core.arrays import StrPath
from bisulfy.core.dna import CLEAN, C, G, Strand, as_array
from bisulfy.formats.reference import (
    ContigLetters,
    Span,
    Wanted,
    parse_records,
    read_records,
    read_spans,
)
from bisulfy.targets.panel import SPACER, Amplicon, Locus, Targets, view_loci

# A contig is judged by this much of its beginning.
JUDGED_BASES = 100_000
# How likely, at most, ordinary DNA is to pass for converted.
CHANCE = 1e-4
# The share of C among the pyrimidines of ordinary DNA that is poor in C.
C_SHARE = 0.25
# The share of Cs that a G follows, in ordinary DNA that is rich in CpGs.
G_SHARE = 0.5
# Further CpGs are no further evidence, as a repeat such as (CGG)n has any number.
TELLING_CPGS = 5

_COMPLEMENT = bytes.maketrans(b"ACGTRY", b"TGCAYR")
# On a converted strand, Y at a CpG only says that its methylation is unknown.
_RESTORE_CPGS = {
    Strand.TOP: bytes.maketrans(b"Y", b"C"),
    Strand.BOTTOM: bytes.maketrans(b"R", b"G"),
}
# N is left out: it says that nothing is known, and not that the base varies.
_CODES_FOR_C, _CODES_FOR_G = as_array(b"CYSMBHV"), as_array(b"GRSKBDV")


@dataclass(frozen=True, slots=True)
class Contig:
    """A sequence of A, C, G, T and N. Its other fields are those of a `Locus`."""

    name: str
    bases: bytes
    converted: Strand | None = None
    coded_cpgs: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class ContigStream:
    """A contig as it is being read: A, C, G, T and N in pieces, which may be left unread."""

    name: str
    pieces: Iterable[bytes]
    converted: Strand | None


def read_contigs(path: StrPath) -> Iterator[Contig]:
    """Read a reference file. A bare sequence is named after the file."""
    yield from map(_contig, read_records(path))


def stream_contigs(path: StrPath) -> Iterator[ContigStream]:
    """Read a reference file without ever holding a whole contig."""
    for name, pieces in read_records(path):
        beginning = _beginning(pieces)
        bases = (piece.translate(CLEAN.data) for piece in chain([beginning], pieces))
        yield ContigStream(name, bases, _converted_strand(beginning))


def parse_contigs(text: str, name: str = "sequence") -> Iterator[Contig]:
    """Read a reference from text. `name` stands for the file, in errors and for a bare sequence."""
    yield from map(_contig, parse_records(io.StringIO(text, newline=None), name))


def read_whole(path: StrPath, check_size: Callable[[int], None]) -> Targets:
    """Make a target of each sequence. `check_size` hears of the bases so far, before they are kept.

    All go straight into one buffer, which grows in place, so a genome is never held twice.
    """
    buffer, loci, lengths, total = io.BytesIO(), [], {}, 0

    def checked(pieces: Iterator[bytes]) -> Iterator[bytes]:
        nonlocal total
        for piece in pieces:
            check_size(total := total + len(piece))
            yield piece

    for name, pieces in read_records(path):
        buffer.write(SPACER)
        start = buffer.tell()
        loci.append(Locus(name, 0, b"", *_write_contig(checked(pieces), buffer)))
        lengths[name] = buffer.tell() - start
    buffer.write(SPACER)
    joined = as_array(buffer.getvalue())
    amplicons = [
        Amplicon(name, number, 0, length, 0, length)
        for number, (name, length) in enumerate(lengths.items())
    ]
    return Targets(view_loci(loci, lengths, joined), amplicons, lengths, joined=joined)


def read_regions(path: StrPath, wanted: Wanted) -> tuple[dict[str, int], list[Locus]]:
    """Give the length of every contig, and the wanted spans, in the order of the reference."""

    def with_beginning(name: str) -> list[Span]:
        return [(0, JUDGED_BASES), *spans] if (spans := wanted(name)) else []

    lengths, loci = {}, []
    for name, length, pieces in read_spans(path, with_beginning):
        lengths[name] = length
        converted = _converted_strand(pieces[0]) if pieces else None
        for (start, _), letters in zip(wanted(name), pieces[1:], strict=True):
            if letters:
                coded_cpgs = _write_bases([letters], converted, buffer := io.BytesIO())
                loci.append(Locus(name, start, buffer.getvalue(), converted, coded_cpgs))
    return lengths, loci


def _contig(record: ContigLetters) -> Contig:
    buffer = io.BytesIO()  # Unlike join, this never holds a chromosome twice.
    converted, coded_cpgs = _write_contig(record.pieces, buffer)
    return Contig(record.name, buffer.getvalue(), converted, coded_cpgs)


def _write_contig(
    pieces: Iterator[bytes], buffer: io.BytesIO
) -> tuple[Strand | None, tuple[int, ...]]:
    """Add a contig's bases to `buffer`. Give its converted strand and its coded CpGs."""
    beginning = _beginning(pieces)
    converted = _converted_strand(beginning)
    return converted, _write_bases(chain([beginning], pieces), converted, buffer)


def _beginning(pieces: Iterator[bytes]) -> bytes:
    beginning = b""
    while len(beginning) < JUDGED_BASES and (piece := next(pieces, b"")):
        beginning += piece
    return beginning


def _converted_strand(letters: bytes) -> Strand | None:
    """Name the converted strand of a contig in IUPAC letters, if it has one."""
    letters = letters[:JUDGED_BASES]
    if _is_converted(letters):
        return Strand.TOP
    return Strand.BOTTOM if _is_converted(letters.translate(_COMPLEMENT)[::-1]) else None


def _write_bases(
    pieces: Iterable[bytes], converted: Strand | None, buffer: io.BytesIO
) -> tuple[int, ...]:
    """Write IUPAC letters as A, C, G, T and N, and give the CpGs that a code hides."""
    coded_cpgs, previous, start = list[int](), b"", buffer.tell()
    for piece in pieces:
        letters = piece.translate(_RESTORE_CPGS[converted]) if converted is not None else piece
        bases = letters.translate(CLEAN.data)
        if bases != letters or previous not in b"ACGTN":
            offset = buffer.tell() - start - len(previous)
            coded_cpgs += [offset + at for at in _find_coded_cpgs(previous + letters)]
        buffer.write(bases)
        previous = letters[-1:]
    return tuple(coded_cpgs)


def _find_coded_cpgs(letters: bytes) -> list[int]:
    first, second = as_array(letters)[:-1], as_array(letters)[1:]
    may_be_cpg = np.isin(first, _CODES_FOR_C) & np.isin(second, _CODES_FOR_G)
    is_plain = (first == C) & (second == G)
    return list(map(int, np.flatnonzero(may_be_cpg & ~is_plain)))


def _is_converted(letters: bytes) -> bool:
    """Tell whether C stands only in CpGs, in a sequence too long for that to be chance."""
    if re.search(rb"[CY][ACTY]", letters):
        return False
    if b"YG" in letters:
        return True
    cpgs, thymines = letters.count(b"CG"), letters.count(b"T")
    if not cpgs:
        return False
    no_c_among_t = (1 - C_SHARE) ** thymines
    # DNA that is rich in A and T may lack C too, but then it has few G as well.
    no_c_beside_g = (1 - thymines / len(letters)) ** (letters.count(b"G") - cpgs)
    return max(no_c_among_t, no_c_beside_g) * G_SHARE ** min(cpgs, TELLING_CPGS) < CHANCE
