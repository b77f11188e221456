"""The cases that time `merge`. Their samples are one simulated sample under many names."""

import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import bisulfy
from benchmarks import datasets
from benchmarks.bench import Benchmark
from benchmarks.measuring import BISULFY, Entry

_WELLS, _GENOMES, _CPGS = 3840, 24, 2_000_000


def merge_plates(bench: Benchmark) -> Iterator[Entry]:
    """3,840 folders of one sample with 25 amplicons, and 2 of them."""

    def make(folder: Path) -> None:
        bisulfy.simulate(
            output=folder, options=bisulfy.SimulateOptions(reads=2000, seed=bench.seed)
        )
        bisulfy.call(folder / "reference.fa", folder / "sample1.fastq", output=folder / "sample1")
        _copy_as_others(folder / "sample1", bench.scaled(_WELLS, least=2))

    folder = bench.stored("merge-plates", make)
    inputs = [folder / "reference.fa", *sorted(folder.glob("copy*"))]
    python = "import sys, bisulfy; bisulfy.merge(sys.argv[1], sys.argv[2:]).sites"
    for size, paths in {"large": inputs, "small": inputs[:3]}.items():
        yield Entry(size, [[*BISULFY, "merge", *paths, "-o", "out"]])
        yield Entry(f"{size}, Python", [[sys.executable, "-c", python, *paths]])


def merge_genomes(bench: Benchmark) -> Iterator[Entry]:
    """24 samples of 2,000,000 CpGs, as folders beside `cat`, and as .cov files."""
    reference, counts = datasets.coverage(bench, bench.scaled(_CPGS))

    def make(folder: Path) -> None:
        for number in range(_GENOMES):
            (folder / f"copy{number}.cov").hardlink_to(counts)
        (folder / "sample1.cov").hardlink_to(counts)
        bisulfy.merge(reference, folder / "sample1.cov", output=folder / "sample1")
        _copy_as_others(folder / "sample1", _GENOMES)

    folder = bench.stored("merge-genomes", make)
    tables = sorted(folder.glob("copy*.cov"))
    folders = [table.with_suffix("") for table in tables]
    yield Entry("cat", [["sh", "-c", 'cat "$@" > out', "-", *(f / "sites.tsv" for f in folders)]])
    for kind, inputs in {"folders": folders, ".cov files": tables}.items():
        for count in (_GENOMES // 8, _GENOMES):
            command = [*BISULFY, "merge", reference, *inputs[:count], "-o", "out"]
            yield Entry(f"{count} {kind}", [command])


def _copy_as_others(folder: Path, count: int) -> None:
    tables = {path.name: path.read_bytes() for path in folder.glob("*.tsv")}
    for number in range(count):
        (copy := folder.with_name(f"copy{number}")).mkdir()
        shutil.copy(folder / "run.json", copy)
        for name, text in tables.items():
            renamed = text.replace(f"\n{folder.name}\t".encode(), f"\n{copy.name}\t".encode())
            (copy / name).write_bytes(renamed)


CASES = (merge_plates, merge_genomes)
