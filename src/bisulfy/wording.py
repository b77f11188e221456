"""Numbers and lists as they read in a sentence."""

from collections.abc import Sequence

_NAMES_SHOWN = 5


def counted(count: int, noun: str) -> str:
    """Give "1 read" or "2,000 reads"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def percent(share: float, decimals: int = 6) -> str:
    """Write a share as a percentage, without trailing zeros."""
    return f"{round(100 * share, decimals):g}%"


def name_some(names: Sequence[str]) -> str:
    """List the first few names, and count the rest."""
    rest = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {rest:,} more" if rest > 0 else "")
