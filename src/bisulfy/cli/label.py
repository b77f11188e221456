"""`bisulfy label`."""

from pathlib import Path
from typing import Any

import click

from bisulfy.cli.parameters import PATH, force, options_from, output_folder
from bisulfy.options.label import LabelOptions


@click.command()
@click.argument("reference", type=PATH, metavar="REF")
@click.argument("counts", type=PATH, nargs=-1, required=True)
@output_folder
@click.option(
    "--samples",
    type=PATH,
    metavar="SHEET",
    help="Groups and controls.  [default: the samples.tsv beside a sites.tsv]",
)
@click.option(
    "--bottom-strand",
    is_flag=True,
    help="Only the bottom strand was sequenced, so rows that are all on Gs are not shifted.",
)
@options_from(LabelOptions)
@force
def label(reference: Path, counts: tuple[Path, ...], **settings: Any) -> None:
    """Label CpGs as susceptible or resistant, and cut their flanks.

    COUNTS are sites.tsv or its folder, or one file for each sample: Bismark .cov or cytosine
    report, MethylDackel bedGraph, bedMethyl, or a methylKit, DSS, allc or CGmap table.
    Writes labels.tsv and flanks.tsv.

    \b
    Examples:
      bisulfy label amplicons.fa results/sites.tsv -o results
      bisulfy label hg38.fa.gz liver.cov.gz --rule extremes --flank 1000 -o liver
    """
    from bisulfy.pipeline.label import label

    click.echo(label(reference, counts, **settings))
