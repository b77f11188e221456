"""Turns a reference's letters into contigs and loci, and recognises those already converted."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from bisulfy.core.arrays import StrPath
from bisulfy.core.dna import CLEAN, Strand
from bisulfy.formats.reference import (
    ContigLetters,
    Span,
    Wanted,
    parse_records,
    read_records,
    read_spans,
)
from bisulfy.targets.panel import Locus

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
_BASES = {
    None: CLEAN.tobytes(),
    Strand.TOP: bytes.maketrans(b"Y", b"C").translate(CLEAN.tobytes()),
    Strand.BOTTOM: bytes.maketrans(b"R", b"G").translate(CLEAN.tobytes()),
}


@dataclass(frozen=True, slots=True)
class Contig:
    """A sequence of A, C, G, T and N. `converted` names its strand if it came already converted."""

    name: str
    bases: bytes
    converted: Strand | None = None


def read_contigs(path: StrPath) -> Iterator[Contig]:
    """Read a reference file. A bare sequence is named after the file."""
    yield from map(_contig, read_records(path))


def parse_contigs(text: str, name: str = "sequence") -> Iterator[Contig]:
    """Read a reference from text. `name` stands for the file, in errors and for a bare sequence."""
    yield from map(_contig, parse_records(io.StringIO(text, newline=None), name))


def read_regions(path: StrPath, wanted: Wanted) -> tuple[dict[str, int], list[Locus]]:
    """Give the length of every contig, and the wanted spans, in the order of the reference."""

    def with_beginning(name: str) -> list[Span]:
        return [(0, JUDGED_BASES), *spans] if (spans := wanted(name)) else []

    lengths, loci = {}, []
    for name, length, pieces in read_spans(path, with_beginning):
        lengths[name] = length
        converted = _converted_strand(pieces[0]) if pieces else None
        loci += [
            Locus(name, start, _to_bases(letters, converted), converted)
            for (start, _), letters in zip(wanted(name), pieces[1:], strict=True)
            if letters
        ]
    return lengths, loci


def _contig(record: ContigLetters) -> Contig:
    beginning = b""
    while len(beginning) < JUDGED_BASES and (piece := next(record.pieces, b"")):
        beginning += piece
    converted = _converted_strand(beginning)
    buffer = io.BytesIO()  # Unlike join, this never holds a chromosome twice.
    buffer.writelines(_to_bases(piece, converted) for piece in chain([beginning], record.pieces))
    return Contig(record.name, buffer.getvalue(), converted)


def _converted_strand(letters: bytes) -> Strand | None:
    """Name the converted strand of a contig in IUPAC letters, if it has one."""
    letters = letters[:JUDGED_BASES]
    if _is_converted(letters):
        return Strand.TOP
    return Strand.BOTTOM if _is_converted(letters.translate(_COMPLEMENT)[::-1]) else None


def _to_bases(letters: bytes, converted: Strand | None) -> bytes:
    """Turn IUPAC letters into A, C, G, T and N, restoring the CpGs of a converted strand."""
    return letters.translate(_BASES[converted])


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
