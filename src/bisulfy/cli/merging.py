"""The command that makes one result folder of many: `merge`."""

from typing import Any

import click
from click.core import ParameterSource

import bisulfy
from bisulfy.cli.parameters import PATH, force, options_from, output_folder
from bisulfy.options.call import QualityOptions


@click.command(short_help="Make one result folder from several, or from other tools' counts.")
@click.argument("reference", type=PATH, metavar="REF")
@click.argument("inputs", type=PATH, nargs=-1, required=True, metavar="INPUT...")
@output_folder
@click.option(
    "--samples",
    type=PATH,
    metavar="SHEET",
    help="Groups, controls and other columns. A sample with several rows is added up.",
)
@click.option(
    "--amplicons",
    type=PATH,
    metavar="FILE",
    help="A BED or table of the targets in REF.  [default: those of the folders]",
)
@click.option(
    "--bottom-strand",
    is_flag=True,
    help="Only the bottom strand was sequenced, so counts that are all on Gs are not shifted.",
)
@force
@options_from(QualityOptions, into="quality")
def merge(quality: QualityOptions, **arguments: Any) -> None:
    """Make one result folder from several, and judge all their samples together.

    Each INPUT is a folder of `call`, `run` or `merge`, or a table of counts as `label` takes them.
    The folders' own thresholds hold, unless a --fail or --warn option is given.

    \b
    Examples:
      bisulfy merge amplicons.fa run1 run2 --samples study.xlsx -o study
      bisulfy merge hg38.fa.gz liver.cov.gz lung.cov.gz -o tissues
    """
    sources = map(click.get_current_context().get_parameter_source, vars(quality))
    given = quality if set(sources) != {ParameterSource.DEFAULT} else None
    click.echo(bisulfy.merge(**arguments, quality=given))
