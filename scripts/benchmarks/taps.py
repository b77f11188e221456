"""The cases that time `call --chemistry taps`, each beside the same run under bisulfite."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks import genomes, tools
from benchmarks.bench import Benchmark
from benchmarks.measuring import Entry
from benchmarks.workloads import PAIRED, Workload, simulated

CHEMISTRIES = ("taps", "bisulfite")


def taps_amplicons(bench: Benchmark) -> Iterator[Entry]:
    """500,000 pairs of amplicons, copied from both strands."""
    for chemistry in CHEMISTRIES:
        workload = simulated(bench, f"paired-{chemistry}", replace(PAIRED, chemistry=chemistry))
        yield _call(bench, workload, chemistry)


def taps_genome(bench: Benchmark) -> Iterator[Entry]:
    """300,000 directional pairs of 150 on a genome."""
    for chemistry in CHEMISTRIES:
        yield _call(bench, genomes.sheared(bench, genomes.PAIRS // 10, 1, chemistry), chemistry)


def _call(bench: Benchmark, workload: Workload, chemistry: str) -> Entry:
    entry = tools.call(bench, workload, f"bisulfy, {chemistry}")
    return replace(entry, commands=[[*entry.commands[0], "--chemistry", chemistry]])


CASES = (taps_amplicons, taps_genome)
