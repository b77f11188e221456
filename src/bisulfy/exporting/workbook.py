"""Chooses the sheets of the workbook: verdicts, levels and comparisons, as far as they fit."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

import polars as pl

from bisulfy.exporting.counts import FolderCounts, NoSitesError
from bisulfy.formats.exports import Export, context_suffix
from bisulfy.formats.workbook import MOST_COLUMNS, MOST_ROWS, Sheet, write_workbook
from bisulfy.options.call import CG
from bisulfy.results.record import read_result_blocks
from bisulfy.results.tables import (
    ALLELES,
    AMPLICONS,
    COMPARISON,
    CYTOSINES,
    REGIONS,
    SAMPLES,
    SITES,
    Table,
)

# A sheet of this size takes about a minute to write, and Excel is as slow to open it.
MOST_CELLS = 5_000_000


class FolderWorkbook:
    """A folder's tables as sheets, with the files that they come from."""

    def __init__(
        self, folder: Path, contexts: Sequence[str], keep_flagged: bool, scratch: Path | None
    ) -> None:
        self.summary, self.inputs = list[str](), list[Path]()
        self._folder, self._sheets = folder, list[Sheet]()
        self._add_table(SAMPLES)
        self._add_tables(AMPLICONS)
        self._add_matrices(contexts or (CG,), keep_flagged, scratch)
        self._add_tables(COMPARISON, REGIONS, ALLELES)

    def exports(self) -> list[Export]:
        return [Export("results", partial(write_workbook, self._sheets))]

    def _add_tables(self, *tables: Table) -> None:
        for table in tables:
            if (self._folder / table.file_name).exists():
                self._add_table(table)

    def _add_table(self, table: Table) -> None:
        self.inputs.append(path := self._folder / table.file_name)
        most = MOST_ROWS if table is SAMPLES else min(MOST_ROWS, MOST_CELLS // len(table.columns))
        if (rows := _at_most(most, read_result_blocks(self._folder, table))) is None:
            self.summary.append(f"Left out {path.name}, which is too long for a sheet.")
        elif len(rows) or table is SAMPLES:
            shown = table.publish(rows.drop(n for n in table.optional if rows[n].is_null().all()))
            self._sheets.append(Sheet(path.stem, shown.columns, shown))

    def _add_matrices(
        self, contexts: Sequence[str], keep_flagged: bool, scratch: Path | None
    ) -> None:
        too_large = "Left out the levels, which are too many for a sheet; see --format matrix."
        # A genome's counts are not worth gathering.
        for table in {SITES if context == CG else CYTOSINES for context in contexts}:
            if (self._folder / table.file_name).exists():
                positions = read_result_blocks(self._folder, table, "pos")
                if _at_most(MOST_CELLS, positions) is None:
                    self.summary.append(too_large)
                    return
        try:
            counts = FolderCounts(self._folder, contexts, keep_flagged, scratch)
        except NoSitesError as lack:
            self.summary.append(f"There are no levels: {lack}.")
            return
        self.summary += counts.summary
        self.inputs += counts.inputs
        for context, matrix in counts.matrices():
            width = len(matrix.headings)
            most = min(MOST_ROWS, MOST_CELLS // width)
            if width > MOST_COLUMNS or (levels := _at_most(most, matrix.levels())) is None:
                self.summary.append(too_large)
                continue
            for name, rows in {"levels": levels, "depths": pl.concat(matrix.depths())}.items():
                self._sheets.append(Sheet(name + context_suffix(context), matrix.headings, rows))


def _at_most(rows: int, pieces: Iterable[pl.DataFrame]) -> pl.DataFrame | None:
    """Give a table whole, or None as soon as it proves longer than so many rows."""
    kept = []
    for piece in pieces:
        if (rows := rows - len(piece)) < 0:
            return None
        kept.append(piece)
    return pl.concat(kept)
