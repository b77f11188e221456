"""What is sequenced: random targets, and the methylation of their CpGs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from bisulfy.core.arrays import Bools, Bytes, Floats, Ints
from bisulfy.core.dna import Strand, T, as_array, find_cpgs
from bisulfy.targets.panel import Amplicon, Locus, Targets

FLANK = 50
DECOY_LENGTH = 200_000
_BOTTOM_SHARE = 1 / 3
_CPGS_PER_DOMAIN = 16


class Composition(NamedTuple):
    """The GC content of random sequence, and the share of its CpGs that then mutate to TpG."""

    gc: float
    cpg_loss: float


ISLAND, BULK_GENOME = Composition(0.62, 0.3), Composition(0.42, 0.8)


@dataclass(frozen=True, eq=False)
class SimulatedPanel:
    """Targets, and the strand from which each amplicon is amplified."""

    targets: Targets
    strands: Sequence[Strand]

    @cached_property
    def bases(self) -> Bytes:
        """The loci end to end, and then a decoy, from which off-target molecules come."""
        decoy = random_sequence(np.random.default_rng(DECOY_LENGTH), DECOY_LENGTH)
        return as_array(b"N".join([*(locus.bases for locus in self.targets.loci), decoy]))

    @cached_property
    def cpgs(self) -> Ints:
        """Where in `bases` each CpG of the loci has its C."""
        return find_cpgs(self.bases[:-DECOY_LENGTH])

    @cached_property
    def spans(self) -> Ints:
        """For each amplicon, its start, end, insert start and insert end in `bases`."""
        amplicons = self.targets.amplicons
        spans = np.array([(a.start, a.end, a.insert_start, a.insert_end) for a in amplicons])
        return np.asarray(spans + self._shifts[[a.locus for a in amplicons], None])

    @cached_property
    def one_stranded(self) -> Bools:
        """Marks the amplicons whose reference came converted, and so lacks its other strand."""
        loci = self.targets.loci
        return np.array([loci[a.locus].converted is not None for a in self.targets.amplicons])

    @cached_property
    def sites(self) -> pl.DataFrame:
        """The `contig` and `pos` of each of `cpgs`."""
        return self.locate(self.cpgs)

    def locate(self, places: Ints) -> pl.DataFrame:
        """Give the `contig` and `pos` of places in `bases`."""
        loci = np.searchsorted(self._offsets, places, side="right") - 1
        contigs = pl.Series([locus.contig for locus in self.targets.loci])
        return pl.DataFrame({"contig": contigs.gather(loci), "pos": places - self._shifts[loci]})

    @cached_property
    def _offsets(self) -> Ints:
        return np.cumsum([0, *(len(locus.bases) + 1 for locus in self.targets.loci[:-1])])

    @cached_property
    def _shifts(self) -> Ints:
        return np.subtract(self._offsets, [locus.start for locus in self.targets.loci])


def random_sequence(rng: np.random.Generator, length: int, kind: Composition = ISLAND) -> bytes:
    """Make sequence of a given composition."""
    weak, strong = (1 - kind.gc) / 2, kind.gc / 2
    bases = rng.choice(as_array(b"ACGT"), length, p=[weak, strong, strong, weak])
    cpgs = find_cpgs(bases)
    bases[cpgs[rng.random(len(cpgs)) < kind.cpg_loss]] = T
    return bases.tobytes()


def random_lengths(rng: np.random.Generator, count: int, mean: int) -> dict[str, int]:
    """Name `count` targets, and give them lengths from half to one and a half times `mean`."""
    lengths = rng.integers(mean // 2, mean * 3 // 2, count, endpoint=True).tolist()
    return {f"target{n:0{len(str(count))}}": length for n, length in enumerate(lengths, 1)}


def random_panel(
    rng: np.random.Generator, lengths: Mapping[str, int], kind: Composition = ISLAND
) -> SimulatedPanel:
    """Make a contig for each name: an amplicon of the given length between two flanks."""
    loci = [
        Locus(name, 0, random_sequence(rng, size + 2 * FLANK, kind))
        for name, size in lengths.items()
    ]
    amplicons = [
        Amplicon(name, index, FLANK, FLANK + size, FLANK, FLANK + size)
        for index, (name, size) in enumerate(lengths.items())
    ]
    contig_lengths = {locus.contig: len(locus.bases) for locus in loci}
    return panel_of(rng, Targets(loci, amplicons, contig_lengths))


def panel_of(rng: np.random.Generator, targets: Targets) -> SimulatedPanel:
    """Choose a strand for each amplicon, unless its reference came converted."""
    strands = []
    for amplicon in targets.amplicons:
        converted = targets.loci[amplicon.locus].converted
        strands.append(Strand(rng.random() < _BOTTOM_SHARE) if converted is None else converted)
    return SimulatedPanel(targets, strands)


def random_levels(rng: np.random.Generator, panel: SimulatedPanel, samples: int = 1) -> Floats:
    """Give a row of CpG levels for each sample. Neighbours are alike, and so are samples."""
    domain = np.arange(len(panel.cpgs)) // _CPGS_PER_DOMAIN
    domains = len(domain) // _CPGS_PER_DOMAIN + 1
    shared = rng.normal(-0.5, 2.5, domains)[domain] + rng.normal(0, 1, len(domain))
    return logistic(shared + rng.normal(0, 0.3, (samples, domains))[:, domain])


def logistic(log_odds: Floats) -> Floats:
    """Turn log odds into levels."""
    return np.asarray(1 / (1 + np.exp(-log_odds)))
