"""Finds again the reads behind each label: those of the samples whose votes made flanks.tsv.

labels.tsv tells who voted where, and run.json which tables of counts `label` read.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from bisulfy.core.arrays import Ints
from bisulfy.core.errors import InputError
from bisulfy.core.samples import Sample
from bisulfy.formats.contigs import contig_key
from bisulfy.formats.names import sample_name
from bisulfy.formats.tables.counts import CytosineTable, read_counts
from bisulfy.formats.tables.sheets import read_sample_info
from bisulfy.labels import CLASSES
from bisulfy.labels.rules import choose_voters
from bisulfy.results.long_table import LongTable
from bisulfy.results.record import read_result_blocks, read_steps
from bisulfy.results.stretches import CONTIG_STRIDE
from bisulfy.results.tables import LABELS, SAMPLES, SITES

_CALLS = ("methylated", "unmethylated")


class LostCountsError(InputError):
    """The counts that were labelled are not to be found, or have changed."""


def voters_counts(
    folder: Path, sites: pl.DataFrame, scratch: Path | None
) -> tuple[pl.DataFrame, list[Path]]:
    """Give the `level` and `depth` of each labelled site, and the files that they come from."""
    step = read_steps(folder).get("label")
    if step is None or not (folder / LABELS.file_name).exists():
        raise LostCountsError(folder, "does not record which counts were labelled")
    # The first input is the reference. `run` names no other, as it labels its own sites.
    recorded = [*map(Path, step.inputs[1:])] or [folder / SITES.file_name]
    paths = [_found(path, folder) for path in recorded]
    tables, sheets = _tables_and_sheets(paths)
    index = _SiteIndex(sites)

    votes, counts = LongTable(scratch), LongTable(scratch)
    for block in read_result_blocks(folder, LABELS, "sample", "contig", "pos", "label"):
        votes.append_by("sample", index.match(block.filter(pl.col("label").is_in(CLASSES))))
    for table in tables:
        for block in table.blocks:
            counts.append_by("sample", index.match(block, *_CALLS))

    sums = np.zeros((len(_CALLS), len(sites)), np.int64)
    for sample in _voters(votes.keys(), sheets, step.options.get("group")):
        has_voted = np.zeros(len(sites), bool)
        has_voted[votes.collect(sample)["site"].to_numpy()] = True
        for piece in counts.pieces(sample):
            places = piece["site"].to_numpy()
            for total, name in zip(sums, _CALLS, strict=True):
                np.add.at(total, places, piece[name].to_numpy() * has_voted[places])
    if not (depth := sums.sum(axis=0)).all():
        raise LostCountsError(folder, "has labels that its recorded counts do not account for")
    pooled = pl.DataFrame({"level": sums[0] / depth, "depth": depth})
    return pooled, [folder / LABELS.file_name, *paths]


class _SiteIndex:
    """Finds rows among the labelled sites, whichever way they spell a contig."""

    def __init__(self, sites: pl.DataFrame) -> None:
        names = sites["contig"].unique(maintain_order=True)
        self._numbers = {name: number for number, name in enumerate(names)}
        self._by_key = {contig_key(name): number for name, number in self._numbers.items()}
        keys = self._keys(sites)
        self._order = keys.argsort(kind="stable")
        self._sorted = keys[self._order]

    def match(self, rows: pl.DataFrame, *columns: str) -> pl.DataFrame:
        """Keep the rows on the C or the G of a site, with their `sample` and that `site`."""
        keys = self._keys(rows)
        before = (self._sorted.searchsorted(keys, "right") - 1).clip(0)
        offsets = keys - self._sorted[before]
        placed = rows.select(pl.col("sample").cast(pl.Categorical), *columns)
        return placed.with_columns(site=self._order[before]).filter((offsets == 0) | (offsets == 1))

    def _keys(self, rows: pl.DataFrame) -> Ints:
        numbers = {
            name: self._numbers.get(name, self._by_key.get(contig_key(name), -1))
            for name in rows["contig"].unique()
        }
        contigs = rows["contig"].replace_strict(numbers, return_dtype=pl.Int64).cast(pl.Int64)
        return (contigs * CONTIG_STRIDE + rows["pos"]).to_numpy()


def _found(path: Path, folder: Path) -> Path:
    """Look for a file where it was, and then in the folder, with which it may have moved."""
    for place in (path, folder / path.name):
        if place.is_file():
            return place
    raise LostCountsError(path, "is no longer there")


def _tables_and_sheets(paths: Sequence[Path]) -> tuple[list[CytosineTable], list[Path]]:
    """Tell the counts from the sheet that may follow them. Without one, `call` has the groups."""
    tables = [read_counts(path) for path in paths[:-1]]
    try:
        tables.append(read_counts(paths[-1]))
    except InputError:
        return tables, [paths[-1]]
    named = (path for path, table in zip(paths, tables, strict=True) if table.sample is None)
    return tables, [
        sheet for path in named if (sheet := path.with_name(SAMPLES.file_name)).exists()
    ]


def _voters(names: Iterable[str], sheets: Iterable[Path], group: str | None) -> list[str]:
    listed = [sample for sheet in sheets for sample in read_sample_info(sheet)]
    known = {sample_name(row.name): row for row in listed} | {row.name: row for row in listed}
    samples = [replace(known.get(name, Sample(name)), name=name) for name in names]
    return choose_voters([sample for sample in samples if group in (None, sample.group)], None)
