"""Measures the error rates and the power of `compare`, and prints the tables of its manual page."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np
import polars as pl
from benchmarks.comparing import DSS
from benchmarks.measuring import execute
from benchmarks.studies import NULL_PANELS, Genome, Study, false_regions, sheet

from bisulfy.core.arrays import Bools, Floats
from bisulfy.options.counts import CompareOptions
from bisulfy.pipeline.compare import CompareResult, compare_tables
from bisulfy.results.tables import COMPARISON, REGIONS

SIZES = ((2, 2), (3, 3), (5, 5), (3, 10), (10, 10), (50, 50))
GENOMES = {
    "DSS's own model": Genome(),
    "Depth 5": Genome(depth=5),
    "Depth 100, shift of 10 points": Genome(depth=100, shift=0.1),
    "Segments vary as wholes": Genome(regional=0.3),
    "One in 20 of them wildly": Genome(regional=0.3, wild=0.05),
    "Samples also vary overall": Genome(regional=0.3, overall=0.15),
}
effort = click.option("--effort", default=1.0, help="Multiply the number of simulations.")


@click.group(help=__doc__)
def main() -> None:
    """Hold the commands."""


@main.command()
@effort
def error_rates(effort: float) -> None:
    """Give the share of p-values under 0.05 on panels: the greater of amplicons' and CpGs'."""
    _header("Design", *(f"{cases} v {controls}" for cases, controls in SIZES))
    shifted = ("Usual", "Depth 10", "One amplicon", "Pairs")
    panels = {f"{name}, 20 points": replace(NULL_PANELS[name], shift=0.2) for name in shifted}
    for name, panel in (NULL_PANELS | panels).items():
        # Few amplicons, or ones that go together, give few independent p-values.
        studies = 100 if panel.shift else 3000 if panel.amplicons == 1 else 300 + 600 * panel.shared
        shares = (
            f"{panel.small_p_shares(*size, round(studies * effort)).max():.1%}"
            if panel.layout != "pairs" or size[0] == size[1]
            else ""
            for size in SIZES
        )
        _row(name, *shares)


@main.command()
@effort
def regions(effort: float) -> None:
    """Give the false share of found regions, the true CpGs in them, and null genomes with any."""
    sizes, studies = (2, 3, 6, 20), round(10 * effort)
    _header("Genome", *(f"{size} v {size}" for size in sizes), "Null genomes with a region")
    for name, genome in GENOMES.items():
        cells, alarms, rng = [], 0, np.random.default_rng(1)
        for size in sizes:
            scores = []
            for _ in range(studies):
                study = replace(genome, cpgs=30_000).study(sheet(size, size), rng)
                found = _compare(study).frame(REGIONS)
                caught = _within(study.positions, found)[study.differences != 0].mean()
                scores.append((false_regions(study, found) / max(len(found), 1), caught))
                null = replace(genome, cpgs=30_000, changed=0).study(sheet(size, size), rng)
                alarms += len(_compare(null).frame(REGIONS)) > 0
            cells.append("{:.1%} false, {:.0%} found".format(*np.mean(scores, axis=0)))
        _row(name, *cells, f"{alarms} of {studies * len(sizes)}")


@main.command()
@effort
def power(effort: float) -> None:
    """Give the share of changed CpGs found where 5% of the others are, beside DSS's two tests."""
    _header("Genome", "Samples", "bisulfy", "DMLtest", "DMLfit.multiFactor")
    studies = power_studies(round(10_000 * effort))
    theirs = _dss(list(studies.values()), "wald", "glm")
    for (name, study), tests in zip(studies.items(), theirs, strict=True):
        ours = _compare(study).frame(COMPARISON).filter(unit="cpg")
        _row(*name, *(_power(study, rows) for rows in (ours, *tests)))


def power_studies(cpgs: int) -> dict[tuple[str, str], Study]:
    """Give a study for each of some genomes and sizes."""
    rng = np.random.default_rng(1)
    return {
        (name, f"{size} v {size}"): replace(genome, cpgs=cpgs, changed=0.3).study(
            sheet(size, size), rng
        )
        for name, genome in list(GENOMES.items())[:4]
        for size in (2, 3, 6)
    }


@main.command()
@click.argument("counts", type=click.Path(exists=True, path_type=Path))
@click.argument("cases", type=int)
def overlap(counts: Path, cases: int) -> None:
    """Set our regions beside those of DSS, on one contig's real counts.

    COUNTS is tab-separated: pos from 1, each sample's methylated calls, and then each one's depth.
    The first CASES samples are one group.
    """
    positions, *columns = pl.read_csv(counts, separator="\t").to_numpy().T
    methylated, depths = np.split(np.array(columns), 2)
    study = Study(
        sheet(cases, len(depths) - cases), positions - 1, methylated, depths, 0 * positions
    )
    found = {
        "bisulfy": _compare(study).frame(REGIONS),
        "DSS": _dss([study], "regions")[0][0],
    }
    _header("Tool", "Regions", "CpGs in them", "Regions that meet the other's", "CpGs in both")
    for (name, own), other in zip(found.items(), reversed(found.values()), strict=True):
        met, inside = 0, _within(study.positions, own)
        for way in (pl.col("difference") > 0, pl.col("difference") < 0):
            shared = np.r_[0, _within(study.positions, other.filter(way)).cumsum()]
            first, end = (
                study.positions.searchsorted(own.filter(way)[e]) for e in ("start", "end")
            )
            met += np.sum(shared[end] > shared[first])
        both = _within(study.positions, other)[inside].mean()
        _row(name, f"{len(own):,}", f"{inside.sum():,}", f"{met / len(own):.1%}", f"{both:.1%}")


def _compare(study: Study) -> CompareResult:
    return compare_tables(study.tables(), CompareOptions(adjust=("none",)), None)


def _dss(studies: Sequence[Study], *methods: str) -> list[list[pl.DataFrame]]:
    """Give each study's results by each method, with positions from 0."""
    with TemporaryDirectory() as folder:
        paths = [Path(folder, f"{number}.csv") for number in range(len(studies))]
        for study, path in zip(studies, paths, strict=True):
            study.side_by_side().write_csv(path)
        execute([*DSS, ",".join(methods), *paths], Path(folder))
        from_0 = pl.selectors.by_name("pos", "start", require_all=False) - 1
        return [
            [
                pl.read_csv(f"{path}.{method}", infer_schema_length=None).with_columns(from_0)
                for method in methods
            ]
            for path in paths
        ]


def _power(study: Study, tests: pl.DataFrame) -> str:
    """Give the power at a true error rate of 5%, and the error rate at a stated one of 5%."""
    p: Floats = np.ones(len(study.positions))
    p[study.positions.searchsorted(tests["pos"])] = tests["p"].fill_nan(None).fill_null(1)
    null, changed = p[study.differences == 0], p[study.differences != 0]
    return f"{np.mean(changed < np.quantile(null, 0.05)):.1%} ({np.mean(null < 0.05):.1%})"


def _within(positions: Iterable[int], regions: pl.DataFrame) -> Bools:
    begun, ended = (np.sort(regions[e]).searchsorted(positions, "right") for e in ("start", "end"))
    return begun > ended


def _header(*names: str) -> None:
    _row(*names)
    _row(*["---"] * len(names))


def _row(*cells: str) -> None:
    click.echo("| " + " | ".join(cells) + " |")


if __name__ == "__main__":
    main()
