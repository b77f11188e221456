"""`bisulfy words`."""

from pathlib import Path

import click

from bisulfy.cli import parameters
from bisulfy.options.words import WordsOptions


@click.command()
@click.argument("flanks", type=parameters.PATH)
@parameters.output_folder
@parameters.options_from(WordsOptions)
@parameters.threads
@parameters.force
def words(
    flanks: Path, output: Path, options: WordsOptions, threads: int | None, force: bool
) -> None:
    """Find the short words that best tell the labels apart.

    FLANKS is the flanks.tsv of `bisulfy label --flank 1000`, or any table with `label` and
    `flank` columns. Quote the nested score: the paper's is optimistic.

    \b
    Example:
      bisulfy words results/flanks.tsv -o words --max-identity 0.8
    """
    from bisulfy.pipeline.words import words

    click.echo(words(flanks, output=output, options=options, threads=threads, force=force))
