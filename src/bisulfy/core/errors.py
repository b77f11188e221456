"""The errors that users can mend. Each reads as one line: file, place, problem, remedy."""

from os import PathLike


class BisulfyError(Exception):
    """The root of every error that bisulfy raises on purpose."""


class OptionError(BisulfyError, ValueError):
    """An option, or a combination of options, that cannot work."""


class FileError(BisulfyError):
    """A problem with one file. `problem` ends with the remedy; `place` is such as "line 3"."""

    def __init__(self, path: str | PathLike[str], problem: str, place: str = "") -> None:
        # Keeping the arguments lets the error be pickled back from a cluster worker.
        super().__init__(path, problem, place)
        self.path, self.problem, self.place = path, problem, place

    def __str__(self) -> str:
        place = f", {self.place}" if self.place else ""
        return f"{self.path}{place}: {self.problem}"


class InputError(FileError):
    """An input that is missing, malformed, ambiguous or past a limit."""


class OutputError(FileError):
    """A result that cannot be written, or not without losing something."""


class MissingExtraError(BisulfyError):
    """A feature whose optional libraries are not installed."""

    def __str__(self) -> str:
        (extra,) = self.args
        return f'the "{extra}" extra is missing; in the checkout, run: pip install ".[{extra}]"'
