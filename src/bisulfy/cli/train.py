"""`bisulfy train`."""

from pathlib import Path

import click

from bisulfy.cli import parameters
from bisulfy.options.train import TrainOptions


@click.command()
@click.argument("flanks", type=parameters.PATH)
@click.option(
    "-o", "--output", type=parameters.PATH, metavar="MODEL", required=True, help="File to write."
)
@parameters.options_from(TrainOptions)
@parameters.threads
@click.option("--force", is_flag=True, help="Replace MODEL if it exists.")
def train(
    flanks: Path, output: Path, options: TrainOptions, threads: int | None, force: bool
) -> None:
    """Train a model that predicts a CpG's label from its sequence.

    FLANKS is the flanks.tsv of `bisulfy label`, or any table with `label` and `flank` columns.
    The model is first scored with grouped folds, and its file keeps those scores.

    \b
    Example:
      bisulfy train results/flanks.tsv -o tumour.model
    """
    from bisulfy.pipeline.train import train

    click.echo(train(flanks, output=output, options=options, threads=threads, force=force))
