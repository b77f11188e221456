"""The cases that time `call` on a whole genome, from gzipped FASTQ to written counts."""

import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import bisulfy
from benchmarks import alignments, tools
from benchmarks.bench import Benchmark
from benchmarks.measuring import Entry
from benchmarks.workloads import PAIRED, Workload
from bisulfy.simulation.files import REFERENCE_NAME, write_reference

PAIRS = 3_000_000
# At a depth of ten or less, few sites have more.
_LEAST_CALLS = 5


def genome(bench: Benchmark) -> Iterator[Entry]:
    """3,000,000 pairs of 150 on a genome, with and without a BAM."""
    workload = sheared(bench, PAIRS)
    yield _call(bench, workload, "bisulfy")
    yield _call(bench, workload, "bisulfy --bam", "--bam")
    yield from tools.genome_aligners(bench, workload)


def genome_memory(bench: Benchmark) -> Iterator[Entry]:
    """A tenth of those pairs, beside ten times the reads and beside 8 samples."""
    yield _call(bench, sheared(bench, PAIRS // 10), "bisulfy")
    yield _call(bench, sheared(bench, PAIRS), "ten times the reads")
    yield _call(bench, sheared(bench, PAIRS // 10, samples=8), "8 samples")


def _call(bench: Benchmark, workload: Workload, name: str, *options: str) -> Entry:
    """Give `bisulfy call` with an empty cache, so that its time includes the index."""
    entry = tools.call(bench, workload, name)
    return replace(entry, commands=[["env", "XDG_CACHE_HOME=cache", *entry.commands[0], *options]])


def sheared(
    bench: Benchmark, pairs: int, samples: int = 1, chemistry: str = "bisulfite"
) -> Workload:
    """Simulate directional pairs on the bench's genome, or on a random one."""
    reference = bench.genome or _random_reference(bench)
    options = replace(PAIRED, reads=bench.scaled(pairs), samples=samples, seed=bench.seed)
    options = replace(options, fragment_length=250, gzip=True, chemistry=chemistry)
    folder = bench.stored(
        f"genome-{zlib.crc32(reference.read_bytes()):08x}-{samples}x{pairs}-{chemistry}",
        lambda folder: bisulfy.simulate(reference, output=folder, options=options),
    )
    return Workload(
        reference,
        sorted(folder.glob("*.fastq.gz")),
        folder / "truth.tsv",
        sheet=folder / "samples.tsv" if samples > 1 else None,
        directional=True,
        min_true_calls=_LEAST_CALLS,
    )


def _random_reference(bench: Benchmark) -> Path:
    def make(folder: Path) -> None:
        panel = alignments.random_genome(bench, bench.scaled(50_000_000))
        write_reference(panel.targets.loci, folder / REFERENCE_NAME)

    return bench.stored("random-genome", make) / REFERENCE_NAME


CASES = (genome, genome_memory)
