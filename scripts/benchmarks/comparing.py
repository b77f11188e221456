"""The cases that time `compare` on the counts of genomes, beside DSS."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.bench import Benchmark
from benchmarks.measuring import BISULFY, Command, Entry
from benchmarks.studies import Genome, sheet

DSS: Command = ("Rscript", Path(__file__).with_name("dss.R"))
# DSS takes each CpG by itself, so its time on a part can be scaled up.
_PART = 20


def compare_genome(bench: Benchmark) -> Iterator[Entry]:
    """A million CpGs by 12 samples, and DSS on a twentieth of them."""

    def make(folder: Path) -> None:
        cpgs = bench.scaled(1_000_000, least=1000)
        study = Genome(cpgs).study(sheet(6, 6), np.random.default_rng(bench.seed))
        study.save(folder / "results")
        study.side_by_side().head(cpgs // _PART).write_csv(folder / "part.csv")

    folder = bench.stored("million-cpgs", make)
    yield Entry("bisulfy", [[*BISULFY, "compare", folder / "results", "--force"]])
    if "none" not in bench.peers and shutil.which("Rscript"):
        for name, method in {"DMLtest": "wald", "DMLfit.multiFactor": "glm"}.items():
            command = [*DSS, method, folder / "part.csv"]
            yield Entry(f"DSS {name}, a twentieth", [command], self_timed=True)


CASES = (compare_genome,)
