"""Cuts regions out of a reference that may be a whole genome."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import TypeAlias

from bisulfy.core.arrays import StrPath
from bisulfy.core.dna import Strand
from bisulfy.core.errors import InputError
from bisulfy.formats.converted import JUDGED_BASES, converted_strand, to_bases
from bisulfy.formats.reference import IUPAC, read_records
from bisulfy.formats.text import check_file
from bisulfy.targets.panel import Locus

# Below this, reading the whole file is as quick as using its index, and cannot be out of date.
MIN_INDEXED_BYTES = 1 << 20

Span: TypeAlias = tuple[int, int]
# Gives the spans wanted of a contig: in order and apart, but they may pass its end.
Wanted: TypeAlias = Callable[[str], Sequence[Span]]
# A contig's name, its length, its converted strand, and the letters of each span.
_Cut: TypeAlias = tuple[str, int, Strand | None, list[bytes]]


def read_regions(path: StrPath, wanted: Wanted) -> tuple[dict[str, int], list[Locus]]:
    """Give the length of every contig, and the wanted spans, in the order of the reference."""
    lengths, loci = {}, []
    cuts = _cut_indexed(path, wanted) if _has_index(path) else _cut_streamed(path, wanted)
    for name, length, converted, pieces in cuts:
        lengths[name] = length
        loci += [
            Locus(name, start, to_bases(letters, converted), converted)
            for (start, _), letters in zip(wanted(name), pieces, strict=True)
            if letters
        ]
    return lengths, loci


def is_longer(path: StrPath, limit: int) -> bool:
    """Tell whether a reference has more bases than `limit`, reading no further than that."""
    total = 0
    for piece in chain.from_iterable(record.pieces for record in read_records(path)):
        total += len(piece)
        if total > limit:
            return True
    return False


def _cut_streamed(path: StrPath, wanted: Wanted) -> Iterator[_Cut]:
    for name, converted, pieces in read_records(path):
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
                parts[index].append(piece[max(start - offset, 0) : end - offset])
            offset += len(piece)
        yield name, offset, converted, [b"".join(part) for part in parts]


def _has_index(path: StrPath) -> bool:
    check_file(path)
    status = Path(path).stat()
    with Path(path).open("rb") as file:
        is_plain = file.read(1) == b">"
    indexes = [Path(f"{path}.fai")] + ([] if is_plain else [Path(f"{path}.gzi")])
    return status.st_size >= MIN_INDEXED_BYTES and all(
        index.is_file() and index.stat().st_mtime >= status.st_mtime for index in indexes
    )


def _cut_indexed(path: StrPath, wanted: Wanted) -> Iterator[_Cut]:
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
                converted = None
                if spans:
                    # Another file's index puts a line end or a header at one of a contig's ends.
                    fetch(name, max(length - JUDGED_BASES, 0), length)
                    converted = converted_strand(fetch(name, 0, min(JUDGED_BASES, length)))
                yield name, length, converted, [fetch(name, *span) for span in spans]
    except (OSError, ValueError) as error:
        problem = "does not fit its .fai index; remove that, or make it again with samtools faidx"
        raise InputError(path, problem) from error
