"""The cases that time `call`. Each gives its rows, the one that the ratios refer to first."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import dnaio

from benchmarks import alignments, tools, workloads
from benchmarks.bench import Benchmark, made_once
from benchmarks.measuring import Entry
from benchmarks.workloads import PAIRED, PYRO, Workload, simulated, standard

PLATE = replace(PYRO, samples=384, reads=PYRO.reads // 384)
_SERIAL = Path(__file__).with_name("serial.py")
_PARSE = """
import sys, dnaio
with dnaio.open(*sys.argv[1:]) as reads:
    for _ in reads: pass
"""


def pyro(bench: Benchmark) -> Iterator[Entry]:
    """294,631 reads of 25 amplicons from a 454 sequencer."""
    return _beside_peers(bench, standard(bench, "pyro"))


def paired(bench: Benchmark) -> Iterator[Entry]:
    """500,000 pairs of 150 bases."""
    return _beside_peers(bench, standard(bench, "paired"))


def paired_gzip(bench: Benchmark) -> Iterator[Entry]:
    """The same pairs, gzipped."""
    return _beside_peers(bench, workloads.gzipped(standard(bench, "paired")))


def pyro_tenfold(bench: Benchmark) -> Iterator[Entry]:
    """Ten times the 454 reads: also on one thread, and beside the normal size."""
    return _tenfold(bench, "pyro")


def paired_tenfold(bench: Benchmark) -> Iterator[Entry]:
    """Ten times the pairs: also on one thread, and beside the normal size."""
    return _tenfold(bench, "paired")


def serial_share(bench: Benchmark) -> Iterator[Entry]:
    """The share of the pairs' time that only one thread can spend at once."""
    workload = standard(bench, "paired")
    command = [sys.executable, _SERIAL, workload.reference, *workload.reads]
    yield Entry("bisulfy, ten times on 1 thread", [command], itemized=True)


def capture(bench: Benchmark) -> Iterator[Entry]:
    """500,000 pairs on a capture panel of 5 Mb."""
    options = replace(PAIRED, targets=bench.scaled(1000), target_length=5000, fragment_length=250)
    return _beside_peers(bench, simulated(bench, "capture", options))


def off_target(bench: Benchmark) -> Iterator[Entry]:
    """500,000 pairs, of which 90% are off target or primer dimers."""
    options = replace(PAIRED, off_target=0.85, dimers=0.05, adapters=True)
    return _beside_peers(bench, simulated(bench, "off-target", options))


def long_reads(bench: Benchmark) -> Iterator[Entry]:
    """100,000 reads of 800 bases."""
    options = replace(PYRO, reads=100_000, platform="long", read_length=800, target_length=1600)
    return _beside_peers(bench, simulated(bench, "long-reads", options))


def many_samples(bench: Benchmark) -> Iterator[Entry]:
    """The reads of one 454 run as one sample, as a pool of 384 barcodes, and as 384 files."""
    files = simulated(bench, "files", PLATE)
    yield tools.call(bench, workloads.as_one_sample(files), "one sample")
    yield tools.call(bench, simulated(bench, "pool", replace(PLATE, barcodes=1)), "384 barcodes")
    yield tools.call(bench, files, "384 files")


def amplicon_bam(bench: Benchmark) -> Iterator[Entry]:
    """A sorted BAM of 500,000 pairs on 25 amplicons."""
    workload = alignments.amplicon_bam(bench)
    yield tools.call(bench, workload)
    yield from tools.extractors(bench, workload)


def genome_bam(bench: Benchmark) -> Iterator[Entry]:
    """A sorted BAM of 2,000,000 pairs on a genome of 50 Mb, and one of a quarter as many."""
    workload = alignments.genome_bam(bench, 2_000_000)
    yield tools.call(bench, workload)
    yield tools.call(bench, alignments.genome_bam(bench, 500_000), "bisulfy, a quarter")
    yield from tools.extractors(bench, workload)


def clones(bench: Benchmark) -> Iterator[Entry]:
    """16 Sanger clones, in FASTA."""
    yield tools.call(bench, sanger_clones(bench))


def first_run(bench: Benchmark) -> Iterator[Entry]:
    """The same clones, with nothing compiled yet."""
    (command,) = tools.call(bench, sanger_clones(bench)).commands
    yield Entry("bisulfy", [["env", "NUMBA_CACHE_DIR=cache", *command]], compiles=True)


def sanger_clones(bench: Benchmark) -> Workload:
    """Give the smallest job that users bring."""
    options = replace(PYRO, reads=16, targets=1, platform="long", error_rate=0.001)
    workload = simulated(bench, "clones", options, scale=False)

    def to_fasta(folder: Path) -> None:
        with dnaio.open(workload.reads[0]) as reads, (folder / "clones.fa").open("w") as fasta:
            fasta.writelines(f">{read.name}\n{read.sequence}\n" for read in reads)

    folder = made_once(workload.truth.with_name("fasta"), to_fasta)
    return replace(workload, reads=[folder / "clones.fa"], min_true_calls=1)


def _beside_peers(bench: Benchmark, workload: Workload) -> Iterator[Entry]:
    yield tools.call(bench, workload)
    yield Entry("floor: dnaio alone", [[sys.executable, "-c", _PARSE, *workload.reads]])
    yield from tools.aligners(bench, workload)


def _tenfold(bench: Benchmark, name: str) -> Iterator[Entry]:
    workload = standard(bench, name, times=10)
    ours, *others = _beside_peers(bench, workload)
    yield ours
    yield tools.call(bench, workload, "bisulfy, 1 thread", threads=1)
    yield tools.call(bench, standard(bench, name), "bisulfy, normal size")
    yield from others


CASES = (
    pyro, paired, paired_gzip, pyro_tenfold, paired_tenfold, serial_share, capture, off_target,
    long_reads, many_samples, amplicon_bam, genome_bam, clones, first_run,
)  # fmt: skip
