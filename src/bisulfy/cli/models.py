"""The commands that score, train and use models of sequence."""

from pathlib import Path
from typing import Any

import click

import bisulfy
from bisulfy.cli.parameters import PATH, force, options_from, output_folder, threads
from bisulfy.options.models import EvaluateOptions, ServeOptions, TrainOptions, WordsOptions

reference = click.option(
    "--reference",
    type=PATH,
    metavar="REF",
    help="Let boost read up to 100 kb of this genome around each site, by `contig` and `pos`.",
)


@click.command()
@click.argument("flanks", type=PATH)
@output_folder
@reference
@options_from(EvaluateOptions)
@threads
@force
def evaluate(**arguments: Any) -> None:
    """Score how well sequence predicts the labels, and draw logos.

    FLANKS is the flanks.tsv of `bisulfy label`, or any table with `label` and `flank` columns.
    Quote the grouped scores: random folds let a model learn from a site's neighbours.

    \b
    Examples:
      bisulfy evaluate results/flanks.tsv -o scores --reference genome.fa
      bisulfy evaluate results/flanks.tsv -o lengths --flank-lengths
    """
    click.echo(bisulfy.evaluate(**arguments))
    if not arguments["options"].flank_lengths:
        click.echo("For accuracy against flank length, add --flank-lengths.")


@click.command()
@click.argument("flanks", type=PATH)
@output_folder
@options_from(WordsOptions)
@threads
@force
def words(**arguments: Any) -> None:
    """Find the short words that best tell the labels apart.

    FLANKS is the flanks.tsv of `bisulfy label --flank 1000`, or any table with `label` and
    `flank` columns. Quote the nested score: the paper's is optimistic.

    \b
    Example:
      bisulfy words results/flanks.tsv -o words --max-identity 0.8
    """
    click.echo(bisulfy.words(**arguments))


@click.command()
@click.argument("flanks", type=PATH)
@click.option("-o", "--output", type=PATH, metavar="MODEL", required=True, help="File to write.")
@reference
@options_from(TrainOptions)
@threads
@click.option("--force", is_flag=True, help="Replace MODEL if it exists.")
def train(**arguments: Any) -> None:
    """Train a model that predicts a CpG's label from its sequence.

    FLANKS is the flanks.tsv of `bisulfy label`, or any table with `label` and `flank` columns.
    The model is first scored with grouped folds, and its file keeps those scores.

    \b
    Example:
      bisulfy train results/flanks.tsv --reference genome.fa -o tumour.model
    """
    click.echo(bisulfy.train(**arguments))


@click.command()
@click.argument("model", type=PATH)
@click.argument("fasta", type=PATH)
@click.option(
    "-o",
    "--output",
    type=PATH,
    metavar="FILE",
    required=True,
    help="A table (.tsv or .csv) or a track (.bw or .bedGraph). Text may also end in .gz.",
)
@click.option("--regions", type=PATH, metavar="BED", help="Predict only in these regions.")
@threads
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
def predict(**arguments: Any) -> None:
    """Give every CpG its probability of being susceptible.

    MODEL is a file from `bisulfy train`. FASTA is unconverted DNA, up to a whole genome.

    \b
    Example:
      bisulfy predict tumour.model genome.fa.gz --regions promoters.bed -o predictions.tsv
    """
    click.echo(bisulfy.predict(**arguments))


@click.command()
@click.argument("model", type=PATH)
@options_from(ServeOptions)
def serve(model: Path, options: ServeOptions) -> None:
    """Serve a web page that predicts the CpGs of a pasted sequence.

    MODEL is a file from `bisulfy train`. This needs the "web" extra. Ctrl-C stops it.

    \b
    Example:
      bisulfy serve tumour.model --port 8080
    """
    bisulfy.serve(model, options=options)
