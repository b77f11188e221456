"""Runs with known answers: simulated here, or unpacked from a given folder."""

import shutil
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl
from xopen import xopen

import bisulfy
from benchmarks.bench import Benchmark, made_once
from bisulfy import SimulateOptions
from bisulfy.simulation.scoring import MIN_TRUE_CALLS, Score, score

# At this depth a site's error is mostly that of losing a read or two.
SHALLOW_CALLS = 10

PYRO = SimulateOptions(reads=294_631)
PAIRED = SimulateOptions(reads=500_000, platform="illumina", paired=True)
STANDARD = {"pyro": PYRO, "paired": PAIRED}


@dataclass(frozen=True)
class Workload:
    """Reads and their answer, of which the reads hold `copies` copies.

    `reads` are the mates of one sample, unless there is a `sheet`.
    """

    reference: Path
    reads: Sequence[Path]
    truth: Path
    sheet: Path | None = None
    directional: bool = False
    min_true_calls: int = MIN_TRUE_CALLS
    copies: int = 1

    def score(self, sites: pl.DataFrame) -> Score:
        """Score a table with the columns of sites.tsv."""
        truth = read_table(self.truth).with_columns(
            pl.col("methylated", "unmethylated") * self.copies
        )
        if self.sheet is None:
            truth = truth.drop("sample", strict=False)
        return score(sites, truth, self.min_true_calls)


def read_table(path: Path) -> pl.DataFrame:
    """Read the counts in a sites.tsv or a truth.tsv."""
    text = pl.read_csv(path, separator="\t", infer_schema=False)
    return text.with_columns(pl.col("pos", "methylated", "unmethylated").cast(pl.Int64))


def simulated(
    bench: Benchmark, name: str, options: SimulateOptions, scale: bool = True
) -> Workload:
    """Simulate a run, with the bench's seed and, unless told not to, its scale."""
    reads = bench.scaled(options.reads) if scale else options.reads
    options = replace(options, reads=reads, seed=bench.seed)
    folder = bench.stored(name, lambda folder: bisulfy.simulate(output=folder, options=options))
    capture, many = options.fragment_length is not None, options.samples > 1
    return Workload(
        folder / "reference.fa",
        sorted(folder.glob("*.fastq")),
        folder / "truth.tsv",
        sheet=folder / "samples.tsv" if many else None,
        directional=capture,
        min_true_calls=SHALLOW_CALLS if capture or many else MIN_TRUE_CALLS,
    )


def standard(bench: Benchmark, name: str, times: int = 1) -> Workload:
    """Give `pyro` or `paired` at `times` its size. A given workload grows by being repeated."""
    label = name if times == 1 else f"{name}-x{times}"
    if bench.workloads is None:
        return simulated(bench, label, replace(STANDARD[name], reads=times * STANDARD[name].reads))
    given = bench.workloads

    def unpack(folder: Path) -> None:
        for path in (given / "reference.fa", given / f"{name}.truth.tsv"):
            shutil.copyfile(path, folder / path.name)
        for path in given.glob(f"{name}*.fastq*"):
            concatenate([path] * times, folder / f"{path.name.partition('.')[0]}.fastq")

    folder = made_once(bench.work / f"given-{zlib.crc32(bytes(given)):08x}" / label, unpack)
    reads = sorted(folder.glob("*.fastq"))
    return Workload(folder / "reference.fa", reads, folder / f"{name}.truth.tsv", copies=times)


def gzipped(workload: Workload) -> Workload:
    """Compress the reads as gzip does by default."""

    def compress(folder: Path) -> None:
        for path in workload.reads:
            with path.open("rb") as plain, xopen(folder / f"{path.name}.gz", "wb", 6) as packed:
                shutil.copyfileobj(plain, packed)

    folder = made_once(workload.truth.with_name("gzipped"), compress)
    return replace(workload, reads=sorted(folder.iterdir()))


def as_one_sample(workload: Workload) -> Workload:
    """Join the files of many single-end samples."""
    folder = made_once(
        workload.truth.with_name("joined"),
        lambda folder: concatenate(workload.reads, folder / "joined.fastq"),
    )
    return Workload(workload.reference, [folder / "joined.fastq"], workload.truth)


def concatenate(sources: Sequence[Path], destination: Path) -> None:
    """Unpack files into one."""
    with destination.open("wb") as joined:
        for source in sources:
            with xopen(source, "rb") as part:
                shutil.copyfileobj(part, joined)
