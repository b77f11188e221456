"""`bisulfy run`."""

from typing import Any

import click

from bisulfy.cli.call import call_parameters
from bisulfy.cli.parameters import options_from
from bisulfy.options.compare import CompareOptions
from bisulfy.options.evaluate import EvaluateOptions
from bisulfy.options.label import LabelOptions


@click.command(short_help="Go from reads to labels, scores and a report.")
@call_parameters
@options_from(LabelOptions, into="labelling")
@options_from(EvaluateOptions, into="evaluation", shared=("seed", "max_identity"))
@options_from(CompareOptions, into="comparing")
def run(**arguments: Any) -> None:
    """Do call, label, evaluate and report in one go, and compare if the sheet has groups.

    \b
    Examples:
      bisulfy run amplicons.fa tumour.fastq.gz normal.fastq.gz -o results
      bisulfy run hg38.fa.gz --amplicons panel.bed --samples plate.xlsx -o results
    """
    from bisulfy.pipeline.run import run

    click.echo(run(**arguments))
    click.echo(f"Open {arguments['output'] / 'report.html'} to see the results.")
