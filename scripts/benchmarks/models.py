"""`train` and `predict` on a whole genome: that of --genome, or else a simulated one."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks import datasets
from benchmarks.bench import Benchmark, made_once
from benchmarks.measuring import BISULFY, Entry, execute
from bisulfy.core.dna import as_array, find_cpgs
from bisulfy.simulation.panel import logistic
from bisulfy.targets.reference import read_contigs


def train_genome(bench: Benchmark) -> Iterator[Entry]:
    """A million simulated labels, and 100,000, with their reference of 100 Mb."""
    reference = _reference(bench)
    for size, count in {"large": 1_000_000, "small": 100_000}.items():
        train = _train(reference, _labels(bench, reference, count))
        yield Entry(f"command, {size}", [[*train, "-t", bench.threads]])


def predict_genome(bench: Benchmark) -> Iterator[Entry]:
    """Every CpG of that reference, from 100 kb around it, as a table and as a bigWig."""
    reference = _reference(bench)
    train = _train(reference, _labels(bench, reference, 5_000))
    model = made_once(bench.scratch / "genome-model", lambda to: execute(train, to)) / "model"
    for name in ("out.tsv", "out.bw"):
        predict = [*BISULFY, "predict", model, reference, "-o", name, "-t", bench.threads]
        yield Entry(f"command, {name}", [predict])


def write_labels(reference: Path, count: int, seed: int, path: Path) -> None:
    """Label CpGs at random, and as resistant more often in islands and in CpG-poor domains."""
    rng, tables = np.random.default_rng(seed), []
    for contig in read_contigs(reference):
        cpgs = find_cpgs(as_array(contig.bases))
        near, far = (
            (cpgs.searchsorted(cpgs + reach) - cpgs.searchsorted(cpgs - reach)) / (2 * reach)
            for reach in (300, 40_000)
        )
        chances = logistic(1 - 2 * np.log(near / 0.03) + 2 * np.log(far / 0.012))
        labels = np.where(rng.random(len(cpgs)) < chances, "susceptible", "resistant")
        tables.append(pl.DataFrame({"contig": contig.name, "pos": cpgs + 1, "label": labels}))
    sites = pl.concat(tables)
    sites[np.sort(rng.permutation(len(sites))[:count])].write_csv(path, separator="\t")


def _reference(bench: Benchmark) -> Path:
    return bench.genome or datasets.genome(bench, bench.scaled(100_000_000, least=200_000))


def _labels(bench: Benchmark, reference: Path, count: int) -> Path:
    def make(folder: Path) -> None:
        write_labels(reference, bench.scaled(count, least=100), bench.seed, folder / "labels.tsv")

    return bench.stored(f"labels-{reference.stem}-{count}", make) / "labels.tsv"


def _train(reference: Path, labels: Path) -> list[str | int | Path]:
    return [*BISULFY, "train", labels, "--reference", reference, "-o", "model"]


CASES = (train_genome, predict_genome)
