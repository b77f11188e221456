"""Reads references: FASTA, GenBank or bare sequence, one contig at a time."""

import io
import string
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, groupby
from operator import itemgetter
from typing import NamedTuple, TextIO, TypeAlias

from bisulfy.core.arrays import StrPath
from bisulfy.core.dna import Strand
from bisulfy.core.errors import InputError
from bisulfy.formats.converted import JUDGED_BASES, converted_strand, to_bases
from bisulfy.formats.names import sample_name
from bisulfy.formats.text import open_text

BLOCK_CHARACTERS = 1 << 18
IUPAC = b"ACGTNRYSWKMBDHVX"

# Gives a letter of DNA or RNA as DNA in upper case, and 0 for any other byte.
_AS_DNA = bytes(byte * (byte in IUPAC) for byte in bytes(range(256)).upper().replace(b"U", b"T"))
# Sequence pasted from a database comes with spaces and position numbers.
_LAYOUT = (string.whitespace + string.digits + "\xa0").encode("latin-1")
_FORMATS = "give DNA as FASTA, GenBank or bare sequence"

# A piece of sequence, with the name and the place of its header.
_Piece: TypeAlias = tuple[tuple[str, str], bytes]


class Record(NamedTuple):
    """A contig as it is being read: IUPAC letters in pieces, which may be left unread."""

    name: str
    converted: Strand | None
    pieces: Iterator[bytes]


@dataclass(frozen=True, slots=True)
class Contig:
    """A sequence of A, C, G, T and N. `converted` names its strand if it came already converted."""

    name: str
    bases: bytes
    converted: Strand | None = None


def read_contigs(path: StrPath) -> Iterator[Contig]:
    """Read a reference file. A bare sequence is named after the file."""
    yield from map(_contig, read_records(path))


def read_records(path: StrPath) -> Iterator[Record]:
    """Read a reference file without ever holding a whole contig."""
    with open_text(path) as text:
        yield from _records(text, path)


def parse_contigs(text: str, name: str = "sequence") -> Iterator[Contig]:
    """Read a reference from text. `name` stands for the file, in errors and for a bare sequence."""
    yield from map(_contig, _records(io.StringIO(text, newline=None), name))


def _records(text: TextIO, path: StrPath) -> Iterator[Record]:
    blocks = _blocks(text)
    first = next(blocks, "")
    if first.lstrip().startswith("LOCUS"):
        pieces = _genbank_pieces(first + "".join(blocks), path)
    else:
        pieces = _fasta_pieces(chain([first], blocks), path)
    names: set[str] = set()
    for (name, place), group in groupby(pieces, key=itemgetter(0)):
        if name in names:
            problem = f"two sequences are named {name!r}; give each header its own first word"
            raise InputError(path, problem, place)
        names.add(name)
        yield _record(name, map(itemgetter(1), group), path, place)
    if not names:
        raise InputError(path, f"holds no sequence; {_FORMATS}")


def _blocks(text: TextIO) -> Iterator[str]:
    # Reading on to the end of the line keeps headers whole.
    while block := text.read(BLOCK_CHARACTERS) + text.readline(BLOCK_CHARACTERS):
        # Files joined by cat each bring their byte-order mark.
        yield block.replace("\ufeff", "")


def _record(name: str, pieces: Iterator[bytes], path: StrPath, place: str) -> Record:
    beginning = b""
    for piece in pieces:
        beginning += piece
        if len(beginning) >= JUDGED_BASES:
            break
    if not beginning:
        raise InputError(path, f"{name!r} has no bases; add them or remove its header", place)
    return Record(name, converted_strand(beginning), chain([beginning], pieces))


def _fasta_pieces(blocks: Iterator[str], path: StrPath) -> Iterator[_Piece]:
    header = None
    line = 1
    for block in blocks:
        start = 0
        while start < len(block):
            if block[start] == ">":
                end = block.find("\n", start) + 1 or len(block)
                words = block[start + 1 : end].split() or [sample_name(path)]
                header = (words[0], f"line {line}")
                yield header, b""
            else:
                # Files joined by cat may have a header in the middle of a line.
                end = found if (found := block.find(">", start)) >= 0 else len(block)
                if letters := _letters(block[start:end], path, line):
                    header = header or (sample_name(path), f"line {line}")
                    yield header, letters
            line += block.count("\n", start, end)
            start = end


def _genbank_pieces(text: str, path: StrPath) -> Iterator[_Piece]:
    from Bio import SeqIO

    if not text.rstrip().endswith("//"):
        raise InputError(path, "is cut short, as GenBank records end in //; save it again")
    try:
        # Biopython warns of faults in the annotation, which we do not use.
        with warnings.catch_warnings(action="ignore"):
            records = list(SeqIO.parse(io.StringIO(text.lstrip()), "genbank"))
    except Exception as error:  # Biopython has no error class for malformed records.
        raise InputError(path, "is not valid GenBank; save it as FASTA") from error
    for number, record in enumerate(records, start=1):
        # Plasmid editors fill the accession with a placeholder.
        name = record.id if any(map(str.isdigit, record.id)) else record.name
        sequence = str(record.seq) if record.seq.defined else ""
        yield (name, f"record {number}"), _letters(sequence, path, None)


def _letters(text: str, path: StrPath, line: int | None) -> bytes:
    """Give the IUPAC letters of lines of sequence, in upper case."""
    letters = text.encode("latin-1", "replace").translate(_AS_DNA, _LAYOUT)
    if 0 in letters:
        allowed = (IUPAC + IUPAC.lower() + _LAYOUT + b"Uu").decode("latin-1")
        index = len(text) - len(text.lstrip(allowed))
        place = "" if line is None else f"line {line + text.count(chr(10), 0, index)}"
        raise InputError(path, f"{text[index]!r} is not a base; {_FORMATS}", place)
    return letters


def _contig(record: Record) -> Contig:
    buffer = io.BytesIO()  # Unlike join, this never holds a chromosome twice.
    buffer.writelines(to_bases(piece, record.converted) for piece in record.pieces)
    return Contig(record.name, buffer.getvalue(), record.converted)
