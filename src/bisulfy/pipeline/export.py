"""`export`: a folder's sites or flanks in another tool's format."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from pathlib import Path

import polars as pl

from bisulfy.core.arrays import StrPath
from bisulfy.core.errors import InputError, OptionError
from bisulfy.core.guards import guarded
from bisulfy.core.messages import counted, name_some
from bisulfy.formats.contigs import contig_key
from bisulfy.formats.exports import Export, export_flanks, export_matrix, export_samples
from bisulfy.formats.tables.flanks import read_flank_blocks
from bisulfy.labels import CLASSES
from bisulfy.labels.excerpt import NOWHERE, Excerpt, take_excerpt
from bisulfy.options.counts import FLANK_FORMATS, FORMATS, MATRIX_FORMATS
from bisulfy.pipeline.result import Result
from bisulfy.qc.matrices import SITE, unflagged
from bisulfy.results.folder import open_output, open_results
from bisulfy.results.long_table import LongTable, in_pieces
from bisulfy.results.record import read_result_blocks, read_steps
from bisulfy.results.stretches import Stretches
from bisulfy.results.tables import FLANKS, SITES
from bisulfy.targets.reference import read_contigs

SUBFOLDER = "export"

_TEXT_SUFFIXES = {".txt", ".bed", ".fasta", *map(str.lower, FORMATS.values())}
_FOREIGN_SUFFIXES = {".csv", ".xlsx", ".gz", ".zip"}
_COUNTS = ("methylated", "unmethylated", "methylated_minus", "unmethylated_minus")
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
    reference: StrPath | None = None,
    keep_flagged: bool = False,
    force: bool = False,
) -> ExportResult:
    """Write a result folder's sites or flanks in another format, by default under its export/.

    `output` is a folder, or a single file if it has an export's extension. Only "cpg-report"
    needs `reference`, and only if it is no longer where `call` read it. Failed samples
    and flagged rows are left out, unless `keep_flagged` is set.
    """
    if format not in FORMATS:
        raise OptionError(f"--format must be one of {', '.join(FORMATS)}, not {format}")
    folder = Path(folder)
    table = FLANKS if format in FLANK_FORMATS else SITES
    inputs = [folder / table.file_name]
    summary = []
    scratch = _scratch_for(folder if output is None else Path(output))
    if table is FLANKS:
        exports = export_flanks(_flanks(folder, scratch).pieces, CLASSES, format)
    else:
        sites, flagged = _sites(folder, scratch)
        if flagged and keep_flagged:
            summary.append(f"Kept {flagged}, which the files cannot mark.")
        elif flagged:
            summary.append(f"Left out {flagged}; --keep-flagged keeps them.")
            sites = _without_flagged(sites, scratch)
        if not sites:
            raise InputError(inputs[0], f"holds only {flagged}; --keep-flagged exports them")
        if format == "cpg-report":
            inputs.append(_recorded_reference(folder) if reference is None else Path(reference))
            excerpt = take_excerpt(read_contigs(inputs[-1]), in_pieces(sites), width=4)
            sites = _refiled(sites, partial(_with_neighbours, excerpt, inputs[-1]), scratch)
        samples = sites.keys()
        if format in MATRIX_FORMATS:
            stretches = Stretches(in_pieces(sites), scratch)
            exports = [export_matrix(stretches, samples, list(stretches.contigs), format)]
        else:
            exports = export_samples({name: sites.pieces(name) for name in samples}, format)

    if output is not None and _names_a_file(Path(output), format):
        files = [_write_one(exports, Path(output), inputs, force)]
    else:
        target, prefix = (folder, f"{SUBFOLDER}/") if output is None else (Path(output), "")
        files = _write_all(exports, format, keep_flagged, target, prefix, inputs, force)
    written = files[0] if len(files) == 1 else f"{len(files)} files in {files[0].parent}"
    return ExportResult({}, [*summary, f"Wrote {written}"], files)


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


def _sites(folder: Path, scratch: Path | None) -> tuple[LongTable, str]:
    """Give the sites by sample, and words for those that are flagged, which may be none."""
    path = folder / SITES.file_name
    unsound = InputError(path, "has repeated rows or impossible counts; run `bisulfy call` again")
    sound = pl.all_horizontal(
        pl.col("sample", *SITE).is_not_null(),
        *(pl.col(f"{name}_minus").is_between(0, name) for name in ("methylated", "unmethylated")),
    )
    sites, flags = LongTable(scratch), []
    for block in read_result_blocks(folder, SITES, "sample", *SITE, *_COUNTS, "flags"):
        if not block.select(sound.fill_null(False).all()).item():
            raise unsound
        sites.append_by("sample", block.cast({"sample": pl.Categorical, "contig": pl.Categorical}))
        flags.append(
            block.filter(~unflagged()).group_by("sample", "flags", maintain_order=True).len()
        )
    if not sites:
        raise InputError(path, "holds no site; see samples.tsv for what became of the reads")
    if any(map(_has_repeats, sites.batches())):
        raise unsound
    return sites, _describe_flagged(pl.concat(flags))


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
    """Drop failed samples, and CpGs that are flagged in all others.

    Other flagged rows stay, without their counts, so that the samples' CpG reports still line up.
    """
    flagged = (rows.filter(~unflagged()).filter(~_FAILED).select(SITE) for rows in sites.batches())
    unfit = reduce(lambda some, more: pl.concat([some, more]).unique(), flagged)
    for piece in in_pieces(sites):
        here = piece.filter(unflagged()).select(SITE).join(unfit, on=SITE, how="semi")
        unfit = unfit.join(here, on=SITE, how="anti")

    def cleared(piece: pl.DataFrame) -> pl.DataFrame:
        kept = piece.filter(~_FAILED).join(unfit, on=SITE, how="anti", maintain_order="left")
        return kept.with_columns(pl.col(_COUNTS) * unflagged())

    return _refiled(sites, cleared, scratch)


def _refiled(
    sites: LongTable, change: Callable[[pl.DataFrame], pl.DataFrame], scratch: Path | None
) -> LongTable:
    changed = LongTable(scratch)
    for piece in in_pieces(sites):
        changed.append_by("sample", change(piece))
    return changed


def _recorded_reference(folder: Path) -> Path:
    called = read_steps(folder).get("call")
    if called is None or not called.inputs:
        raise InputError(folder, "does not record its reference; give it with --reference")
    if not (path := Path(called.inputs[0])).exists():
        raise InputError(path, "is no longer there; give the reference with --reference")
    return path


def _with_neighbours(excerpt: Excerpt, reference: Path, sites: pl.DataFrame) -> pl.DataFrame:
    # The reference may spell its contigs differently from the one that `call` read.
    spellings = {contig_key(name): name for name in excerpt.lengths}
    names = {
        name: name if name in excerpt.lengths else spellings.get(contig_key(name))
        for name in sites["contig"].unique()
    }
    places = excerpt.places(
        sites.with_columns(pl.col("contig").replace_strict(names, return_dtype=excerpt.contig_type))
    )
    if NOWHERE not in places:
        flanks = excerpt.flanks(places, width=4)
        if (flanks.str.slice(1, 2) == "CG").all():
            # A converted reference no longer shows which of its Ts were Cs.
            unknown = pl.when(pl.col("contig").is_in(excerpt.converted)).then(pl.lit("NCGN"))
            return sites.with_columns(flank=unknown.otherwise(flanks))
    raise InputError(reference, "lacks CpGs of sites.tsv; give the reference that `call` read")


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
    names = [f"{prefix}{file.stem}{FORMATS[format]}" for file in exports]
    with open_results(output, [step], force=force, inputs=inputs) as results:
        results.describe(step, {"format": format, "keep_flagged": keep_flagged}, inputs)
        for file, name in zip(exports, names, strict=True):
            file.write(results.stage(step, name))
    return [output / name for name in names]
