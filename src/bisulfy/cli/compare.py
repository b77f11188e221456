"""`bisulfy compare`."""

from pathlib import Path

import click

from bisulfy.cli import parameters
from bisulfy.options.compare import CompareOptions


@click.command()
@click.argument("folder", type=parameters.PATH, metavar="DIR")
@click.option(
    "--samples",
    type=parameters.PATH,
    metavar="SHEET",
    help="A table of sample and group, to replace the groups that the run had.",
)
@parameters.options_from(CompareOptions)
@parameters.force
def compare(folder: Path, samples: Path | None, options: CompareOptions, force: bool) -> None:
    """Compare groups of samples, at each amplicon and CpG.

    Adds comparison.tsv to DIR, a folder written by `call` or `run`. Samples are the replicates;
    controls, failed samples and flagged CpGs are left out.

    \b
    Example:
      bisulfy compare results --samples groups.csv --baseline normal
    """
    from bisulfy.pipeline.compare import compare

    click.echo(compare(folder, samples=samples, options=options, force=force))
    click.echo("Wrote comparison.tsv; `bisulfy report` draws it.")
