"""Sorted BAM files written straight from a simulation, so that they favour no aligner."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pysam

from benchmarks.bench import Benchmark
from benchmarks.workloads import PAIRED, SHALLOW_CALLS, Workload
from bisulfy.core.dna import reverse_complement
from bisulfy.core.samples import Sample
from bisulfy.results.tables import TRUTH
from bisulfy.simulation.design import design_run
from bisulfy.simulation.files import write_reference
from bisulfy.simulation.library import Sequencing, SimulatedBatch, SimulatedLibrary
from bisulfy.simulation.panel import BULK_GENOME, SimulatedPanel, random_levels, random_panel

CHROMOSOMES = 5
# By whether the first mate lies on the right: the flag of each mate.
_FLAGS = ((99, 147), (83, 163))
_CONVERSIONS = (b"CT", b"GA")


def random_genome(bench: Benchmark, length: int) -> SimulatedPanel:
    """Make a few chromosomes that are as poor in CpGs as ours."""
    lengths = {f"chr{n + 1}": length // CHROMOSOMES for n in range(CHROMOSOMES)}
    return random_panel(np.random.default_rng(bench.seed), lengths, BULK_GENOME)


def amplicon_bam(bench: Benchmark) -> Workload:
    """Give the paired workload, aligned."""
    options = replace(PAIRED, reads=bench.scaled(PAIRED.reads), seed=bench.seed)
    return _workload(bench.stored("amplicon-bam", lambda to: _write(design_run(options)[0], to)))


def genome_bam(bench: Benchmark, pairs: int) -> Workload:
    """Give pairs scattered over a genome of 50 Mb."""

    def make(folder: Path) -> None:
        panel = random_genome(bench, bench.scaled(50_000_000))
        (levels,) = random_levels(np.random.default_rng(bench.seed), panel)
        options = replace(PAIRED, reads=bench.scaled(pairs), fragment_length=300, seed=bench.seed)
        _write(SimulatedLibrary(Sample("genome"), panel, levels, options), folder)

    folder = bench.stored(f"genome-bam-{pairs}", make)
    return replace(_workload(folder), min_true_calls=SHALLOW_CALLS)


def _workload(folder: Path) -> Workload:
    return Workload(folder / "reference.fa", [folder / "reads.bam"], folder / TRUTH.file_name)


def _write(library: SimulatedLibrary, folder: Path) -> None:
    targets, run, sam = library.panel.targets, Sequencing(library), folder / "reads.sam"
    with sam.open("wb") as file:
        for contig, length in targets.contig_lengths.items():
            file.write(f"@SQ\tSN:{contig}\tLN:{length}\n".encode())
        for number, batch in enumerate(run):
            file.writelines(_records(library.panel, batch, number))
    pysam.sort("-o", str(folder / "reads.bam"), str(sam))
    pysam.index(str(folder / "reads.bam"))
    sam.unlink()
    write_reference(targets.loci, folder / "reference.fa")
    pysam.faidx(str(folder / "reference.fa"))
    TRUTH.write(run.truth(), folder / TRUTH.file_name)


def _records(panel: SimulatedPanel, batch: SimulatedBatch, number: int) -> Iterator[bytes]:
    """Give SAM lines with Bismark's strand tags, for pairs that have no gaps and no adapters."""
    reads, fragments = batch
    bases, qualities = reads.bases.tobytes(), reads.qualities.tobytes()
    spans = map(slice, reads.starts.tolist(), reads.ends.tolist())
    places = panel.locate(fragments.starts).iter_rows()
    facts = [fragments.ends - fragments.starts, fragments.lengths[:, 0], fragments.strands]
    rows = np.column_stack([*facts, fragments.flipped]).tolist()
    for index, ((contig, start), row) in enumerate(zip(places, rows, strict=True)):
        size, length, strand, flipped = row
        positions = (start + 1, start + 1 + size - length)
        for mate, flag in enumerate(_FLAGS[strand ^ flipped]):
            span, right = next(spans), strand ^ flipped ^ mate
            yield b"r%d.%d\t%d\t%b\t%d\t42\t%dM\t=\t%d\t%d\t%b\t%b\tXR:Z:%b\tXG:Z:%b\n" % (
                *(number, index, flag, contig.encode(), positions[right], length),
                *(positions[not right], -size if right else size),
                reverse_complement(bases[span]) if right else bases[span],
                qualities[span][::-1] if right else qualities[span],
                *(_CONVERSIONS[flipped ^ mate], _CONVERSIONS[strand]),
            )
