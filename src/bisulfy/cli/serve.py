"""`bisulfy serve`."""

from pathlib import Path

import click

from bisulfy.cli import parameters
from bisulfy.options.serve import ServeOptions


@click.command()
@click.argument("model", type=parameters.PATH)
@parameters.options_from(ServeOptions)
def serve(model: Path, options: ServeOptions) -> None:
    """Serve a web page that predicts the CpGs of a pasted sequence.

    MODEL is a file from `bisulfy train`. This needs the "web" extra. Ctrl-C stops it.

    \b
    Example:
      bisulfy serve tumour.model --port 8080
    """
    from bisulfy.web.server import serve

    serve(model, options=options)
