"""`evaluate`: how well sequence predicts the labels, by folds that cannot leak."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

import polars as pl

from bisulfy.core.arrays import StrPath
from bisulfy.core.guards import guarded
from bisulfy.formats.tables.flanks import LU_2010, read_flank_blocks, read_words
from bisulfy.formats.tables.reader import TableSource, files_among
from bisulfy.labels.sampling import sample_windows
from bisulfy.models.catalogue import KIM_MODELS, KIM_WIDTH, make_model, model_for, suited_models
from bisulfy.models.limits import NotEnoughData, threads_for_search
from bisulfy.options.base import usable_cpus
from bisulfy.options.models import MOST_SCORED_SITES, SAMPLED_SITES, EvaluateOptions
from bisulfy.pipeline.result import Result, View, optional_results
from bisulfy.pipeline.scoring import (
    Trial,
    describe_scores,
    prepare_study,
    score_trials,
    write_figure,
)
from bisulfy.results.folder import ResultFolder
from bisulfy.results.long_table import LongTable, Rows, whole
from bisulfy.results.tables import FLANK_LENGTHS, LOGO_TESTS, SCORES

if TYPE_CHECKING:
    from bisulfy.models.study import Study

STEP = "evaluate"


class EvaluateResult(Result):
    """Each model's scores, the tests behind the two-sample logo, and scores by flank length."""

    scores = View(SCORES)
    logo_tests = View(LOGO_TESTS)
    flank_lengths = View(FLANK_LENGTHS)


@guarded
def evaluate(
    flanks: TableSource,
    *,
    output: StrPath | None = None,
    options: EvaluateOptions = EvaluateOptions(),
    threads: int | None = None,
    force: bool = False,
) -> EvaluateResult:
    """Score classifiers by cross-validation, on a table with `label` and `flank` columns.

    Raises `NotEnoughData` if either label has fewer sites than there are folds.
    """
    inputs = files_among(flanks, word_set_file(options))
    with optional_results(output, [STEP], force=force, inputs=inputs) as folder:
        rows = LongTable(folder.scratch if folder else None)
        for block in read_flank_blocks(flanks):
            rows.append(None, block)
        return evaluate_flanks(rows, options, folder, threads, inputs)


def word_set_file(options: EvaluateOptions) -> str | None:
    """Give the user's own file of words, which is an input like any other."""
    return options.word_set if options.word_set and options.word_set != LU_2010 else None


def evaluate_flanks(
    rows: Rows,
    options: EvaluateOptions,
    folder: ResultFolder | None,
    threads: int | None,
    inputs: Sequence[StrPath] = (),
) -> EvaluateResult:
    """Score a table of `schema.FLANKS`. `NotEnoughData` leaves the folder untouched."""
    threads = usable_cpus(threads)
    most = options.max_sites or (SAMPLED_SITES if len(rows) > MOST_SCORED_SITES else len(rows))
    # run.json and the report tell from this whether a sample was taken.
    options = replace(options, max_sites=most if len(rows) > most else None)
    flanks, sampling = _choose_sites(rows, options)
    try:
        flanks, study = prepare_study(flanks, options)
    except NotEnoughData as shortage:
        if not sampling:
            raise
        raise NotEnoughData(f"in a sample of {most:,} sites (--max-sites), {shortage}") from None
    names = _model_names(options, study.width)
    trials = _trials(study, names, options)
    if "selected-words" in names:
        threads = threads_for_search(len(flanks), 4**options.word_length, threads)
    if folder:
        folder.describe(STEP, asdict(options) | {"model": names}, inputs)
        # `words` writes this name too, and a clash should show before the work, not after.
        scores_path = folder.stage(STEP, SCORES.file_name)

    from bisulfy.comparison.composition import counts_by_class, two_sample_tests

    scores = score_trials(study, trials, "Scoring models", threads)
    tables = {LOGO_TESTS: two_sample_tests(**counts_by_class(flanks))}
    if options.flank_lengths:
        trials = _shortened_trials(study, names, options)
        tables[FLANK_LENGTHS] = score_trials(study, trials, "Shortening flanks", threads)
    if folder:
        SCORES.write(scores, scores_path)
        folder.write(STEP, tables)
        _write_figures(folder, flanks, tables.get(FLANK_LENGTHS))
    return EvaluateResult({SCORES: scores} | tables, sampling + describe_scores(study, scores))


def _choose_sites(rows: Rows, options: EvaluateOptions) -> tuple[pl.DataFrame, list[str]]:
    """Give the sites to score, and a line that says so if they are a sample."""
    if options.max_sites is None:
        return whole(rows), []
    flanks = sample_windows(rows, options.max_sites, options.seed)
    return flanks, [
        f"Scoring {len(flanks):,} of {len(rows):,} sites: those of a random sample of 1 kb "
        f"windows (--max-sites {options.max_sites}, --seed {options.seed})."
    ]


def _model_names(options: EvaluateOptions, width: int) -> list[str]:
    implied = ["words"] if options.word_set else []
    return list(dict.fromkeys([*(options.model or suited_models(width)), *implied]))


def _trials(study: "Study", names: Sequence[str], options: EvaluateOptions) -> list[Trial]:
    models = {name: model_for(name, options) for name in names}
    if options.word_set and "words" in models:
        models["words"] = make_model("words", options.seed).set_params(
            words=read_words(options.word_set)
        )
    return [Trial(*model, folds) for folds in study.splits for model in models.items()]


def _shortened_trials(
    study: "Study", names: Sequence[str], options: EvaluateOptions
) -> list[Trial]:
    kims = [name for name in names if name in KIM_MODELS] or KIM_MODELS
    return [
        trial._replace(estimator=trial.estimator.set_params(width=width))
        for width in range(min(study.width, KIM_WIDTH), 0, -2)
        for trial in _trials(study, kims, options)
    ]


def _write_figures(
    folder: ResultFolder, flanks: pl.DataFrame, lengths: pl.DataFrame | None
) -> None:
    from bisulfy.reporting.charts.curves import draw_flank_lengths
    from bisulfy.reporting.charts.logos import draw_logos

    write_figure(folder, STEP, "logos", draw_logos(flanks))
    if lengths is not None:
        write_figure(folder, STEP, "flank_lengths", *draw_flank_lengths(lengths))
