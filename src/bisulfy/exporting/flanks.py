"""A folder's labelled flanks, for other people's models: as they are, or with levels and folds."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import polars as pl

from bisulfy.core.errors import InputError
from bisulfy.core.messages import counted
from bisulfy.formats.exports import Export, export_flanks, write_parquet
from bisulfy.formats.tables.flanks import read_flank_blocks
from bisulfy.labels import CLASSES
from bisulfy.options.models import EvaluateOptions
from bisulfy.results.long_table import LongTable
from bisulfy.results.tables import FLANKS

# About so much of the flanks makes a row group of Parquet.
_GROUP_BASES = 1 << 25


class FolderFlanks:
    """The rows of flanks.tsv, which wait on disk, with the files that their exports come from."""

    def __init__(self, folder: Path, scratch: Path | None) -> None:
        path = folder / FLANKS.file_name
        if not path.exists():
            remedy = "give the folder that `bisulfy label` wrote"
            raise InputError(folder, f"has no {path.name}; {remedy}")
        self.summary, self.inputs = list[str](), [path]
        self._folder, self._scratch, self._flanks = folder, scratch, LongTable(scratch)
        for block in read_flank_blocks(path):
            self._flanks.append(None, block)
        if not self._flanks:
            raise InputError(path, "holds no flank; the summary of `bisulfy label` says why")

    def exports(self, format: str) -> list[Export]:
        if format != "parquet":
            return export_flanks(self._flanks.pieces, CLASSES, format)
        sites = self._with_folds()
        added = self._levels(sites).hstack(sites.select("region", "fold", "buffer"))
        group_rows = _GROUP_BASES // max(len(next(self._flanks.pieces())["flank"][0]), 100)
        return [Export("flanks", partial(write_parquet, self._rows(added), group_rows))]

    def _with_folds(self) -> pl.DataFrame:
        """Give every site's place and fold, holding only the flanks that the folds depend on."""
        # Only this format needs SciPy's graphs.
        from bisulfy.models.regions import LONGEST_AMPLICON, reach
        from bisulfy.models.splits import with_folds

        is_needed = (pl.col("pos") < LONGEST_AMPLICON).fill_null(True) | pl.col("contig").is_null()
        is_first = pl.int_range(pl.len()) == 0
        sites = pl.concat(
            piece.select(
                pl.col("contig").cast(pl.Categorical),
                "pos",
                pl.col("label").cast(pl.Enum(CLASSES)),
                # A new string, since a filtered one would keep its whole piece in memory.
                flank=pl.when(is_needed | is_first).then("flank").str.to_uppercase(),
            )
            for piece in self._flanks.pieces()
        )
        usual = EvaluateOptions()
        sites = with_folds(sites, usual.folds, usual.seed)
        kept = sites.select("region", "fold").filter(~sites["buffer"])
        if (folds := kept["fold"].n_unique()) > 1:
            regions = counted(kept["region"].n_unique(), "region")
            self.summary.append(f"{counted(len(kept), 'site')} of {regions} lie in {folds} folds.")
        else:
            self.summary.append("All sites lie in one region, so no fold can be held out.")
        if near := len(sites) - len(kept):
            gap = reach(len(sites["flank"][0]))
            self.summary.append(
                f"Left out {counted(near, 'site')} within {gap:,} bases of another fold."
            )
        return sites.drop("flank")

    def _levels(self, sites: pl.DataFrame) -> pl.DataFrame:
        from bisulfy.exporting.votes import LostCountsError, voters_counts

        try:
            if sites["pos"].has_nulls() or sites["contig"].has_nulls():
                raise LostCountsError(self.inputs[0], "has no positions")
            levels, inputs = voters_counts(self._folder, sites, self._scratch)
        except LostCountsError as loss:
            self.summary.append(f"Level and depth are empty, as {loss.path} {loss.problem}.")
            return pl.DataFrame(schema={"level": pl.Float64, "depth": pl.Int64}).clear(len(sites))
        self.inputs += inputs
        return levels

    def _rows(self, added: pl.DataFrame) -> Iterator[pl.DataFrame]:
        start = 0
        for piece in self._flanks.pieces():
            rows = piece.with_columns(pl.col("pos") + 1).hstack(added.slice(start, len(piece)))
            yield rows.filter(~pl.col("buffer")).drop("buffer")
            start += len(piece)
