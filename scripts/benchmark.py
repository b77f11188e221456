"""Times bisulfy beside its peers, and prints a Markdown table."""

import inspect
import sys
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

import click
from benchmarks import (
    alleles,
    calling,
    commands,
    comparing,
    contexts,
    exports,
    genomes,
    merging,
    models,
    nanopore,
    table,
    taps,
    tools,
)
from benchmarks.bench import Benchmark
from benchmarks.measuring import CommandError, Entry, measure

from bisulfy.options.base import DEFAULT_SEED, usable_cpus

CASES = {
    case.__name__.replace("_", "-"): case
    for case in (
        *calling.CASES,
        *genomes.CASES,
        *contexts.CASES,
        *commands.CASES,
        *models.CASES,
        *comparing.CASES,
        *nanopore.CASES,
        *merging.CASES,
        *taps.CASES,
        *alleles.CASES,
        *exports.CASES,
    )
}
_CASE_LIST = "\n".join(f"  {name:<19}{inspect.getdoc(case)}" for name, case in CASES.items())
_FOLDER = click.Path(file_okay=False, resolve_path=True, path_type=Path)


@click.command(epilog=f"\b\nCases:\n{_CASE_LIST}", context_settings={"show_default": True})
@click.argument("cases", nargs=-1, type=click.Choice(list(CASES)), metavar="[CASE]...")
@click.option("--work", type=_FOLDER, help="Keep inputs and indexes here, and reuse them.")
@click.option(
    "--workloads",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="Take the pyro and paired cases' reads from here: reference.fa, pyro.fastq, "
    "paired_R1.fastq and paired_R2.fastq, compressed or not, and a NAME.truth.tsv for each.",
)
@click.option(
    "--genome",
    type=click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path),
    help="Simulate the whole-genome cases' reads from this plain FASTA, of up to 100 Mb.  "
    "[default: a random genome of 50 Mb]",
)
@click.option(
    "--peer",
    "peers",
    type=click.Choice([*tools.PEERS, "none"]),
    multiple=True,
    help="Run only this peer. May be repeated.  [default: all that are on PATH]",
)
@click.option(
    "--skip", metavar="TEXT", multiple=True, help="Leave out runs with this in their name."
)
@click.option("--repeats", type=click.IntRange(1), default=3, help="Runs of each quick row.")
@click.option(
    "--scale",
    type=click.FloatRange(0, min_open=True),
    default=1.0,
    help="Multiply the size of the simulated inputs.",
)
@click.option("--seed", type=click.IntRange(0), default=DEFAULT_SEED, help="Seed of the inputs.")
@click.option("--threads", type=click.IntRange(1), default=usable_cpus(), help="For every tool.")
@click.option("--prepare", is_flag=True, help="Only make the inputs and the indexes.")
def main(
    cases: tuple[str, ...],
    work: Path | None,
    workloads: Path | None,
    genome: Path | None,
    peers: tuple[str, ...],
    skip: tuple[str, ...],
    repeats: int,
    scale: float,
    seed: int,
    threads: int,
    prepare: bool,
) -> None:
    """Time whole processes, and score their calls. Without a CASE, run them all.

    A row is the quickest of its runs, and its ratios are to the first row of its case. Peak
    memory is that of the largest process. RMSE and the worst site are in percentage points.

    \b
    Example:
      python scripts/benchmark.py pyro paired --work bench
    """
    installed = tools.installed_peers()
    if missing := set(peers) - {*installed, "none"}:
        raise click.UsageError(f"not installed, or not on PATH: {', '.join(sorted(missing))}")
    with TemporaryDirectory() as name:
        scratch = Path(name)
        bench = Benchmark(
            work or scratch, scratch, workloads, scale, seed, threads, peers or installed, genome
        )
        failures = 0
        if not prepare:
            click.echo(table.header())
        for case in cases or CASES:
            try:
                entries = [e for e in CASES[case](bench) if not any(t in e.name for t in skip)]
            except CommandError as error:
                failures += _fail(case, "making the inputs", error)
            else:
                failures += 0 if prepare else _run_case(case, entries, repeats, scratch)
    sys.exit(failures > 0)


def _run_case(case: str, entries: Iterable[Entry], repeats: int, scratch: Path) -> int:
    """Print each row as it is measured, and count those that fail."""
    first, failures = None, 0
    for index, entry in enumerate(entries):
        try:
            run = measure(entry, repeats, scratch)
        except CommandError as error:
            failures += _fail(case, entry.name, error)
        else:
            first = first if index else run
            click.echo(table.row(case, entry.name, run, first))
            if entry.itemized:
                click.echo(table.itemized_rows(case, run))
    return failures


def _fail(case: str, name: str, error: CommandError) -> int:
    click.echo(f"This command failed: {error}", err=True)
    click.echo(table.failed_row(case, name))
    return 1


if __name__ == "__main__":
    main()
