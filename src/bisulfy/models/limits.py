"""Refuses work that has too few sites, or too many. Importing this is cheap."""

import polars as pl

from bisulfy.core.errors import BisulfyError, OptionError
from bisulfy.labels import CLASSES

# The backward search holds the dot product of every pair of sites, in 4 bytes each.
MOST_SEARCHED_SITES = 15_000
MOST_WORD_COUNTS = 2**28
MOST_FILTERED_SITES = 100_000
_BYTES_FOR_ALL_SEARCHES = 2**32


def check_word_length(length: int, width: int) -> None:
    """Refuse words that no flank can hold."""
    if length > width:
        raise OptionError(
            f"words of {length} bases do not fit in flanks of {width}; "
            "use a smaller --word-length, or wider flanks"
        )


def check_search_size(sites: int, words: int) -> None:
    """Refuse a selection of words that would take too much memory."""
    if sites > MOST_SEARCHED_SITES:
        raise OptionError(
            f"words can be selected on at most {MOST_SEARCHED_SITES:,} sites, not {sites:,}; "
            "use --max-identity 0.8, or a sample of the sites"
        )
    if sites * words > MOST_WORD_COUNTS:
        raise OptionError(
            f"{words:,} words on {sites:,} sites are more than {MOST_WORD_COUNTS:,} counts to "
            "select from; use a smaller --word-length"
        )


def threads_for_search(sites: int, words: int, threads: int) -> int:
    """Check a selection's size, and give the number that may run at once within 4 GB."""
    check_search_size(sites, words)
    return max(min(threads, _BYTES_FOR_ALL_SEARCHES // (4 * sites * (sites + 3 * words))), 1)


def check_filter_size(sites: int) -> None:
    """Refuse to compare more flanks than can be done in minutes."""
    if sites > MOST_FILTERED_SITES:
        raise OptionError(
            f"--max-identity compares at most {MOST_FILTERED_SITES:,} flanks, not {sites:,}; "
            "leave it out, or use a sample of the sites"
        )


class NotEnoughData(BisulfyError):  # noqa: N818
    """Too few labelled sites to score a model. The message says what is missing."""


def require_sites(flanks: pl.DataFrame, folds: int) -> None:
    """Refuse a table that cannot put a site of each class into every fold."""
    sizes = {label: int((flanks["label"] == label).sum()) for label in CLASSES}
    fewest = min(sizes.values())
    if fewest < folds:
        found = " and ".join(f"{size:,} {label}" for label, size in sizes.items())
        remedy = f", or use --folds {fewest}" if fewest >= 2 else ""
        raise NotEnoughData(
            f"{folds} folds need at least {folds} sites of each label, and there are {found}; "
            f"label more sites{remedy}"
        )
