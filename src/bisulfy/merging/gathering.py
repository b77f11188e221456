"""Reads the inputs into a study: first all that can show a mistake, and then the long tables."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import polars as pl

from bisulfy.core.arrays import StrPath
from bisulfy.core.errors import InputError
from bisulfy.core.messages import progress
from bisulfy.formats.tables.reader import TableSource, source_name
from bisulfy.formats.tables.sheets import MergeSheet
from bisulfy.labels.excerpt import CytosineMap
from bisulfy.merging.count_tables import CountTables, samples_in
from bisulfy.merging.inputs import Folder, MergeInputs
from bisulfy.merging.plan import describe_parts, parts_of, plan_samples
from bisulfy.merging.stack import Part, Stack
from bisulfy.merging.study import STACKED, Study
from bisulfy.merging.targets import (
    SharedTargets,
    Target,
    listed_cpgs,
    lists_only_read_cpgs,
    settle_targets,
    targets_of,
)
from bisulfy.options.call import CallOptions
from bisulfy.results.tables import AMPLICONS, MOLECULES, MOST_UNASKED_READS, SAMPLES, SITES, Table
from bisulfy.targets.amplicons import load_targets
from bisulfy.targets.panel import Targets
from bisulfy.targets.reference import read_contigs


def gather_study(
    reference: StrPath,
    given: MergeInputs,
    sheet: MergeSheet | None,
    amplicons: "TableSource | None",
    options: CallOptions,
    scratch: Path | None,
    bottom_strand: bool,
) -> Study:
    """Give the study, with its samples added up and measured, but not yet judged."""
    stacks = {table: Stack(table, scratch, remade) for table, remade in STACKED.items()}
    parts = _find_parts(given, stacks)
    plan = plan_samples(parts, given.names, sheet)
    described = describe_parts(stacks[SAMPLES].collect(parts_of(plan, plan)), sheet)

    cytosines = CytosineMap(read_contigs(reference)) if given.counts else None
    spike_ins = list(options.spike_ins.values())
    lengths = cytosines.lengths if cytosines else {}
    loaded = None
    if amplicons is not None or not (given.folders or lists_only_read_cpgs(lengths)):
        loaded = load_targets(reference, amplicons, limit=None, whole=spike_ins)
    wanted = None
    if loaded:
        wanted = targets_of(loaded)
    elif not given.folders:
        wanted = [Target(name, name, 0, length) for name, length in lengths.items()]
    origin = reference if amplicons is None else source_name(amplicons)
    targets = settle_targets(reference, wanted, origin, given.folders, stacks[AMPLICONS])

    if not _keeps_molecules(given.folders, described, options):
        del stacks[MOLECULES]
    _index_long_tables(given.folders, stacks)
    remeasured = [name for name, own in plan.items() if own[1:] or own[0].input in given.counts]
    if not remeasured:
        return Study(plan, described, stacks, targets, scratch)
    spans = targets.frame().with_columns(
        spike_in=pl.any_horizontal(pl.col("amplicon", "contig").is_in(spike_ins))
    )
    listed = _listed(
        loaded, targets, stacks[SITES], [p for p in parts if p.input not in given.counts]
    )
    if cytosines:
        tables = CountTables(cytosines, spans, listed, stacks)
        with progress("Reading counts", len(given.counts)) as advance:
            for number, source in given.counts.items():
                tables.add(number, source, scratch, bottom_strand)
                advance(1)
    study = Study(plan, described, stacks, targets, scratch)
    cpgs = spans["cpgs"].sum() if listed is None else len(listed)
    study.measure(remeasured, int(cpgs) - int(spans.filter("spike_in")["cpgs"].sum()))
    return study


def _find_parts(given: MergeInputs, stacks: Mapping[Table, Stack]) -> list[Part]:
    """Take in the inputs' samples and the folders' amplicons. Give every part, in their order."""
    samples = stacks[SAMPLES]
    for folder in given.folders:
        samples.add_folder(folder.number, folder.path)
        stacks[AMPLICONS].add_folder(folder.number, folder.path)
        _check_samples(folder, samples, stacks[AMPLICONS])
    for number, source in given.counts.items():
        samples.add_rows(number, pl.DataFrame({"sample": samples_in(number, source)}))
    return [Part(n, name) for n in range(len(given.names)) for name in samples.samples(n)]


def _check_samples(folder: Folder, samples: Stack, amplicons: Stack) -> None:
    path, parts = folder.path / SAMPLES.file_name, samples.samples(folder.number)
    if not parts:
        raise InputError(path, "lists no sample; leave this folder out")
    for part in (Part(folder.number, name) for name in parts):
        if samples.size(part) > 1:
            raise InputError(path, f"has {part.sample!r} on several rows; keep one")
        if not amplicons.size(part):
            problem = f"has {part.sample!r}, which {AMPLICONS.file_name} lacks"
            raise InputError(path, f"{problem}; rename samples with a sheet, and not in this file")


def _keeps_molecules(folders: Sequence[Folder], parts: pl.DataFrame, options: CallOptions) -> bool:
    """Tell whether one `call` would write them: if asked, of few reads, or for footprints."""

    def has_footprints(folder: Folder) -> bool:
        with (folder.path / MOLECULES.file_name).open("rb") as file:
            return b"gpc_pattern" in file.readline()

    if options.molecules or parts["reads"].sum() <= MOST_UNASKED_READS:
        return True
    return any(has_footprints(folder) for folder in folders if folder.has(MOLECULES))


def _index_long_tables(folders: Sequence[Folder], stacks: Mapping[Table, Stack]) -> None:
    with progress("Reading folders", len(folders)) as advance:
        for folder in folders:
            for table, stack in stacks.items():
                if table not in (SAMPLES, AMPLICONS) and folder.has(table):
                    stack.add_folder(folder.number, folder.path)
            advance(1)


def _listed(
    loaded: Targets | None, targets: SharedTargets, sites: Stack, called: Sequence[Part]
) -> pl.DataFrame | None:
    """Give the CpGs of which every sample has a row. A genome has none such."""
    if loaded:
        return listed_cpgs(loaded)
    return None if targets.is_genome else sites.collect([("", called[0])]).select("contig", "pos")
