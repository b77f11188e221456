"""`call`: from raw or aligned reads to each CpG's methylation and each sample's verdict."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from bisulfy.align.locate import MAX_TARGET_BASES, load_targets
from bisulfy.arrays import StrPath
from bisulfy.calling.caller import Caller
from bisulfy.calling.tables import flag_failed, tabulate
from bisulfy.calling.tally import Tally
from bisulfy.dna import reverse_complement
from bisulfy.errors import InputError, OptionError
from bisulfy.formats.bam_writer import finish_bams
from bisulfy.formats.filenames import group_files
from bisulfy.formats.folder import ResultFolder
from bisulfy.formats.reads import is_aligned
from bisulfy.formats.schema import AMPLICONS, CYCLES, PATTERNS, POOLS, SAMPLES, SITES
from bisulfy.formats.sheets import read_sheet
from bisulfy.formats.tables import TableSource
from bisulfy.options.base import usable_cpus
from bisulfy.options.call import CallOptions
from bisulfy.options.quality import QualityOptions
from bisulfy.pipeline.cluster import count_on_cluster
from bisulfy.pipeline.job import Job, Share
from bisulfy.pipeline.result import Result, View, optional_results
from bisulfy.progress import progress
from bisulfy.qc.summary import describe_calls
from bisulfy.qc.verdicts import FAIL, judge
from bisulfy.samples import Run, Source
from bisulfy.targets import Targets

STEP = "call"
# Aligned reads on a reference longer than this, without amplicons, are a survey of a genome.
_LONGEST_PANEL = 1_000_000

log = logging.getLogger(__name__)


class CallResult(Result):
    """The tables of `call`."""

    sites = View(SITES)
    samples = View(SAMPLES)
    amplicons = View(AMPLICONS)
    patterns = View(PATTERNS)
    cycles = View(CYCLES)
    pools = View(POOLS)


@dataclass(frozen=True)
class CallInputs:
    """What `call` reads. `paths` lists every file, the reference first."""

    reference: Path
    run: Run
    amplicons: "TableSource | None"
    variants: StrPath | None
    paths: list[StrPath]


def call(
    reference: StrPath,
    reads: StrPath | Iterable[StrPath] = (),
    *,
    samples: "TableSource | None" = None,
    amplicons: "TableSource | None" = None,
    variants: StrPath | None = None,
    output: StrPath | None = None,
    options: CallOptions = CallOptions(),
    quality: QualityOptions = QualityOptions(),
    threads: int | None = None,
    scheduler: str | None = None,
    force: bool = False,
) -> CallResult:
    """Align reads, count each CpG's methylation, and judge each sample.

    Give either `reads`, files or folders that are each a sample, or the sheet `samples`.
    The tables are also written to the folder `output`, if it is given.
    """
    inputs = gather_inputs(reference, reads, samples, amplicons, variants)
    with optional_results(output, [STEP], force=force, inputs=inputs.paths) as folder:
        return call_inputs(inputs, options, quality, folder, threads, scheduler)


def gather_inputs(
    reference: StrPath,
    reads: StrPath | Iterable[StrPath],
    samples: "TableSource | None",
    amplicons: "TableSource | None",
    variants: StrPath | None,
) -> CallInputs:
    """Work out the samples and their files."""
    files = [Path(name) for name in ([reads] if isinstance(reads, str | PathLike) else reads)]
    if bool(files) == (samples is not None):
        raise OptionError("give either files of reads or a sheet with --samples, and not both")
    run = group_files(files) if samples is None else read_sheet(samples)
    given = [reference, samples, amplicons, variants]
    given += [path for source in run.sources for path in (source.path, source.mate_path)]
    paths: list[StrPath] = [path for path in given if isinstance(path, str | PathLike)]
    return CallInputs(Path(reference), run, amplicons, variants, paths)


def call_inputs(
    inputs: CallInputs,
    options: CallOptions,
    quality: QualityOptions,
    folder: ResultFolder | None,
    threads: int | None,
    scheduler: str | None,
) -> CallResult:
    """Do the work of `call`, and stage its results in `folder`."""
    threads = usable_cpus(threads)
    if folder is None and (options.bam or scheduler):
        raise OptionError("a BAM or a cluster needs an output folder")
    aligned = [_is_aligned(source) for source in inputs.run.sources]
    # A cluster's workers do not share our working folder.
    run = _with_absolute_paths(inputs.run) if scheduler else inputs.run
    caller = _prepare_caller(replace(inputs, run=run), options, all(aligned))
    variants = {}
    if inputs.variants is not None:
        from bisulfy.formats.vcf import read_variant_spans

        targets = caller.targets
        variants = read_variant_spans(Path(inputs.variants), targets.contig_lengths, targets.loci)

    with _scratch(folder) as scratch:
        job = Job(caller, inputs.reference.absolute(), aligned, scratch)
        tables = tabulate(_count(job, threads, scheduler), caller, variants)
    tables[SAMPLES] = judge(tables[SAMPLES], tables[AMPLICONS], tables[SITES], quality, options)
    failed = tables[SAMPLES].filter(pl.col("status") == FAIL)["sample"].to_list()
    tables[SITES] = flag_failed(tables[SITES], failed)

    if folder is not None:
        settings = asdict(options) | asdict(quality) | {"aligned": all(aligned)}
        # How the work is cut changes no byte of the results.
        del settings["batch_size"]
        folder.describe(STEP, settings, inputs.paths)
        folder.write(STEP, tables)
        if options.bam:
            names = [sample.name for sample in run.samples]
            stage = partial(folder.stage, STEP)
            finish_bams(job.bam_parts(), caller.targets, names, stage, folder.scratch)
    return CallResult(tables, describe_calls(tables))


def _is_aligned(source: Source) -> bool:
    aligned = is_aligned(source.path)
    if aligned and (source.pooled or source.mate_path):
        raise InputError(source.path, "is aligned, so it can have no barcodes or mate file")
    return aligned


def _with_absolute_paths(run: Run) -> Run:
    sources = [
        replace(s, path=s.path.absolute(), mate_path=s.mate_path and s.mate_path.absolute())
        for s in run.sources
    ]
    return replace(run, sources=sources)


def _prepare_caller(inputs: CallInputs, options: CallOptions, aligned: bool) -> Caller:
    targets = load_targets(
        inputs.reference,
        inputs.amplicons,
        limit=None if aligned else MAX_TARGET_BASES,
        whole=[options.conversion_control] if options.conversion_control else [],
    )
    if not aligned:
        _name_identical(targets)
    bases = sum(len(locus.bases) for locus in targets.loci)
    survey = aligned and inputs.amplicons is None and bases > _LONGEST_PANEL
    return Caller(inputs.run, targets, options, targeted=not survey)


def _name_identical(targets: Targets) -> None:
    alike = defaultdict(list)
    for amplicon in targets.amplicons:
        bases = targets.bases_of(amplicon)
        alike[min(bases, reverse_complement(bases))].append(amplicon.name)
    for names in alike.values():
        if len(names) > 1:
            log.warning(
                "Warning: the targets %s are identical, so no read can tell them apart; keep one.",
                " and ".join(names),
            )


@contextmanager
def _scratch(folder: ResultFolder | None) -> Iterator[Path]:
    if folder is not None:
        yield folder.scratch.absolute()
    else:
        with TemporaryDirectory(prefix="bisulfy-") as path:
            yield Path(path)


def _count(job: Job, threads: int, scheduler: str | None) -> Tally:
    sources = len(job.aligned)
    with progress("Calling", sources) as advance:
        if scheduler is None:
            return job.count([Share(source) for source in range(sources)], threads, advance)
        return count_on_cluster(job, scheduler, advance)
