"""Random libraries on real sequence, each with a mix of artefacts that a lab could make."""

import re
from dataclasses import dataclass
from itertools import pairwise
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

from bisulfy.core.dna import N, Strand, as_array, find_cpgs, reverse_complement
from bisulfy.options.simulate import SimulateOptions
from bisulfy.simulation.design import design_run
from bisulfy.simulation.files import write_reference
from bisulfy.simulation.instruments import INSTRUMENTS
from bisulfy.simulation.molecules import PRIMER_LENGTH
from bisulfy.targets.amplicons import load_targets
from bisulfy.targets.panel import Locus
from bisulfy.targets.reference import read_contigs

LAYOUTS = {"amplicon": 0.35, "tagmented": 0.1, "capture": 0.25, "shotgun": 0.12, "rrbs": 0.18}
# The number of targets, and the range of their lengths.
_TARGETS = {
    "amplicon": (8, 150, 450),
    "tagmented": (3, 600, 1200),
    "capture": (3, 700, 1200),
    "shotgun": (1, 2500, 4000),
    "rrbs": (4, 1000, 2000),
}
_MOLECULES_PER_CPG = (150, 400)
_WINDOW, _MARGIN = 200, 3000
_ISLAND_CPGS, _FEWEST_CPGS = 12, 5
_MICROSATELLITE = re.compile(rb"(?!(.)\1)(.{2,4}?)\2{5,}")
_RRBS_FRAGMENT = re.compile(rb"CCGG(?:(?!CCGG).){36,216}CCGG")


class SourceGenome:
    """The user's sequence, and the places in it that have enough CpGs to be targets."""

    def __init__(self, path: Path) -> None:
        self.bases = (b"N" * _WINDOW).join(contig.bases for contig in read_contigs(path))
        bases = as_array(self.bases)
        windows = len(bases) // _WINDOW
        cpgs = np.bincount(find_cpgs(bases) // _WINDOW, minlength=windows)[:windows]
        gaps = (bases[: windows * _WINDOW].reshape(-1, _WINDOW) == N).any(axis=1)
        reach = _MARGIN // _WINDOW + 1
        cpgs[np.convolve(gaps, np.ones(2 * reach + 1), "same") > 0] = 0
        cpgs[:reach] = cpgs[-reach:] = 0
        self._places = [np.flatnonzero(cpgs >= least) for least in (_FEWEST_CPGS, _ISLAND_CPGS)]

    def draw(self, rng: np.random.Generator, wanted: re.Pattern[bytes] | None) -> int:
        """Give the middle of a target: in a CpG island or not, and on a match of `wanted`."""
        for _ in range(10_000):
            places = self._places[rng.integers(2)]
            if len(places):
                start = int(rng.choice(places)) * _WINDOW
                if wanted is None or wanted.search(self.bases, start, start + _WINDOW):
                    return start + _WINDOW // 2
        raise ValueError("the FASTA has too little CpG-rich sequence; give some megabases")


@dataclass(frozen=True)
class Mix:
    """A library. `given` is what its user tells `call`: "nothing", "regions" or "primers"."""

    layout: str
    given: str
    spans: list[tuple[int, int]]
    settings: dict[str, Any]

    @property
    def options(self) -> SimulateOptions:
        return SimulateOptions(**self.settings)

    def __str__(self) -> str:
        flags = [
            f"--{name.replace('_', '-')}" + ("" if value is True else f" {value}")
            for name, value in self.settings.items()
            if value and name != "seed"
        ]
        return f"{self.layout}, given {self.given}: {' '.join(flags)}"


def draw_mix(seed: int, genome: SourceGenome) -> Mix:
    """Give the library of this seed."""
    rng = np.random.default_rng(seed)
    layout = str(rng.choice(list(LAYOUTS), p=list(LAYOUTS.values())))
    settings: dict[str, Any] = _draw_settings(rng, layout) | {"seed": seed}
    count, shortest, longest = _TARGETS[layout]
    wanted = _RRBS_FRAGMENT if layout == "rrbs" else None
    wanted = wanted or (_MICROSATELLITE if settings["repeats"] else None)
    middles: list[int] = []
    while not middles or any(b - a < 2 * _MARGIN for a, b in pairwise(middles)):
        middles = sorted(genome.draw(rng, wanted) for _ in range(count))
    halves = rng.integers(shortest // 2, longest // 2, count).tolist()
    spans = [(middle - half, middle + half) for middle, half in zip(middles, halves, strict=True)]

    options = SimulateOptions(**settings)
    if layout == "rrbs":
        reads_per_layer = float(sum(len(_RRBS_FRAGMENT.findall(genome.bases, *s)) for s in spans))
        reads_per_layer *= 2  # The pattern finds only every other one of adjoining fragments.
    elif options.fragment_length:
        read_length = options.read_length or INSTRUMENTS[options.platform].read_length
        reach = min(options.fragment_length, options.mates * read_length)
        reads_per_layer = 2 * sum(halves) / reach
    else:
        reads_per_layer = count * 2 / options.mates
    depth = rng.integers(*_MOLECULES_PER_CPG)
    settings["reads"] = ceil(reads_per_layer * depth * options.copies)
    choices = ["nothing", "regions", "primers"][: {"shotgun": 1, "amplicon": 3}.get(layout, 2)]
    return Mix(layout, str(rng.choice(choices)), spans, settings)


def _draw_settings(rng: np.random.Generator, layout: str) -> dict[str, Any]:
    def pick(*values: Any) -> Any:
        return values[rng.integers(len(values))]

    def sometimes(chance: float, *values: Any) -> Any:
        return pick(*values) if rng.random() < chance else type(values[0])()

    sheared = layout in ("capture", "shotgun")
    illumina = layout != "amplicon" or rng.random() < 0.7
    paired = illumina and rng.random() < 0.65
    lengths = (50, 75, 100) if layout == "rrbs" else (75, 100, 150, 150, 250)
    settings = {
        "platform": "illumina" if illumina else pick("454", "long"),
        "paired": paired,
        "read_length": pick(*lengths) if illumina else None,
        "conversion": pick(0.993, 0.995, 0.998),
        "adapters": illumina,
        "unconverted": sometimes(0.2, 0.005, 0.01),
        "off_target": sometimes(0.3, 0.02, 0.1),
        "trimmed": illumina and rng.random() < 0.35,
        "poor_tails": sometimes(0.25 * illumina, 0.1, 0.3, 1.0),
        "snps": sometimes(0.3, 0.2, 0.5),
        "indels": sometimes(0.25, 0.2, 0.5),
        "repeats": sometimes(0.2, 0.2, 0.5),
        "pseudogenes": sometimes(0.2, 0.1, 0.25),
        "non_cpg": sometimes(0.1, 0.1, 0.3, 0.8),
        "rrbs": layout == "rrbs",
        "tagmented": layout == "tagmented",
    }
    settings["pseudogenes_in_reference"] = bool(settings["pseudogenes"]) and rng.random() < 0.6
    if sheared or layout == "tagmented":
        settings["fragment_length"] = pick(120, 170, 220, 300)
    if sheared:
        settings |= pick(
            {},
            {"end_repair": pick(5, 15, 40)},
            {"random_primers": pick(6, 9)},
            {"adaptase": pick(6, 10)},
        )
    elif layout != "rrbs":
        settings["degenerate_primers"] = rng.random() < 0.4
        settings["dimers"] = sometimes(0.3 * (layout == "amplicon"), 0.02, 0.1)
    umis: list[dict[str, Any]] = [{"umi": pick("N" * 8, "N" * 12, "NNNNNNNNNNCAGTA")}]
    umis += [{"umi_in_names": pick(8, 12)}] + paired * [{"umi": "NNNNNNT", "umi2": "NNNNNNT"}]
    umi: dict[str, Any] = sometimes(0.3 * (illumina and layout != "tagmented"), *umis)
    # Without a UMI, only both ends of a sheared molecule can tell its copies from other molecules.
    if umi or (sheared and paired and rng.random() < 0.5):
        settings |= {"copies": pick(1.5, 2.5, 4.0), "pcr_bias": pick(1.0, 0.3, 3.0)}
    return settings | umi


def write_targets(mix: Mix, genome: SourceGenome, folder: Path) -> tuple[Path, Path]:
    """Write a reference with a contig around each target, and the table of the targets."""
    flank = 0 if mix.given == "nothing" else 500
    loci = [
        Locus(f"at{start - flank}", 0, genome.bases[start - flank : end + flank])
        for start, end in mix.spans
    ]
    reference, table = folder / "excerpts.fa", folder / "targets.bed"
    write_reference(loci, reference)
    rows = [f"{locus.contig}\t{flank}\t{len(locus.bases) - flank}" for locus in loci]
    table.write_text("".join(f"{row}\n" for row in rows))
    if mix.given == "primers":
        strands = design_run(mix.options, load_targets(reference, table))[0].panel.strands
        lines = ["amplicon\tcontig\tstart\tend\tforward\treverse"]
        for locus, strand in zip(loci, strands, strict=True):
            place = f"{locus.contig}\t{flank + 1}\t{len(locus.bases) - flank}"
            lines.append(f"{locus.contig}\t{place}\t{_primers(locus.bases, flank, strand)}")
        table = folder / "targets.tsv"
        table.write_text("".join(f"{line}\n" for line in lines))
    return reference, table


def _primers(bases: bytes, flank: int, strand: Strand) -> str:
    template = (reverse_complement(bases) if strand else bases).decode()
    product = template.replace("CG", "YG").replace("C", "T")[flank:-flank]
    reverse = product[-PRIMER_LENGTH:][::-1].translate(str.maketrans("AGTY", "TCAR"))
    return f"{product[:PRIMER_LENGTH]}\t{reverse}"
