"""`export`: a folder's sites or flanks in another tool's format."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl

from bisulfy.core.arrays import StrPath
from bisulfy.core.errors import InputError, OptionError
from bisulfy.core.guards import guarded
from bisulfy.core.messages import counted, name_some
from bisulfy.formats.exports import Export, export_flanks, export_sites
from bisulfy.formats.tables.flanks import read_flanks
from bisulfy.labels import CLASSES
from bisulfy.labels.excerpt import NOWHERE, take_excerpt
from bisulfy.options.counts import FLANK_FORMATS, FORMATS
from bisulfy.pipeline.result import Result
from bisulfy.qc.matrices import SITE, unflagged
from bisulfy.results.folder import open_output, open_results
from bisulfy.results.record import read_result, read_steps
from bisulfy.results.tables import FLANKS, SITES
from bisulfy.targets.reference import read_contigs

SUBFOLDER = "export"

_TEXT_SUFFIXES = {".txt", ".bed", ".fasta", *map(str.lower, FORMATS.values())}
_FOREIGN_SUFFIXES = {".csv", ".xlsx", ".gz", ".zip"}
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
    if table is FLANKS:
        exports = export_flanks(_flanks(folder), CLASSES, format)
    else:
        sites = _sites(folder)
        if flagged := _describe_flagged(sites):
            if keep_flagged:
                summary.append(f"Kept {flagged}, which the files cannot mark.")
            else:
                summary.append(f"Left out {flagged}; --keep-flagged keeps them.")
                sites = _without_flagged(sites)
        if sites.is_empty():
            raise InputError(inputs[0], f"holds only {flagged}; --keep-flagged exports them")
        if format == "cpg-report":
            inputs.append(_recorded_reference(folder) if reference is None else Path(reference))
            sites = _with_neighbours(sites, inputs[-1])
        exports = export_sites(sites, format)

    if output is not None and _names_a_file(Path(output), format):
        files = [_write_one(exports, Path(output), inputs, force)]
    else:
        target, prefix = (folder, f"{SUBFOLDER}/") if output is None else (Path(output), "")
        files = _write_all(exports, format, keep_flagged, target, prefix, inputs, force)
    written = files[0] if len(files) == 1 else f"{len(files)} files in {files[0].parent}"
    return ExportResult({}, [*summary, f"Wrote {written}"], files)


def _flanks(folder: Path) -> pl.DataFrame:
    path = folder / FLANKS.file_name
    if not path.exists():
        raise InputError(folder, f"has no {path.name}; give the folder that `bisulfy label` wrote")
    flanks = read_flanks(path)
    if flanks.is_empty():
        raise InputError(path, "holds no flank; the summary of `bisulfy label` says why")
    return flanks


def _sites(folder: Path) -> pl.DataFrame:
    sites = read_result(folder, SITES)
    path = folder / SITES.file_name
    if sites.is_empty():
        raise InputError(path, "holds no site; see samples.tsv for what became of the reads")
    sound = pl.all_horizontal(
        pl.col("sample", "contig", "pos").is_not_null(),
        pl.struct("sample", "contig", "pos").is_first_distinct(),
        *(pl.col(f"{name}_minus").is_between(0, name) for name in ("methylated", "unmethylated")),
    )
    if not sites.select(sound.fill_null(False).all()).item():
        raise InputError(path, "has repeated rows or impossible counts; run `bisulfy call` again")
    return sites


def _describe_flagged(sites: pl.DataFrame) -> str:
    """Count the failed samples, and the other samples' flagged rows. Give "" if there are none."""
    flagged, parts = sites.filter(~unflagged()), []
    if failed := flagged.filter(_FAILED)["sample"].unique(maintain_order=True).to_list():
        parts.append(f"{counted(len(failed), 'failed sample')} ({name_some(failed)})")
    if len(flags := flagged.filter(~_FAILED)["flags"]):
        kinds = ", ".join(flags.unique().str.split(",").explode().unique().sort())
        parts.append(f"{counted(len(flags), 'flagged row')} ({kinds})")
    return " and ".join(parts)


def _without_flagged(sites: pl.DataFrame) -> pl.DataFrame:
    """Drop failed samples, and CpGs that are flagged in all others.

    Other flagged rows stay, without their counts, so that the samples' CpG reports still line up.
    """
    counts = pl.col("methylated", "unmethylated", "methylated_minus", "unmethylated_minus")
    return (
        sites.filter(~_FAILED)
        .filter(unflagged().any().over(SITE))
        .with_columns(counts * unflagged())
    )


def _recorded_reference(folder: Path) -> Path:
    called = read_steps(folder).get("call")
    if called is None or not called.inputs:
        raise InputError(folder, "does not record its reference; give it with --reference")
    if not (path := Path(called.inputs[0])).exists():
        raise InputError(path, "is no longer there; give the reference with --reference")
    return path


def _with_neighbours(sites: pl.DataFrame, reference: Path) -> pl.DataFrame:
    excerpt = take_excerpt(read_contigs(reference), [sites], width=4)
    places = excerpt.places(sites)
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
