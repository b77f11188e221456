"""`bisulfy export`."""

from pathlib import Path
from typing import Any

import click

from bisulfy.cli.parameters import PATH, force
from bisulfy.options.export import FORMATS


@click.command()
@click.argument("folder", type=PATH, metavar="DIR")
@click.option(
    "--format",
    type=click.Choice(FORMATS, case_sensitive=False),
    metavar="NAME",
    required=True,
    help="One of the formats above.",
)
@click.option(
    "-o",
    "--output",
    type=PATH,
    help="Folder, or a single file such as levels.tsv.  [default: DIR/export]",
)
@click.option("--reference", type=PATH, metavar="REF", help="The reference, if it has moved.")
@force
def export(folder: Path, **settings: Any) -> None:
    """Write counts or flanks in another tool's format.

    \b
    matrix, depth-matrix  levels or depths: a column for each sample, a row for each CpG
    cov, cpg-report       Bismark's, a file for each sample
    bedgraph              MethylDackel's, with counts
    bedmethyl             ENCODE's columns, then modkit's
    methylkit             methylKit's own table
    arff                  flanks for WEKA
    fasta                 flanks, a file for each class

    \b
    Example:
      bisulfy export results --format cov
    """
    from bisulfy.pipeline.export import export

    click.echo(export(folder, **settings))
