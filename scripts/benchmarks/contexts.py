"""The cases that time `call --contexts`, beside CpGs alone and beside MethylDackel."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks import alignments, tools
from benchmarks.bench import Benchmark
from benchmarks.measuring import Command, Entry
from benchmarks.workloads import Workload


def contexts(bench: Benchmark) -> Iterator[Entry]:
    """All contexts, from a sorted BAM of 2,000,000 pairs on a genome of 50 Mb."""
    yield from _beside_cpgs(bench, alignments.genome_bam(bench, 2_000_000))


def contexts_thin(bench: Benchmark) -> Iterator[Entry]:
    """The same from 200,000 pairs, where most calls make a row of their own."""
    yield from _beside_cpgs(bench, alignments.genome_bam(bench, 200_000))


def contexts_deep(bench: Benchmark) -> Iterator[Entry]:
    """The same from 500,000 pairs on 25 amplicons."""
    yield from _beside_cpgs(bench, alignments.amplicon_bam(bench))


def _beside_cpgs(bench: Benchmark, workload: Workload) -> Iterator[Entry]:
    cpgs = tools.call(bench, workload, "bisulfy, CpGs alone")
    yield replace(cpgs, name="bisulfy", commands=[[*cpgs.commands[0], "--contexts", "CHG,CHH,GCH"]])
    yield cpgs
    if "methyldackel" in bench.peers:
        extract: Command = ["MethylDackel", "extract", "--CHG", "--CHH", "-@", bench.threads]
        yield Entry("MethylDackel", [[*extract, "-o", "out", workload.reference, *workload.reads]])


CASES = (contexts, contexts_thin, contexts_deep)
