"""`bisulfy simulate`."""

from pathlib import Path

import click

from bisulfy.cli import parameters
from bisulfy.options.simulate import SimulateOptions


@click.command()
@click.argument("reference", type=parameters.PATH, required=False)
@click.option(
    "--amplicons",
    type=parameters.PATH,
    metavar="FILE",
    help="BED or table of the targets in REFERENCE.",
)
@parameters.output_folder
@parameters.options_from(SimulateOptions)
@parameters.force
def simulate(
    reference: Path | None,
    amplicons: Path | None,
    output: Path,
    options: SimulateOptions,
    force: bool,
) -> None:
    """Write simulated reads, with their known answer.

    The reads come from the sequences of REFERENCE, or else from random CpG islands.

    \b
    Example:
      bisulfy simulate -o simulated --platform illumina --paired --samples 3
    """
    from bisulfy.pipeline.simulate import simulate

    click.echo(
        simulate(reference, amplicons=amplicons, output=output, options=options, force=force)
    )
