"""Finds the locus on which an aligned fragment lies."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

import numpy as np

from bisulfy.arrays import Bytes, Ints
from bisulfy.dna import as_array
from bisulfy.errors import InputError
from bisulfy.formats.contigs import match_contigs
from bisulfy.targets import Targets

# Contigs are laid along one axis, so far apart that no alignment reaches from one to the next.
_CONTIG_STRIDE = 1 << 40
UNKNOWN_STRAND = 2


class LocusMap:
    """The loci and the contigs of an aligned file, on one axis."""

    def __init__(self, targets: Targets, contig_lengths: Mapping[str, int], path: Path) -> None:
        self._loci = targets.loci
        origins = {name: rank * _CONTIG_STRIDE for rank, name in enumerate(targets.contig_lengths)}
        known = match_contigs(contig_lengths, targets.contig_lengths, path, missing_ok=True)
        for name, ours in known.items():
            if contig_lengths[name] != targets.contig_lengths[ours]:
                sizes = f"{contig_lengths[name]:,} bases, not {targets.contig_lengths[ours]:,}"
                remedy = "give the reference that the reads were aligned to"
                raise InputError(path, f"contig {name!r} has {sizes}; {remedy}")
        # The last entry serves records without a contig, whose index is -1.
        self.origins = np.full(len(contig_lengths) + 1, -_CONTIG_STRIDE)
        for index, name in enumerate(contig_lengths):
            if name in known:
                self.origins[index] = origins[known[name]]
        self.starts = np.array([origins[locus.contig] + locus.start for locus in self._loci])
        self.lengths = np.array([len(locus.bases) for locus in self._loci])
        self.ends = self.starts + self.lengths
        self.converted = np.array(
            [
                UNKNOWN_STRAND if locus.converted is None else locus.converted
                for locus in self._loci
            ],
            np.uint8,
        )

    def overlaps(self, loci: Ints, lefts: Ints, rights: Ints) -> Ints:
        """Give the number of bases that each range shares with its locus."""
        shared: Ints = np.minimum(rights, self.ends[loci]) - np.maximum(lefts, self.starts[loci])
        return shared.clip(min=0)

    def nearest(self, lefts: Ints, rights: Ints) -> Ints:
        """Give the locus that each range overlaps most, or any locus if it overlaps none."""
        best: Ints = self.ends[:-1].searchsorted(lefts, "right")
        reaching, loci = np.arange(len(best)), best
        while len(reaching):
            loci = loci + 1
            goes_on = (loci < len(self.starts)) & (
                self.starts.take(loci, mode="clip") < rights[reaching]
            )
            reaching, loci = reaching[goes_on], loci[goes_on]
            ranges = lefts[reaching], rights[reaching]
            better = self.overlaps(loci, *ranges) > self.overlaps(best[reaching], *ranges)
            best[reaching[better]] = loci[better]
        return best

    @cached_property
    def sequence(self) -> tuple[Bytes, Ints]:
        """The loci's bases with an N on both sides of each, and where each locus begins."""
        bases = as_array(b"N".join([b"", *(locus.bases for locus in self._loci), b""]))
        return bases, np.cumsum(self.lengths + 1) - self.lengths
