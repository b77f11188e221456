"""Simulated inputs for the commands that follow `call`."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.alignments import random_genome
from benchmarks.bench import Benchmark, made_once
from benchmarks.measuring import BISULFY, execute
from benchmarks.workloads import Workload, simulated
from bisulfy import SimulateOptions
from bisulfy.pipeline.simulate import simulate_libraries
from bisulfy.results.tables import FLANKS
from bisulfy.simulation.files import write_reference
from bisulfy.simulation.kim import design_demo
from bisulfy.simulation.panel import (
    Composition,
    logistic,
    random_levels,
    random_panel,
    random_sequence,
)

_BASES_PER_CPG = 15
_DEPTH = 30


def demo_reads(bench: Benchmark) -> Workload:
    """Give the inputs of the demo."""
    folder = made_once(bench.work / "demo", lambda to: simulate_libraries(design_demo(), to))
    return Workload(folder / "reference.fa", [], folder / "truth.tsv", folder / "samples.tsv")


def coverage(bench: Benchmark, cpgs: int) -> tuple[Path, Path]:
    """Give a reference, and a Bismark .cov with a row for each of about this many CpGs."""

    def make(folder: Path) -> None:
        rng = np.random.default_rng(bench.seed)
        panel = random_panel(rng, {f"chr{n}": cpgs * _BASES_PER_CPG // 10 for n in range(1, 11)})
        write_reference(panel.targets.loci, folder / "reference.fa")
        depth = 1 + rng.poisson(_DEPTH, len(panel.cpgs))
        methylated = rng.binomial(depth, random_levels(rng, panel)[0])
        panel.sites.select(
            "contig",
            start=pl.col("pos") + 1,
            end=pl.col("pos") + 1,
            percent=100 * methylated / depth,
            methylated=methylated,
            unmethylated=depth - methylated,
        ).write_csv(folder / "counts.cov", separator="\t", include_header=False)

    folder = bench.stored(f"coverage-{cpgs}", make)
    return folder / "reference.fa", folder / "counts.cov"


def flanks(bench: Benchmark, sites: int, width: int) -> Path:
    """Give labelled flanks, of which those richer in CpGs are more often resistant."""

    def make(folder: Path) -> None:
        rng = np.random.default_rng(bench.seed)
        richness, half = rng.random(sites), width // 2 - 1
        kinds = (Composition(0.4 + 0.25 * rich, 0.85 - 0.6 * rich) for rich in richness)
        sequences = [random_sequence(rng, 2 * half, kind).decode() for kind in kinds]
        resistant = rng.random(sites) < logistic(10 * (richness - 0.7))
        table = pl.DataFrame(
            {
                "contig": ["chr1"] * sites,
                "pos": 5000 * np.arange(1, sites + 1),
                "label": np.where(resistant, "resistant", "susceptible"),
                "flank": [f"{bases[:half]}CG{bases[half:]}" for bases in sequences],
            }
        )
        FLANKS.write(table, folder / FLANKS.file_name)

    return bench.stored(f"flanks-{sites}-{width}", make) / FLANKS.file_name


def genome(bench: Benchmark, length: int) -> Path:
    """Give a FASTA file of about this many bases."""

    def make(folder: Path) -> None:
        write_reference(random_genome(bench, length).targets.loci, folder / "genome.fa")

    return bench.stored(f"genome-{length}", make) / "genome.fa"


def model(bench: Benchmark, training: Path) -> Path:
    """Train the default model. It is not kept, since it depends on the code being timed."""
    train = [*BISULFY, "train", training, "-o", "model"]
    return made_once(bench.scratch / "model", lambda folder: execute(train, folder)) / "model"


def results(bench: Benchmark, samples: int, targets: int) -> Path:
    """Call, label and compare a plate in two groups. Like a model, this is not kept."""
    name = f"plate-{samples}-{targets}"
    options = SimulateOptions(samples=samples, targets=targets, platform="illumina")
    plate = simulated(bench, name, replace(options, reads=50 * targets), scale=False)

    def analyse(folder: Path) -> None:
        pl.DataFrame(
            {"sample": path.stem, "reads": str(path), "group": "AB"[index % 2]}
            for index, path in enumerate(plate.reads)
        ).write_csv(folder / "sheet.csv")
        for step in (
            ["call", plate.reference, "--samples", "sheet.csv", "-o", "."],
            ["label", plate.reference, "sites.tsv", "-o", "."],
            ["compare", "."],
        ):
            execute([*BISULFY, *step], folder)

    return made_once(bench.scratch / name, analyse)
