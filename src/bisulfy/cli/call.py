"""`bisulfy call`."""

from typing import Any

import click

from bisulfy.cli import parameters
from bisulfy.cli.parameters import PATH, Command, options_from
from bisulfy.options.call import CallOptions
from bisulfy.options.quality import QualityOptions


def call_parameters(command: Command) -> Command:
    """Declare what `call` and `run` both take."""
    for parameter in reversed(
        [
            click.argument("reference", metavar="REF", type=PATH),
            click.argument("reads", nargs=-1, type=PATH),
            parameters.output_folder,
            click.option(
                "--samples", type=PATH, metavar="SHEET", help="A sheet, instead of READS."
            ),
            click.option(
                "--amplicons",
                type=PATH,
                metavar="FILE",
                help="A BED or table of the targets in REF, with or without their primers.",
            ),
            click.option("--variants", type=PATH, metavar="VCF", help="Known variants to flag."),
            parameters.force,
            parameters.threads,
            click.option("--scheduler", metavar="ADDRESS", help="Work on this Dask cluster."),
            options_from(CallOptions),
            options_from(QualityOptions, into="quality"),
        ]
    ):
        command = parameter(command)
    return command


@click.command(short_help="Align reads, and count each CpG's methylation.")
@call_parameters
def call(**arguments: Any) -> None:
    """Align reads to REF, count each CpG's methylation, and judge each sample.

    Each of READS is a sample: FASTQ, FASTA, SFF, BAM, CRAM or SAM, or a folder of Sanger clones.
    Mates and lanes are joined by their file names.

    \b
    Example:
      bisulfy call amplicons.fa tumour_R1.fastq.gz tumour_R2.fastq.gz -o results
    """
    from bisulfy.pipeline.call import call

    click.echo(call(**arguments))
