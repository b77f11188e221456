"""What users read: numbers and lists in sentences, and progress bars."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

_NAMES_SHOWN = 5


def counted(count: int, noun: str) -> str:
    """Give "1 read" or "2,000 reads"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def percent(share: float, decimals: int = 6) -> str:
    """Write a share as a percentage, without trailing zeros."""
    return f"{round(100 * share, decimals):g}%"


def name_some(names: Sequence[str], most: int = _NAMES_SHOWN) -> str:
    """List the first few names, and count the rest."""
    rest = len(names) - most
    return ", ".join(names[:most]) + (f" and {rest:,} more" if rest > 0 else "")


@contextmanager
def progress(description: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Give a function that advances the bar by an amount out of `total`."""
    if not sys.stderr.isatty():
        yield lambda amount: None
        return

    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(description, total=total)
        yield lambda amount: bar.advance(task, amount)
