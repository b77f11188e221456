"""What reads are aligned to, and where in it CpGs are called. Ranges are 0-based, half-open."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from bisulfy.core.arrays import Bytes, Ints
from bisulfy.core.dna import Strand, as_array


@dataclass(frozen=True, slots=True)
class Locus:
    """A stretch of a contig's plus strand. Loci never overlap.

    `converted` names the strand of a reference that came already converted.
    """

    contig: str
    start: int
    bases: bytes
    converted: Strand | None = None


@dataclass(frozen=True, slots=True)
class Amplicon:
    """A PCR product or capture region, in contig positions. Its insert lies between its primers.

    Where the primers are not known, the insert is the whole amplicon.
    """

    name: str
    locus: int
    start: int
    end: int
    insert_start: int
    insert_end: int


@dataclass(frozen=True, slots=True)
class Targets:
    """Loci in the order of the reference, and amplicons ordered by locus, start and end."""

    loci: list[Locus]
    amplicons: list[Amplicon]
    contig_lengths: dict[str, int]

    def bases_of(self, amplicon: Amplicon) -> bytes:
        locus = self.loci[amplicon.locus]
        return locus.bases[amplicon.start - locus.start : amplicon.end - locus.start]


_SPACER = b"N" * 8


class Panel(NamedTuple):
    """The plus strand of all loci, with spacers. Locus `i` is `bases[starts[i]:ends[i]]`."""

    bases: Bytes
    starts: Ints
    ends: Ints

    @classmethod
    def of(cls, targets: Targets) -> Self:
        sequences = [locus.bases for locus in targets.loci]
        lengths = np.array([len(sequence) for sequence in sequences], np.int64)
        ends = np.cumsum(lengths + len(_SPACER))
        return cls(as_array(_SPACER.join([b"", *sequences, b""])), ends - lengths, ends)

    def shifts(self, targets: Targets) -> Ints:
        """Give, for each locus, what turns a position in the panel into one in its contig."""
        return np.array([locus.start for locus in targets.loci], np.int64) - self.starts

    def locate(self, targets: Targets, field: str) -> Ints:
        """Give one position of every amplicon, such as its "start", in the panel."""
        positions = np.array([getattr(amplicon, field) for amplicon in targets.amplicons], np.int64)
        return positions - self.shifts(targets)[[amplicon.locus for amplicon in targets.amplicons]]
