"""The cases that time the comparison of alleles, each beside the same run without any."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks import tools
from benchmarks.bench import Benchmark
from benchmarks.measuring import Entry
from benchmarks.workloads import PAIRED, simulated


def alleles_amplicons(bench: Benchmark) -> Iterator[Entry]:
    """500,000 pairs of 25 amplicons, without variants and with SNPs in each."""
    for name, snps in (("no variants", 0), ("SNPs", 1)):
        workload = simulated(bench, f"paired-snps-{snps}", replace(PAIRED, snps=snps))
        yield tools.call(bench, workload, f"bisulfy, {name}")


def alleles_genome(bench: Benchmark) -> Iterator[Entry]:
    """500,000 pairs on a genome of 5 Mb with a SNP in 100 bases, without and with --alleles."""
    options = replace(PAIRED, targets=1, target_length=bench.scaled(5_000_000), fragment_length=250)
    entry = tools.call(bench, simulated(bench, "genome-snps", replace(options, snps=1)))
    yield entry
    yield replace(entry, name="bisulfy --alleles", commands=[[*entry.commands[0], "--alleles"]])


CASES = (alleles_amplicons, alleles_genome)
