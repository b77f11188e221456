import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

import bisulfy
from bisulfy.simulation.panel import random_sequence

SCRIPTS = Path(__file__).parents[2] / "scripts"


def test_a_given_workload_is_called_and_scored(tmp_path):
    options = bisulfy.SimulateOptions(reads=1000, targets=2, error_rate=0, gzip=True)
    given = tmp_path / "given"
    bisulfy.simulate(output=given, options=options)
    (given / "sample1.fastq.gz").rename(given / "pyro.fastq.gz")
    (given / "truth.tsv").rename(given / "pyro.truth.tsv")
    command = [sys.executable, SCRIPTS / "benchmark.py", "pyro-tenfold", "--workloads", given]
    command += ["--peer", "none", "--repeats", "1", "--skip", "bisulfy,"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    names, _, ours, floor = ([cell.strip() for cell in line.split("|")] for line in lines)
    ours, floor = (dict(zip(names, row, strict=True)) for row in (ours, floor))
    assert float(ours["RMSE"]) < 0.5
    assert float(ours["Calls kept"].rstrip("%")) == pytest.approx(100, abs=1)
    assert float(floor["Memory ratio"]) < 0.5


def test_reads_from_a_given_genome_are_called_and_scored(tmp_path):
    fasta = tmp_path / "genome.fa"
    fasta.write_bytes(b">chr1\n" + random_sequence(np.random.default_rng(1), 50_000) + b"\n")
    command = [sys.executable, SCRIPTS / "benchmark.py", "genome", "--genome", fasta]
    command += ["--scale", "0.001", "--repeats", "1", "--peer", "none"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    rows = [[cell.strip() for cell in line.split("|")] for line in lines[2:]]
    kept = {row[2]: float(row[-2].rstrip("%")) for row in rows}
    assert kept == pytest.approx({"bisulfy": 100, "bisulfy --bam": 100}, abs=3)


def test_peak_memory_is_the_commands_own(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    from benchmarks.measuring import CommandError, execute

    idle, busy = (
        execute([sys.executable, "-c", f"b'x' * ({megabytes} << 20)"], tmp_path).memory
        for megabytes in (0, 50)
    )
    assert busy - idle == pytest.approx(50, abs=5)
    with pytest.raises(CommandError, match="no good"):
        execute([sys.executable, "-c", "exit('no good')"], tmp_path)


def test_each_serial_step_is_found_and_given_its_share():
    command = [sys.executable, SCRIPTS / "benchmark.py", "serial-share", "--scale", "0.004"]
    done = subprocess.run([*command, "--repeats", "1"], capture_output=True, text=True, check=True)
    rows = [[cell.strip() for cell in line.split("|")] for line in done.stdout.splitlines()[3:]]
    shares = {row[2]: float(row[6].rstrip("%")) for row in rows}
    assert shares.pop("the pass over the reads") == 100
    assert {"drawing the next chunk", "the lock on patterns", "holding the GIL"} < set(shares)
    assert max(shares.values()) < 100


@pytest.fixture
def artefacts(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    import artefacts

    return artefacts


def counts(methylated, unmethylated, **more):
    table = pl.DataFrame({"methylated": methylated, "unmethylated": unmethylated})
    return table.with_columns(contig=pl.lit("a"), pos=pl.int_range(pl.len()), **more)


@pytest.mark.parametrize(
    ("called", "true", "beyond"),
    [
        ((54, 46), (50, 50), 4),  # Every molecule was called, so sampling explains nothing.
        ((540, 460), (50, 50), 4),  # Nor do copies.
        ((45, 45), (50, 50), 0),
        ((50, 40), (50, 50), 0),  # The ten that were lost may all have been unmethylated,
        ((50, 0), (50, 50), 32),  # but not fifty: by chance, at most 34 are methylated.
        ((50, 50), (0, 0), 50),  # No molecule shows this CpG, which was planted at 0.
    ],
)
def test_sampling_error_is_that_of_a_draw_from_the_molecules(artefacts, called, true, beyond):
    sites = counts(*zip(called), flags=pl.lit(None, str))
    (found,) = artefacts.check_sites(sites, counts(*zip(true), planted=0.0))["beyond"]
    assert found == pytest.approx(beyond)


def test_fair_draws_are_within_sampling_error_and_flagged_cpgs_are_not_tested(artefacts):
    rng = np.random.default_rng(1)
    marked, calls = rng.integers(301, size=500), rng.integers(1, 301, 500)
    drawn = rng.hypergeometric(marked, 300 - marked, calls)
    flags = pl.Series(["variant"] * 100 + [""] * 400)
    sites, truth = counts(drawn, calls - drawn, flags=flags), counts(marked, 300 - marked)
    tested = artefacts.check_sites(sites, truth.with_columns(planted=0.5))
    assert tested["beyond"].to_list() == pytest.approx([0] * 400)
    assert artefacts.usable_calls(sites, truth) == calls[100:].sum()


def test_every_mix_can_be_made_and_a_run_accounts_for_each_library(artefacts, tmp_path):
    rng, fasta = np.random.default_rng(1), tmp_path / "genome.fa"
    pieces = [random_sequence(rng, 1000) + b"CA" * 10 for _ in range(500)]
    fasta.write_bytes(b">chr1\n" + b"".join(pieces) + b"\n")
    genome = artefacts.SourceGenome(fasta)
    mixes = [artefacts.draw_mix(seed, genome) for seed in range(100)]
    assert all(mix.options.reads > 0 for mix in mixes)
    assert len({mix.layout for mix in mixes}) == 5
    result = CliRunner().invoke(artefacts.main, [str(fasta), "--libraries", "2", "--seed", "2"])
    name, *cells = (cell.strip() for cell in result.output.splitlines()[-1].strip("|").split("|"))
    assert (name, sum(map(int, cells[:3]))) == ("all", 2)
    assert float(cells[-2].rstrip("%")) > 50
