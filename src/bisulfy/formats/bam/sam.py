"""Reads SAM as people save it: with blank lines, in any encoding, or without its header.

htslib refuses each of these, so the lines are read here, and it parses them one by one.
"""

import re
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from bisulfy.core.errors import InputError
from bisulfy.formats.contigs import contig_key, match_contigs

if TYPE_CHECKING:
    from pysam import AlignedSegment

# Stands for every contig that neither a header nor the reference lists. No FASTA name has a space.
_ELSEWHERE = {"not listed": (1 << 31) - 1}
_CONTIG, _POSITION, _MATE_CONTIG = 2, 3, 6


class SamText:
    """An open SAM file, with those attributes of pysam's files that we use.

    If its header lists no contigs, they are those of `reference_lengths`, in any spelling.
    """

    is_bam = is_cram = False

    def __init__(self, text: TextIO, path: Path, reference_lengths: Mapping[str, int]) -> None:
        self.text, self._path = text, path
        lines = ((number, line) for number, line in enumerate(text, start=1) if not line.isspace())
        header, first = [], []
        for number, line in lines:
            if not line.startswith("@"):
                first.append((number, line))
                break
            header.append(line)
        self.header, self._lines = "".join(header), chain(first, lines)
        listed = self._listed_contigs(header)
        self._reference = reference_lengths if first and not listed else None
        self._contigs = listed if self._reference is None else {**self._reference, **_ELSEWHERE}
        self.references, self.lengths = tuple(self._contigs), tuple(self._contigs.values())
        self.nreferences = len(self._contigs)

    def records(self) -> Iterator["AlignedSegment"]:
        """Give the records, which can be done once."""
        from pysam import AlignedSegment, AlignmentHeader

        header = AlignmentHeader.from_references(self.references, self.lengths)
        lines = self._lines if self._reference is None else self._respelt(self._reference)
        for number, line in lines:
            try:
                yield AlignedSegment.fromstring(line.rstrip("\t\n"), header)
            except ValueError as error:
                problem = "is cut short or is not a SAM record; copy or write it again"
                raise InputError(self._path, problem, f"line {number}") from error

    def _listed_contigs(self, header: list[str]) -> dict[str, int]:
        contigs = {}
        for line in header:
            if line.startswith("@SQ\t"):
                name, length = re.search("\tSN:([^\t\n]+)", line), re.search(r"\tLN:(\d+)", line)
                if not name or not length or not 0 < int(length[1]) < 1 << 31:
                    raise InputError(self._path, "has an @SQ line without SN and LN; mend it")
                contigs[name[1]] = int(length[1])
        return contigs

    def _respelt(self, reference: Mapping[str, int]) -> Iterator[tuple[int, str]]:
        """Give lines with the reference's names. Only they can show that it is the wrong one."""
        (elsewhere,) = _ELSEWHERE
        by_key = {contig_key(name): name for name in reference}
        spellings = {"*": "*", "=": "="}
        for number, line in self._lines:
            fields = line.split("\t", _MATE_CONTIG + 1)
            if len(fields) > _MATE_CONTIG and fields[_POSITION].isdecimal():
                for column in (_CONTIG, _MATE_CONTIG):
                    if (name := fields[column]) not in spellings:
                        known = name if name in reference else by_key.get(contig_key(name))
                        spellings[name] = known or elsewhere
                    fields[column] = spellings[name]
                if int(fields[_POSITION]) > self._contigs.get(fields[_CONTIG], 1 << 31):
                    problem = f"lies past the end of {fields[_CONTIG]!r}"
                    remedy = "give the reference that the reads were aligned to"
                    raise InputError(self._path, f"{problem}; {remedy}", f"line {number}")
            yield number, "\t".join(fields)
        if reference:
            match_contigs(list(spellings)[2:], reference, self._path, missing_ok=True)
