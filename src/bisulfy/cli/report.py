"""`bisulfy report`."""

from pathlib import Path

import click

from bisulfy.cli import parameters


@click.command()
@click.argument("folder", type=parameters.PATH, metavar="DIR")
@click.option("--force", is_flag=True, help="Also replace files that bisulfy did not write.")
def report(folder: Path, force: bool) -> None:
    """Write report.html, its figures and files for MultiQC.

    They show the results that are in DIR now, and replace an earlier report.

    \b
    Example:
      bisulfy report results
    """
    from bisulfy.pipeline.report import report

    click.echo(f"Wrote {report(folder, force=force)}")
