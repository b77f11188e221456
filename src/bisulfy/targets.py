"""What reads are aligned to, and where in it CpGs are called. Ranges are 0-based, half-open."""

from dataclasses import dataclass

from bisulfy.dna import Strand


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
