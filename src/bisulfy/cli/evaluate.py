"""`bisulfy evaluate`."""

from pathlib import Path

import click

from bisulfy.cli import parameters
from bisulfy.options.evaluate import EvaluateOptions


@click.command()
@click.argument("flanks", type=parameters.PATH)
@parameters.output_folder
@parameters.options_from(EvaluateOptions)
@parameters.threads
@parameters.force
def evaluate(
    flanks: Path, output: Path, options: EvaluateOptions, threads: int | None, force: bool
) -> None:
    """Score how well sequence predicts the labels, and draw logos.

    FLANKS is the flanks.tsv of `bisulfy label`, or any table with `label` and `flank` columns.
    Quote the grouped scores: random folds let a model learn from a site's neighbours.

    \b
    Examples:
      bisulfy evaluate results/flanks.tsv -o scores --model svm --model boost
      bisulfy evaluate results/flanks.tsv -o lengths --flank-lengths
    """
    from bisulfy.pipeline.evaluate import evaluate

    click.echo(evaluate(flanks, output=output, options=options, threads=threads, force=force))
    if not options.flank_lengths:
        click.echo("For accuracy against flank length, add --flank-lengths.")
