"""`export`: a folder's counts or flanks in another tool's format."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl

from bisulfy.core.arrays import Ints, StrPath
from bisulfy.core.dna import COMPLEMENT, C
from bisulfy.core.errors import InputError, OptionError
from bisulfy.core.guards import guarded
from bisulfy.core.messages import counted, name_some
from bisulfy.formats.contigs import contig_key
from bisulfy.formats.exports import (
    ALL_CONTEXTS,
    CX_ENDING,
    Export,
    cpgs_by_strand,
    export_flanks,
    export_matrix,
    export_samples,
)
from bisulfy.formats.tables.flanks import read_flank_blocks
from bisulfy.labels import CLASSES
from bisulfy.labels.excerpt import NOWHERE, Excerpt, take_excerpt
from bisulfy.options.call import CG, CHG, CHH, CONTEXTS, GCH, parse_contexts
from bisulfy.options.counts import FLANK_FORMATS, FORMATS, MATRIX_FORMATS
from bisulfy.pipeline.result import Result
from bisulfy.qc.matrices import SITE, unflagged
from bisulfy.results.folder import open_output, open_results
from bisulfy.results.long_table import LongTable, in_pieces
from bisulfy.results.record import read_result_blocks, read_steps
from bisulfy.results.stretches import Stretches, position_key
from bisulfy.results.tables import CYTOSINES, FLANKS, SITES, Table
from bisulfy.targets.reference import read_contigs

SUBFOLDER = "export"

_TEXT_SUFFIXES = {".txt", ".bed", ".fasta", *map(str.lower, FORMATS.values())}
_FOREIGN_SUFFIXES = {".csv", ".xlsx", ".gz", ".zip"}
_CALLS = ("methylated", "unmethylated")
_FAILED = pl.col("flags").fill_null("").str.contains("failed_sample")


@dataclass
class ExportResult(Result):
    """The files that were written."""

    files: list[Path]


@guarded
def export(
    folder: StrPath,
    format: str,
    *,
    output: StrPath | None = None,
    contexts: str | Iterable[str] = (),
    reference: StrPath | None = None,
    keep_flagged: bool = False,
    force: bool = False,
) -> ExportResult:
    """Write a result folder's sites or flanks in another format, by default under its export/.

    `output` is a folder, or a single file if it has an export's extension. Only "cpg-report"
    needs `reference`, and only if it is no longer where `call` read it. Failed samples
    and flagged rows are left out, unless `keep_flagged` is set. Without `contexts`, a folder gets
    all that were called, and a single file the CpGs.
    """
    if format not in FORMATS:
        raise OptionError(f"--format must be one of {', '.join(FORMATS)}, not {format}")
    folder = Path(folder)
    scratch = _scratch_for(folder if output is None else Path(output))
    is_file = output is not None and _names_a_file(Path(output), format)
    if format in FLANK_FORMATS:
        summary, inputs = [], [folder / FLANKS.file_name]
        exports = export_flanks(_flanks(folder, scratch).pieces, CLASSES, format)
    else:
        asked = parse_contexts(contexts)
        counts = _Counts(folder, asked or (CG,) * is_file, keep_flagged, scratch)
        exports = counts.exports(format, None if reference is None else Path(reference))
        summary, inputs = counts.summary, counts.inputs
        if is_file:
            # A report of all contexts holds the others.
            exports = [file for file in exports if file.ending == CX_ENDING] or exports
        if is_file and not asked and (folder / CYTOSINES.file_name).exists():
            summary.append("This file has the CpGs; --contexts chooses others.")

    if output is not None and is_file:
        files = [_write_one(exports, Path(output), inputs, force)]
    else:
        target, prefix = (folder, f"{SUBFOLDER}/") if output is None else (Path(output), "")
        files = _write_all(exports, format, keep_flagged, target, prefix, inputs, force)
    written = files[0] if len(files) == 1 else f"{len(files)} files in {files[0].parent}"
    return ExportResult({}, [*summary, f"Wrote {written}"], files)


class _Counts:
    """A folder's counts in the `asked` contexts, or in all, with the files that they come from."""

    def __init__(
        self, folder: Path, asked: Sequence[str], keep_flagged: bool, scratch: Path | None
    ) -> None:
        self.summary, self.inputs = list[str](), list[Path]()
        self._folder, self._keep_flagged, self._scratch = folder, keep_flagged, scratch
        self._sites = self._cytosines = LongTable()
        others = [context for context in asked or CONTEXTS if context != CG]
        has_others = bool(others) and (folder / CYTOSINES.file_name).exists()
        problem = None
        if CG in asked or not asked:
            self._sites, problem = self._read(SITES, pl.lit(True))
        if has_others:
            self._cytosines, lack = self._read(CYTOSINES, pl.col("context").is_in(others))
            problem = problem or lack
        # For each context, its samples.
        self._samples = {context: dict[str, None]() for context in CONTEXTS}
        for piece in self._cytosines.pieces():
            for context, sample in piece.select("context", "sample").unique().rows():
                self._samples[context][sample] = None
        if asked and (absent := [context for context in others if not self._samples[context]]):
            remedy = f"run `bisulfy call` with --contexts {','.join(others)}"
            raise InputError(folder, f"has no {absent[0]} cytosines to export; {remedy}")
        if problem and not self._sites and not self._cytosines:
            raise problem

    def exports(self, format: str, reference: Path | None) -> list[Export]:
        if format == "cpg-report":
            return self._reports(reference or _recorded_reference(self._folder))
        exports = []
        for context in (CG, *CONTEXTS):
            if not (samples := self._by_sample(context)):
                continue
            if format in MATRIX_FORMATS:
                stretches = Stretches(chain(*samples.values()), self._scratch)
                contigs = list(stretches.contigs)
                exports.append(export_matrix(stretches, list(samples), contigs, format, context))
            else:
                exports += export_samples(samples, format, context)
        return exports

    def _read(self, table: Table, chosen: pl.Expr) -> tuple[LongTable, InputError | None]:
        """Give a table's rows by sample, and what to say if there are none."""
        self.inputs.append(path := self._folder / table.file_name)
        rows, flagged = _read_counts(self._folder, table, chosen, self._scratch)
        if not rows:
            remedy = "see samples.tsv for what became of the reads"
            return rows, InputError(path, f"holds no site; {remedy}")
        where = " outside CpG" * (table is CYTOSINES)
        if flagged and self._keep_flagged:
            self.summary.append(f"Kept {flagged}{where}, which the files cannot mark.")
        elif flagged:
            self.summary.append(f"Left out {flagged}{where}; --keep-flagged keeps them.")
            rows = _without_flagged(rows, self._scratch)
        return rows, InputError(path, f"holds only {flagged}; --keep-flagged exports them")

    def _by_sample(self, *contexts: str) -> dict[str, Iterable[pl.DataFrame]]:
        """Give each sample's pieces of the sites, or of the other cytosines in some contexts."""
        if contexts == (CG,):
            return {name: self._sites.pieces(name) for name in self._sites.keys()}  # noqa: SIM118
        rows = self._cytosines.changed(lambda own: own.filter(pl.col("context").is_in(contexts)))
        samples = {sample for context in contexts for sample in self._samples[context]}
        return {name: rows.pieces(name) for name in rows.keys() if name in samples}  # noqa: SIM118

    def _reports(self, reference: Path) -> list[Export]:
        """Give Bismark's reports: of CpGs, of all contexts together, and of GpCs."""
        self.inputs.append(reference)
        pieces = chain(self._sites.pieces(), self._cytosines.pieces())
        excerpt = take_excerpt(read_contigs(reference), pieces, width=4)
        self._sites = _refiled(
            self._sites, partial(_with_neighbours, excerpt, reference), self._scratch
        )
        self._cytosines = self._cytosines.changed(partial(_with_triplets, excerpt, reference))
        exports = export_samples(self._by_sample(CG), "cpg-report")
        if self._samples[CHG] or self._samples[CHH]:
            sites, contigs = self._by_sample(CG), list(excerpt.lengths)
            together = {
                name: self._in_order(map(cpgs_by_strand, sites.get(name, ())), own, contigs)
                for name, own in self._by_sample(*CONTEXTS).items()
            }
            exports += export_samples(together, "cpg-report", ALL_CONTEXTS)
        return exports + export_samples(self._by_sample(GCH), "cpg-report", GCH)

    def _in_order(
        self, cpgs: Iterable[pl.DataFrame], others: Iterable[pl.DataFrame], contigs: list[str]
    ) -> Iterator[pl.DataFrame]:
        columns = *SITE, "minus", *_CALLS, "triplet"
        pieces = (piece.select(columns) for piece in chain(cpgs, others))
        stretches = Stretches(pieces, self._scratch, contigs)
        for rows in stretches:
            yield rows.sort(position_key(pl.Enum(list(stretches.contigs))))


def _scratch_for(output: Path) -> Path | None:
    """Give a folder on the disk that will take the export, as the temporary one may be small."""
    folder = next(path for path in (output.absolute(), *output.absolute().parents) if path.is_dir())
    return folder if os.access(folder, os.W_OK) else None


def _flanks(folder: Path, scratch: Path | None) -> LongTable:
    path = folder / FLANKS.file_name
    if not path.exists():
        raise InputError(folder, f"has no {path.name}; give the folder that `bisulfy label` wrote")
    flanks = LongTable(scratch)
    for block in read_flank_blocks(path):
        flanks.append(None, block)
    if not flanks:
        raise InputError(path, "holds no flank; the summary of `bisulfy label` says why")
    return flanks


def _read_counts(
    folder: Path, table: Table, chosen: pl.Expr, scratch: Path | None
) -> tuple[LongTable, str]:
    """Give the `chosen` rows by sample, and words for those that are flagged, which may be none."""
    problem = "has repeated rows or impossible counts; run `bisulfy call` again"
    unsound = InputError(folder / table.file_name, problem)
    if table is SITES:
        columns = [f"{name}_minus" for name in _CALLS]
        checks = [pl.col(f"{name}_minus").is_between(0, name) for name in _CALLS]
    else:
        columns = ["strand", "context"]
        checks = [pl.col("strand").is_in(["+", "-"]), pl.col("context").is_in(CONTEXTS)]
    sound = pl.all_horizontal(pl.col("sample", *SITE).is_not_null(), pl.col(_CALLS) >= 0, *checks)
    rows, flags = LongTable(scratch), []
    for block in read_result_blocks(folder, table, "sample", *SITE, *_CALLS, *columns, "flags"):
        if not block.select(sound.fill_null(False).all()).item():
            raise unsound
        own = block.filter(chosen)
        flags.append(
            own.filter(~unflagged()).group_by("sample", "flags", maintain_order=True).len()
        )
        if table is CYTOSINES:
            own = own.with_columns(
                pl.col("context").cast(pl.Enum(CONTEXTS)), minus=pl.col("strand") == "-"
            )
        own = own.drop("strand", strict=False)
        rows.append_by("sample", own.cast({"sample": pl.Categorical, "contig": pl.Categorical}))
    # One sample's other cytosines may not fit in memory.
    if any(map(_has_repeats, rows.batches() if table is SITES else rows.pieces())):
        raise unsound
    return rows, _describe_flagged(pl.concat(flags))


def _has_repeats(sites: pl.DataFrame) -> bool:
    # As `call` writes them, each sample and contig is one run of rising positions.
    sites = sites.select("sample", *SITE)
    run = pl.struct(pl.col("sample", "contig").to_physical())
    firsts = sites.filter((pl.col("pos").diff() <= 0).fill_null(True) | (run != run.shift()))
    if firsts.n_unique(["sample", "contig"]) == len(firsts):
        return False
    return sites.n_unique() < len(sites)


def _describe_flagged(flags: pl.DataFrame) -> str:
    """Count the failed samples, and the other samples' flagged rows. Give "" if there are none."""
    parts = []
    if failed := flags.filter(_FAILED)["sample"].unique(maintain_order=True).to_list():
        parts.append(f"{counted(len(failed), 'failed sample')} ({name_some(failed)})")
    if len(others := flags.filter(~_FAILED)):
        kinds = ", ".join(others["flags"].unique().str.split(",").explode().unique().sort())
        parts.append(f"{counted(sum(others['len']), 'flagged row')} ({kinds})")
    return " and ".join(parts)


def _without_flagged(sites: LongTable, scratch: Path | None) -> LongTable:
    """Drop failed samples, and sites that are flagged in all others.

    Other flagged rows stay, without their counts, so that the samples' CpG reports still line up.
    """
    flagged = (rows.filter(~unflagged()).filter(~_FAILED).select(SITE) for rows in in_pieces(sites))
    unfit = reduce(lambda some, more: pl.concat([some, more]).unique(), flagged)
    for piece in in_pieces(sites):
        here = piece.filter(unflagged()).select(SITE).join(unfit, on=SITE, how="semi")
        unfit = unfit.join(here, on=SITE, how="anti")

    def cleared(piece: pl.DataFrame) -> pl.DataFrame:
        kept = piece.filter(~_FAILED).join(unfit, on=SITE, how="anti", maintain_order="left")
        return kept.with_columns(pl.col("^(un)?methylated.*$") * unflagged())

    return _refiled(sites, cleared, scratch)


def _refiled(
    sites: LongTable, change: Callable[[pl.DataFrame], pl.DataFrame], scratch: Path | None
) -> LongTable:
    changed = LongTable(scratch)
    for piece in in_pieces(sites) if sites else ():
        changed.append_by("sample", change(piece))
    return changed


def _recorded_reference(folder: Path) -> Path:
    called = read_steps(folder).get("call")
    if called is None or not called.inputs:
        raise InputError(folder, "does not record its reference; give it with --reference")
    if not (path := Path(called.inputs[0])).exists():
        raise InputError(path, "is no longer there; give the reference with --reference")
    return path


def _places(excerpt: Excerpt, sites: pl.DataFrame) -> Ints:
    # The reference may spell its contigs differently from the one that `call` read.
    spellings = {contig_key(name): name for name in excerpt.lengths}
    names = {
        name: name if name in excerpt.lengths else spellings.get(contig_key(name))
        for name in sites["contig"].unique()
    }
    return excerpt.places(
        sites.with_columns(pl.col("contig").replace_strict(names, return_dtype=excerpt.contig_type))
    )


def _with_neighbours(excerpt: Excerpt, reference: Path, sites: pl.DataFrame) -> pl.DataFrame:
    if NOWHERE not in (places := _places(excerpt, sites)):
        flanks = excerpt.flanks(places, width=4)
        if (flanks.str.slice(1, 2) == "CG").all():
            # A converted reference no longer shows which of its Ts were Cs.
            unknown = pl.when(pl.col("contig").is_in(excerpt.converted)).then(pl.lit("NCGN"))
            return sites.with_columns(flank=unknown.otherwise(flanks))
    raise InputError(reference, "lacks CpGs of sites.tsv; give the reference that `call` read")


def _with_triplets(excerpt: Excerpt, reference: Path, cytosines: pl.DataFrame) -> pl.DataFrame:
    """Add each cytosine's first three bases, read on its own strand."""
    if NOWHERE not in (places := _places(excerpt, cytosines)):
        minus = cytosines["minus"].to_numpy()[:, None]
        bases = excerpt.bases[places[:, None] + np.where(minus, -1, 1) * np.arange(3)]
        bases = np.where(minus, COMPLEMENT[bases], bases)
        if (bases[:, 0] == C).all():
            triplets = pl.Series(bases.view("S3").ravel()).cast(pl.String)
            return cytosines.with_columns(triplet=triplets)
    problem = f"lacks cytosines of {CYTOSINES.file_name}"
    raise InputError(reference, f"{problem}; give the reference that `call` read")


def _names_a_file(output: Path, format: str) -> bool:
    """Tell a file from a folder by its extension, and refuse one that would mislead."""
    suffix = "" if output.is_dir() else output.suffix.lower()
    if suffix in _FOREIGN_SUFFIXES:
        problem = f"exports are plain text, not {suffix}"
        raise OptionError(f"{problem}; give -o a folder, or a file that ends in {FORMATS[format]}")
    return suffix in _TEXT_SUFFIXES


def _write_one(exports: list[Export], output: Path, inputs: list[Path], force: bool) -> Path:
    if len(exports) > 1:
        raise OptionError(f"this export makes {len(exports)} files; give -o a folder")
    with open_output(output, force=force, inputs=inputs) as path:
        exports[0].write(path)
    return output


def _write_all(
    exports: list[Export],
    format: str,
    keep_flagged: bool,
    output: Path,
    prefix: str,
    inputs: list[Path],
    force: bool,
) -> list[Path]:
    step = f"export:flanks:{format}" if format in FLANK_FORMATS else f"export:{format}"
    names = [f"{prefix}{file.stem}{file.ending or FORMATS[format]}" for file in exports]
    if twice := [name for name, files in Counter(map(str.casefold, names)).items() if files > 1]:
        problem = f"two files would be named {twice[0]}"
        raise OptionError(f"{problem}; export each of --contexts to a folder of its own")
    with open_results(output, [step], force=force, inputs=inputs) as results:
        results.describe(step, {"format": format, "keep_flagged": keep_flagged}, inputs)
        for file, name in zip(exports, names, strict=True):
            file.write(results.stage(step, name))
    return [output / name for name in names]
