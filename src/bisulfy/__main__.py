"""Lets `python -m bisulfy` stand for the command."""

from bisulfy.cli.main import main

main()
