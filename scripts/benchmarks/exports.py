"""The cases that time each format of `export`, beside the plain .cov."""

from collections.abc import Iterator

from benchmarks import datasets
from benchmarks.bench import Benchmark
from benchmarks.measuring import BISULFY, Entry


def export_formats(bench: Benchmark) -> Iterator[Entry]:
    """384 samples by 100 amplicons."""
    folder = datasets.results(bench, bench.scaled(384, least=6), 100)
    for format in ("cov", "cov --gzip", "bedmethyl", "bigwig", "xlsx", "parquet"):
        command = [*BISULFY, "export", folder, "--format", *format.split(), "-o", "out"]
        yield Entry(format, [command])


CASES = (export_formats,)
