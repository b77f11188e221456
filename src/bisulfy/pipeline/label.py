"""`label`: from counts to labels, and from labelled CpGs to flanks."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from bisulfy.core.arrays import StrPath
from bisulfy.core.errors import InputError, OptionError
from bisulfy.core.guards import guarded
from bisulfy.core.samples import Sample
from bisulfy.formats.names import sample_name
from bisulfy.formats.tables.counts import CytosineTable, read_counts
from bisulfy.formats.tables.reader import TableSource, files_among, source_name
from bisulfy.formats.tables.sheets import read_sample_info
from bisulfy.labels.excerpt import Excerpt, take_excerpt
from bisulfy.labels.positions import place_counts
from bisulfy.labels.rules import choose_voters, judge, vote
from bisulfy.labels.summary import summarise
from bisulfy.options.counts import LabelOptions
from bisulfy.pipeline.result import Result, View, optional_results
from bisulfy.results.folder import ResultFolder
from bisulfy.results.large_tables import labels_to_pandas, write_labels
from bisulfy.results.tables import FLANKS, LABELS, SAMPLES, SITES
from bisulfy.targets.reference import read_contigs

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)

STEP = "label"


class LabelResult(Result):
    """The tables of labels.tsv and flanks.tsv."""

    flanks = View(FLANKS)

    @cached_property
    def labels(self) -> "pd.DataFrame":
        return labels_to_pandas(self.frame(LABELS))


@guarded
def label(
    reference: StrPath,
    counts: "TableSource | Iterable[TableSource]",
    *,
    output: StrPath | None = None,
    samples: "TableSource | None" = None,
    bottom_strand: bool = False,
    options: LabelOptions = LabelOptions(),
    force: bool = False,
) -> LabelResult:
    """Label each sample's CpGs, and cut the flanks of those on which the samples agree.

    `counts` are files, result folders or frames like sites.tsv. `samples` is a sheet of groups
    and controls; without it, they come from the samples.tsv beside a sites.tsv. `bottom_strand`
    says that tables which lie wholly on the Gs of CpGs do so rightly.
    """
    sources = _sources(counts)
    files = files_among(reference, *sources, samples)
    with optional_results(output, [STEP], force=force, inputs=files) as folder:
        tables = _read_tables(sources)
        voters = choose_voters(_describe_samples(tables, samples), options.group)
        sites, excerpt = _place_tables(tables, reference, options.flank, bottom_strand)
        del tables
        result = _label_placed(sites, excerpt, voters, options)
        _write(result, folder, options, files)
    return result


def label_sites(
    reference: Path,
    sites: pl.DataFrame,
    samples: Sequence[Sample],
    options: LabelOptions,
    folder: ResultFolder | None,
) -> LabelResult:
    """Label the sites that `call` has just counted on this reference."""
    voters = choose_voters(samples, options.group)
    excerpt, places = take_excerpt(read_contigs(reference), sites, options.flank)
    result = _label_placed(sites.with_columns(place=places), excerpt, voters, options)
    _write(result, folder, options, [reference])
    return result


def _sources(counts: "TableSource | Iterable[TableSource]") -> "list[TableSource]":
    is_one = isinstance(counts, str | PathLike) or hasattr(counts, "columns")
    sources: list[TableSource] = [counts] if is_one else list(counts)  # type: ignore[list-item, arg-type]
    if not sources:
        raise OptionError("give at least one table of counts")
    return [
        Path(source, SITES.file_name)
        if isinstance(source, str | PathLike) and Path(source).is_dir()
        else source
        for source in sources
    ]


def _read_tables(sources: "Sequence[TableSource]") -> list[CytosineTable]:
    tables = [read_counts(source, f"sample{n}") for n, source in enumerate(sources, start=1)]
    seen: dict[str, StrPath] = {}
    for table in tables:
        name = source_name(table.source)
        for sample in table.samples:
            if sample in seen:
                raise InputError(name, f"holds {sample!r}, as {seen[sample]} does; rename one")
            seen[sample] = name
        if table.rows.is_empty():
            if all(other.rows.is_empty() for other in tables):
                raise InputError(name, "holds no counts; check the step that wrote it")
            log.warning("%s holds no counts.", name)
    return tables


def _describe_samples(tables: Sequence[CytosineTable], sheet: "TableSource | None") -> list[Sample]:
    """Give each sample its group and expected level, from the sheet or else from `call`."""
    if sheet is None:
        return [sample for table in tables for sample in _samples_beside(table)]
    listed = read_sample_info(sheet)
    # A sheet may name a sample by its file, extension and all.
    known = {sample_name(row.name): row for row in listed} | {row.name: row for row in listed}
    names = [name for table in tables for name in table.samples]
    for name in names:
        if name not in known:
            raise InputError(source_name(sheet), f"has no sample {name!r}; add a row for it")
    return [Sample(name, known[name].group, known[name].expected) for name in names]


def _samples_beside(table: CytosineTable) -> list[Sample]:
    known = {}
    if "sample" in table.format.kinds and isinstance(table.source, str | PathLike):
        path = Path(table.source).with_name(SAMPLES.file_name)
        if path.exists():
            known = {sample.name: sample for sample in read_sample_info(path)}
    return [known.get(name, Sample(name)) for name in table.samples]


def _place_tables(
    tables: Sequence[CytosineTable], reference: StrPath, flank: int, bottom_strand: bool
) -> tuple[pl.DataFrame, Excerpt]:
    rows = pl.concat(table.rows.select("contig", "pos") for table in tables)
    excerpt, places = take_excerpt(read_contigs(reference), rows, flank)
    shares = np.split(places, np.cumsum([len(table.rows) for table in tables[:-1]], dtype=int))
    names = pl.Enum([name for table in tables for name in table.samples])
    sites = pl.concat(
        place_counts(table, share, excerpt, bottom_strand=bottom_strand).cast({"sample": names})
        for table, share in zip(tables, shares, strict=True)
    )
    return sites, excerpt


def _label_placed(
    sites: pl.DataFrame, excerpt: Excerpt, voters: Sequence[str], options: LabelOptions
) -> LabelResult:
    labels = judge(sites, options).with_columns(sites["place"])
    voter_labels = labels.filter(
        pl.col("sample").is_in(set(voters) & set(labels["sample"].unique()))
    )
    agreed, conflicts = vote(voter_labels)
    losses = {"with a conflict between samples": conflicts} if len(voters) > 1 else {}

    flanks = agreed
    if converted := set(excerpt.converted) & set(agreed["contig"].unique()):
        flanks = agreed.filter(~pl.col("contig").is_in(converted))
        why = "on an already converted reference; give the genomic sequence"
        losses[why] = len(agreed) - len(flanks)
    flanks = flanks.with_columns(flank=excerpt.flanks(flanks["place"].to_numpy(), options.flank))
    if options.max_identity is not None:
        from bisulfy.models.redundancy import drop_redundant

        kept = drop_redundant(flanks["flank"].to_list(), options.max_identity)
        losses["too like another flank (--max-identity)"] = int((~kept).sum())
        flanks = flanks.filter(kept)
    tables = {LABELS: labels.drop("place"), FLANKS: flanks.drop("place")}
    return LabelResult(tables, summarise(labels, voter_labels, flanks, losses, options))


def _write(
    result: LabelResult, folder: ResultFolder | None, options: LabelOptions, inputs: list[StrPath]
) -> None:
    if folder is not None:
        folder.describe(STEP, asdict(options), inputs)
        write_labels(result.frame(LABELS), folder.stage(STEP, LABELS.file_name))
        folder.write(STEP, {FLANKS: result.frame(FLANKS)})
