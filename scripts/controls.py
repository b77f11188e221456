"""Measures how well standards calibrate a level, and how well a nanopore pool is split."""

from pathlib import Path

import click
import numpy as np
from benchmarks.nanopore import KITS, converted_genes, pool_reads

from bisulfy.core.arrays import Floats
from bisulfy.core.batches import Reads
from bisulfy.core.dna import as_array
from bisulfy.core.samples import Member
from bisulfy.options.base import DEFAULT_SEED
from bisulfy.options.call import QualityOptions
from bisulfy.prepare.demultiplex import Demultiplexer
from bisulfy.qc.calibration import Standards, fit_amplicons, fit_sites, hyperbola
from bisulfy.simulation.panel import random_sequence

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_TOLERANCE = QualityOptions().warn_control
_RUNS, _AMPLICONS = 200, 10
_DESIGNS = {"0, 50, 100%": [0, 0.5, 1], "0, 25, 50, 75, 100%": [0, 0.25, 0.5, 0.75, 1]}
# The molecules of each well, and the deviation of each PCR's log odds: 0.08 is 2 points at 50%.
_NOISE = ((1000, 0), (10_000, 0), (10_000, 0.08), (10_000, 0.16))


@click.group()
def main() -> None:
    """Print the rows of a Markdown table."""


@main.command()
@click.option("--real", type=_FILE, help="A CSV of percentages: the known one, then each CpG's.")
def calibration(real: Path | None) -> None:
    """Calibrate held-out standards."""
    rng = np.random.default_rng(DEFAULT_SEED)
    _row("Standards", "Molecules", "Scatter", "Raw error", "Error", "Within 3", "Covered", "Width")
    for design, levels in _DESIGNS.items():
        for molecules, scatter in _NOISE:
            runs = [_simulated_run(rng, levels, molecules, scatter) for _ in range(_RUNS)]
            _row(design, f"{molecules:,}", f"{25 * scatter:g}", *_accuracy(np.hstack(runs)))
    if real:
        table = np.loadtxt(real, delimiter=",", skiprows=1) / 100
        held_out = zip(*(_real_run(table, row) for row in range(len(table))), strict=True)
        for unit, runs in zip(("amplicon", "CpG"), held_out, strict=True):
            _row(f"{len(table)} real, by {unit}", "", "", *_accuracy(np.hstack(runs)))


@main.command()
@click.option("--barcodes", type=_FILE, help="One on each line.  [default: 96 random 24-mers]")
@click.option("--reads", default=50_000, show_default=True)
def pools(barcodes: Path | None, reads: int) -> None:
    """Split simulated nanopore pools, with a sheet that lists only half of the barcodes."""
    rng = np.random.default_rng(DEFAULT_SEED)
    codes = (
        barcodes.read_bytes().split() if barcodes else [random_sequence(rng, 24) for _ in range(96)]
    )
    listed = [Member(n, code.decode()) for n, code in enumerate(codes[: len(codes) // 2])]
    inserts = converted_genes([random_sequence(rng, 300) for _ in range(50)])
    _row("Kit", "Errors", "Assigned", "Unmethylated", "Methylated", "Misassigned")
    for kit in KITS:
        for error_rate in (0.05, 0.1):
            truth, chosen = rng.integers([[len(codes)], [len(inserts)]], size=(2, reads))
            molecules = [
                (codes[s], inserts[i], codes[s]) for s, i in zip(truth, chosen, strict=True)
            ]
            texts = pool_reads(rng, kit, molecules, error_rate)
            bases, edges = as_array(b"".join(texts)), np.cumsum([0, *map(len, texts)])
            pool = Reads(bases, bases, edges[:-1], edges[1:], 1)
            splitter = Demultiplexer(listed, 1, list(map(str, listed)))
            splitter.look_for_adapter(pool.select(np.arange(min(reads, 2000))))
            samples = splitter.split(pool)[1]
            own, methylated = truth < len(listed), 2 * chosen >= len(inserts)
            shares = (
                np.mean(samples[r] == truth[r]) for r in (own, own & ~methylated, own & methylated)
            )
            wrong = np.count_nonzero((samples >= 0) & (samples != truth))
            _row(kit, f"{error_rate:.0%}", *(f"{s:.1%}" for s in shares), f"{wrong} of {reads:,}")


def _simulated_run(
    rng: np.random.Generator, levels: list[float], molecules: int, scatter: float
) -> Floats:
    """Give rows of the truth, the level, and the calibrated level with its interval."""
    truth = np.append(levels, rng.uniform(0.02, 0.98))
    log_bias = rng.uniform(-np.log(5), np.log(5), (_AMPLICONS, 1))
    bias = np.exp(log_bias + rng.normal(0, scatter, (_AMPLICONS, len(truth))))
    read = rng.binomial(molecules, hyperbola(truth, bias, 0.005, 0.99)) / molecules
    depths = np.full(read.shape, float(molecules))
    curves = fit_amplicons(Standards(truth[:-1], read[:, :-1], depths[:, :-1]), _TOLERANCE).curves
    calibrated = curves.calibrate(read[:, -1], depths[:, -1])
    return np.array([np.full(_AMPLICONS, truth[-1]), read[:, -1], *calibrated])


def _real_run(table: Floats, held_out: int) -> tuple[Floats, Floats]:
    """Give the same for one row, as an amplicon and by CpG. Each well is taken as 1,000 reads."""
    others, (truth, *own) = np.delete(table, held_out, axis=0), table[held_out]
    sites = Standards(others[:, 0], others[:, 1:].T, np.full(others[:, 1:].T.shape, 1000.0))
    whole = Standards(sites.expected, sites.levels.mean(0, keepdims=True), sites.molecules[:1])
    curve = fit_amplicons(whole, _TOLERANCE).curves
    curves = fit_sites(sites, np.zeros(len(own), int), curve, np.zeros(len(own), bool))
    amplicon, cpgs = (
        np.array(
            [np.full(len(read), truth), read, *fitted.calibrate(read, np.full(len(read), 1e3))]
        )
        for fitted, read in ((curve, np.mean(own, keepdims=True)), (curves, np.array(own)))
    )
    return amplicon, cpgs


def _accuracy(results: Floats) -> list[str]:
    truth, read, calibrated, low, high = 100 * results
    errors = np.abs(calibrated - truth)
    return [
        f"{np.abs(read - truth).mean():.1f}",
        f"{errors.mean():.1f}",
        f"{np.mean(errors <= 3):.1%}",
        f"{np.mean((low <= truth) & (truth <= high)):.1%}",
        f"{np.mean(high - low):.1f}",
    ]


def _row(*cells: str) -> None:
    click.echo(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
