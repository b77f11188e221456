"""Simulated nanopore pools: how well `call` splits them, and how fast beside cutadapt."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from benchmarks.bench import Benchmark
from benchmarks.measuring import BISULFY, Entry
from bisulfy.core.dna import as_array, reverse_complement
from bisulfy.simulation.panel import random_sequence

ADAPTER = b"TTTTTTTTCCTGTACTTCGTTCAGTTACGTATTGCT"
# What lies before each kit's barcode, and what follows it at either end of the molecule.
KITS = {
    "native": (b"AAGGTTAA", b"CAGCACCT", b"CAGCACCT"),
    "pcr": (b"GGTGCTG", b"TTAACCTTTCTGTTGGTGCTGATATTGC", b"TTAACCTACTTGCCTGTCGCTCTATCTTC"),
}
# A pore misses up to so many of the first bases, and lets go of the last ones sooner.
_RAGGED_START, _RAGGED_END = 40, 60
_BASES = as_array(b"ACGT")


def converted_genes(genes: Sequence[bytes]) -> list[bytes]:
    """Give each gene after bisulfite without methylation, and then each with it."""
    return [re.sub(cytosine, b"T", gene) for cytosine in (b"C", b"C(?!G)") for gene in genes]


def pool_reads(
    rng: np.random.Generator,
    kit: str,
    molecules: Sequence[tuple[bytes, bytes, bytes]],
    error_rate: float,
) -> list[bytes]:
    """Read molecules, each given as a barcode, an insert and a barcode, from either end.

    An empty barcode is one that was not ligated. Errors are substitutions, deletions and
    insertions, as 4 to 4 to 2.
    """
    before, *after = KITS[kit]
    reads = []
    for first, insert, second in molecules:
        near, far = (
            ADAPTER + (barcode and before + barcode + flank)
            for barcode, flank in zip((first, second), after, strict=True)
        )
        strand = near + insert + reverse_complement(far)
        strand = reverse_complement(strand) if rng.integers(2) else strand
        bases = as_array(strand[rng.integers(_RAGGED_START) : -1 - rng.integers(_RAGGED_END)])
        draws = rng.random(len(bases)) / (error_rate or 1e-9)
        copies = 1 - ((draws >= 0.4) & (draws < 0.8)) + ((draws >= 0.8) & (draws < 1))
        changed = np.repeat(draws < 0.4, copies)
        changed[np.cumsum(copies)[copies == 2] - 1] = True
        read = np.repeat(bases, copies)
        shifts = rng.integers(1, 4, np.count_nonzero(changed))
        read[changed] = _BASES[(_BASES.searchsorted(read[changed]) + shifts) % 4]
        reads.append(read.tobytes())
    return reads


def nanopore(bench: Benchmark) -> Iterator[Entry]:
    """200,000 nanopore reads with 96 barcodes. cutadapt only splits them, by their starts."""
    yield from _entries(bench, bench.scaled(200_000))


def nanopore_small(bench: Benchmark) -> Iterator[Entry]:
    """The same with 2,000 reads."""
    yield from _entries(bench, 2_000)


def _entries(bench: Benchmark, reads: int) -> Iterator[Entry]:
    folder = bench.stored(f"nanopore-{reads}", lambda at: _write_pool(at, reads, bench.seed))
    sheet = ["--samples", folder / "samples.tsv", "-o", "out", "-t", bench.threads]
    yield Entry("bisulfy", [[*BISULFY, "call", folder / "reference.fa", *sheet]])
    if "cutadapt" in bench.peers:
        search = ["-g", f"file:{folder / 'barcodes.fa'}", "-e", "0.2", "-O", "20"]
        files = ["-o", "{name}.fastq", folder / "pool.fastq"]
        yield Entry("cutadapt", [["cutadapt", "-j", bench.threads, *search, *files]])


def _write_pool(folder: Path, count: int, seed: int) -> None:
    rng = np.random.default_rng(seed)
    barcodes = [random_sequence(rng, 24) for _ in range(96)]
    genes = [random_sequence(rng, 400) for _ in range(8)]
    inserts = converted_genes(genes)
    samples, chosen = rng.integers([[len(barcodes)], [len(inserts)]], size=(2, count))
    molecules = [
        (barcodes[s], inserts[i], barcodes[s]) for s, i in zip(samples, chosen, strict=True)
    ]
    with (folder / "pool.fastq").open("wb") as file:
        for sample, read in zip(samples, pool_reads(rng, "native", molecules, 0.05), strict=True):
            file.write(b"@s%d\n%b\n+\n%b\n" % (sample, read, b"5" * len(read)))
    for name, record, sequences in (
        ("reference.fa", b">gene%d\n%b\n", genes),
        ("barcodes.fa", b">s%d\n%b\n", barcodes),
    ):
        (folder / name).write_bytes(b"".join(record % pair for pair in enumerate(sequences)))
    rows = (b"s%d\tpool.fastq\t%b\n" % pair for pair in enumerate(barcodes))
    (folder / "samples.tsv").write_bytes(b"sample\treads\tbarcode\n" + b"".join(rows))


CASES = (nanopore, nanopore_small)
