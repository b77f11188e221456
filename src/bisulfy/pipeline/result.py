"""What the Python functions return."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import polars as pl

from bisulfy.core.arrays import StrPath
from bisulfy.core.guards import watch_inputs
from bisulfy.results.folder import ResultFolder, open_results
from bisulfy.results.long_table import Rows, whole
from bisulfy.results.tables import Table

if TYPE_CHECKING:
    import pandas as pd


@dataclass
class Result:
    """A step's tables, and a summary of a few lines. Subclasses name the tables with `View`."""

    tables: Mapping[Table, Rows] = field(repr=False)
    summary: list[str]

    def __str__(self) -> str:
        return "\n".join(self.summary)

    def frame(self, table: Table) -> pl.DataFrame:
        """Give a whole table in memory, also if it lies on disk."""
        return whole(self.tables[table])


class View:
    """Shows one table of a `Result` as a pandas frame, made when it is first asked for."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, result: Result, owner: type) -> "pd.DataFrame":
        if result is None:
            raise AttributeError(self._name)
        frame = result.tables.get(self._table, pl.DataFrame(schema=self._table.columns))
        vars(result)[self._name] = shown = self._table.to_pandas(frame)
        return shown


@contextmanager
def optional_results(
    output: StrPath | None, steps: Sequence[str], *, force: bool, inputs: Iterable[StrPath] = ()
) -> Iterator[ResultFolder | None]:
    """Open the result folder, unless the caller wants the tables in memory only."""
    if output is None:
        watch_inputs(inputs)
        yield None
    else:
        with open_results(output, steps, force=force, inputs=inputs) as folder:
            yield folder
