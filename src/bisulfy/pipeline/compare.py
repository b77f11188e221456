"""`compare`: differences in methylation between groups of samples."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict

import polars as pl

from bisulfy.comparison.groups import (
    AMPLICON,
    SITE_COLUMNS,
    compare_groups,
    describe_pairs,
    pair_groups,
    replicates_of,
    tally_tests,
)
from bisulfy.core.arrays import StrPath
from bisulfy.core.errors import InputError
from bisulfy.core.guards import guarded
from bisulfy.core.messages import name_some
from bisulfy.formats.tables.reader import TableSource, files_among
from bisulfy.formats.tables.sheets import read_groups
from bisulfy.options.counts import CompareOptions
from bisulfy.pipeline.result import Result, View
from bisulfy.qc.matrices import is_genome, with_plain_text
from bisulfy.results.folder import ResultFolder, open_results
from bisulfy.results.long_table import Rows, in_pieces, whole
from bisulfy.results.record import read_result, read_result_blocks
from bisulfy.results.tables import AMPLICONS, COMPARISON, SAMPLES, SITES, Table


class CompareResult(Result):
    """The differences between groups, for each amplicon and each CpG."""

    comparison = View(COMPARISON)


@guarded
def compare(
    folder: StrPath,
    *,
    samples: "TableSource | None" = None,
    options: CompareOptions = CompareOptions(),
    force: bool = False,
) -> CompareResult:
    """Compare the groups of a result folder, and add comparison.tsv to it.

    `samples`, a table of `sample` and `group`, replaces the groups that the run had.
    """
    with open_results(folder, ["compare"], force=force, inputs=files_among(samples)) as results:
        tables = {table: read_result(folder, table) for table in (SAMPLES, AMPLICONS)}
        if samples is not None:
            groups = read_groups(samples, tables[SAMPLES]["sample"].to_list())
            group = pl.col("sample").replace_strict(groups, default=None, return_dtype=pl.String)
            tables[SAMPLES] = tables[SAMPLES].with_columns(group=group)
        if obstacle := _obstacle(replicates_of(tables[SAMPLES]), options):
            raise InputError(folder, obstacle)
        sites = read_result_blocks(folder, SITES, *SITE_COLUMNS)
        return _compare(tables, sites, options, results)


def compare_tables(
    tables: Mapping[Table, Rows], options: CompareOptions, folder: ResultFolder | None
) -> CompareResult:
    """Compare the groups in the tables of `call`. If that cannot be done, the summary says why."""
    return _compare(tables, in_pieces(tables[SITES]), options, folder)


def _compare(
    tables: Mapping[Table, Rows],
    sites: Iterable[pl.DataFrame],
    options: CompareOptions,
    folder: ResultFolder | None,
) -> CompareResult:
    samples, amplicons = (with_plain_text(whole(tables[t])) for t in (SAMPLES, AMPLICONS))
    groups = replicates_of(samples)
    if obstacle := _obstacle(groups, options):
        return CompareResult({}, [f"No comparison: this run {obstacle}."])
    pairs = pair_groups(list(groups), options.baseline)
    comparison = compare_groups(sites, amplicons, groups, pairs, folder.scratch if folder else None)
    if folder is not None:
        folder.describe("compare", asdict(options) | {"groups": groups}, [])
        folder.write("compare", {COMPARISON: comparison})
    tallies = pl.concat(map(tally_tests, in_pieces(comparison)))
    summary = describe_pairs(tallies, "contig" if is_genome(amplicons) else AMPLICON)
    compared = [name for names in groups.values() for name in names]
    left_out = samples.filter(pl.col("group") != "", ~pl.col("sample").is_in(compared))["sample"]
    if len(left_out):
        summary.append(f"Left out, as failed samples or controls: {name_some(list(left_out))}.")
    return CompareResult({COMPARISON: comparison}, summary)


def _obstacle(groups: Mapping[str, list[str]], options: CompareOptions) -> str | None:
    found = name_some([repr(group) for group in groups]) or "none"
    if len(groups) < 2:
        return (
            f"needs two groups of samples that are neither failed nor controls, and has {found}; "
            "give --samples a sheet with the columns sample and group"
        )
    if options.baseline is not None and options.baseline not in groups:
        return f"has no usable sample of group {options.baseline!r}; set --baseline to {found}"
    return None
