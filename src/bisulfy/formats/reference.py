"""Reads the IUPAC letters of a reference: FASTA, GenBank or bare, streamed or by its index."""

import io
import string
import warnings
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple, TextIO, TypeAlias

from bisulfy.core.arrays import StrPath
from bisulfy.core.errors import InputError
from bisulfy.formats.fasta import read_blocks, split_at_headers
from bisulfy.formats.names import sample_name
from bisulfy.formats.text import check_file, open_text

IUPAC = b"ACGTNRYSWKMBDHVX"
# Below this, reading the whole file is as quick as using its index, and cannot be out of date.
MIN_INDEXED_BYTES = 1 << 20
# So much of each end of a contig shows whether an index is the file's own.
CHECKED_BASES = 100_000

Span: TypeAlias = tuple[int, int]
# Gives the spans wanted of a contig: in order of their starts. They may pass its end.
Wanted: TypeAlias = Callable[[str], Sequence[Span]]

# Gives a letter of DNA or RNA as DNA in upper case, and 0 for any other byte.
_AS_DNA = bytes(byte * (byte in IUPAC) for byte in bytes(range(256)).upper().replace(b"U", b"T"))
# Sequence pasted from a database comes with spaces and position numbers.
_LAYOUT = (string.whitespace + string.digits + "\xa0").encode("latin-1")
_FORMATS = "give DNA as FASTA, GenBank or bare sequence"
# A piece of sequence, with the name and the place of its header.
_Piece: TypeAlias = tuple[tuple[str, str], bytes]


class ContigLetters(NamedTuple):
    """A contig as it is being read: IUPAC letters in pieces, which may be left unread."""

    name: str
    pieces: Iterator[bytes]


def read_records(path: StrPath) -> Iterator[ContigLetters]:
    """Read a reference file without ever holding a whole contig."""
    with open_text(path) as text:
        yield from parse_records(text, path)


def parse_records(text: TextIO, path: StrPath) -> Iterator[ContigLetters]:
    """Read a reference from text. `path` names it in errors, and names a bare sequence."""
    blocks = read_blocks(text)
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
        letters = filter(None, map(itemgetter(1), group))
        if not (beginning := next(letters, b"")):
            raise InputError(path, f"{name!r} has no bases; add them or remove its header", place)
        yield ContigLetters(name, chain([beginning], letters))
    if not names:
        raise InputError(path, f"holds no sequence; {_FORMATS}")


def _fasta_pieces(blocks: Iterator[str], path: StrPath) -> Iterator[_Piece]:
    current, line = None, 1
    for header, text in split_at_headers(blocks):
        if header is not None:
            current = ((header.split() or [sample_name(path)])[0], f"line {line}")
            yield current, b""
        if letters := _letters(text, path, line):
            current = current or (sample_name(path), f"line {line}")
            yield current, letters
        line += text.count("\n")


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


class ContigSpans(NamedTuple):
    """The letters of the spans that were wanted of a contig."""

    name: str
    length: int
    letters: list[bytes]


def read_spans(path: StrPath, wanted: Wanted) -> Iterator[ContigSpans]:
    """Cut spans out of a reference that may be a whole genome. Every contig is given, in order."""
    return _cut_indexed(path, wanted) if _has_index(path) else _cut_streamed(path, wanted)


def _cut_streamed(path: StrPath, wanted: Wanted) -> Iterator[ContigSpans]:
    for name, pieces in read_records(path):
        spans = wanted(name)
        parts: list[list[bytes]] = [[] for _ in spans]
        offset = first = 0
        for piece in pieces:
            while first < len(spans) and spans[first][1] <= offset:
                first += 1
            for index in range(first, len(spans)):
                start, end = spans[index]
                if start >= offset + len(piece):
                    break
                parts[index].append(piece[max(start - offset, 0) : max(end - offset, 0)])
            offset += len(piece)
        yield ContigSpans(name, offset, [b"".join(part) for part in parts])


def _has_index(path: StrPath) -> bool:
    check_file(path)
    status = Path(path).stat()
    with Path(path).open("rb") as file:
        is_plain = file.read(1) == b">"
    indexes = [Path(f"{path}.fai")] + ([] if is_plain else [Path(f"{path}.gzi")])
    return status.st_size >= MIN_INDEXED_BYTES and all(
        index.is_file() and index.stat().st_mtime >= status.st_mtime for index in indexes
    )


def _cut_indexed(path: StrPath, wanted: Wanted) -> Iterator[ContigSpans]:
    import pysam

    def fetch(name: str, start: int, end: int) -> bytes:
        letters = fasta.fetch(name, start, end).upper().encode()
        if len(letters) != end - start or letters.translate(None, IUPAC + b"U"):
            raise ValueError
        return letters

    try:
        with pysam.FastaFile(str(path)) as fasta:
            for name, length in zip(fasta.references, fasta.lengths, strict=True):
                spans = [(min(start, length), min(end, length)) for start, end in wanted(name)]
                if spans:
                    # Another file's index puts a line end or a header at one of a contig's ends.
                    fetch(name, max(length - CHECKED_BASES, 0), length)
                    fetch(name, 0, min(CHECKED_BASES, length))
                yield ContigSpans(name, length, [fetch(name, *span) for span in spans])
    except (OSError, ValueError) as error:
        problem = "does not fit its .fai index; remove that, or make it again with samtools faidx"
        raise InputError(path, problem) from error
