"""`bisulfy demo`."""

from pathlib import Path

import click

from bisulfy.cli import parameters


@click.command()
@click.option(
    "-o",
    "--output",
    type=parameters.PATH,
    metavar="DIR",
    default="demo",
    show_default=True,
    help="Folder for the results. The reads go in DIR/input.",
)
@parameters.threads
@parameters.force
def demo(output: Path, threads: int | None, force: bool) -> None:
    """Run everything on simulated reads, and check the answer.

    The design is that of Kim et al. 2008: 25 amplicons, four blood cancers and normal blood, and
    294,631 reads from a 454 sequencer. An earlier demo in DIR is replaced.

    \b
    Example:
      bisulfy demo -o demo
    """
    from bisulfy.pipeline.demo import demo

    click.echo(demo(output=output, threads=threads, force=force))
