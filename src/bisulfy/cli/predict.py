"""`bisulfy predict`."""

from pathlib import Path

import click

from bisulfy.cli import parameters


@click.command()
@click.argument("model", type=parameters.PATH)
@click.argument("fasta", type=parameters.PATH)
@click.option(
    "-o",
    "--output",
    type=parameters.PATH,
    metavar="FILE",
    required=True,
    help="Table to write; compressed if it ends in .gz.",
)
@click.option(
    "--regions", type=parameters.PATH, metavar="BED", help="Predict only in these regions."
)
@parameters.threads
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
def predict(
    model: Path, fasta: Path, output: Path, regions: Path | None, threads: int | None, force: bool
) -> None:
    """Give every CpG its probability of being susceptible.

    MODEL is a file from `bisulfy train`. FASTA is unconverted DNA, up to a whole genome.

    \b
    Example:
      bisulfy predict tumour.model genome.fa.gz --regions promoters.bed -o predictions.tsv
    """
    from bisulfy.pipeline.predict import predict

    click.echo(predict(model, fasta, output=output, regions=regions, threads=threads, force=force))
