"""`evaluate`: how well sequence predicts the labels, by folds that cannot leak."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any, NamedTuple

import polars as pl

from bisulfy.arrays import StrPath
from bisulfy.formats.flanks import read_flanks
from bisulfy.formats.folder import ResultFolder
from bisulfy.formats.model_tables import FLANK_LENGTHS, LOGO_TESTS, SCORES
from bisulfy.formats.tables import TableSource
from bisulfy.models.catalogue import KIM_MODELS, KIM_WIDTH, make_model, suited_models
from bisulfy.models.shortage import NotEnoughData as NotEnoughData
from bisulfy.options.base import usable_cpus
from bisulfy.options.evaluate import EvaluateOptions
from bisulfy.pipeline.result import Result, View, optional_results
from bisulfy.pipeline.scoring import (
    describe_scores,
    files_of,
    parallel_map,
    prepare_study,
    scores_frame,
)

if TYPE_CHECKING:
    from bisulfy.models.study import Study

STEP = "evaluate"


class EvaluateResult(Result):
    """Each model's scores, the tests behind the two-sample logo, and scores by flank length."""

    scores = View(SCORES)
    logo_tests = View(LOGO_TESTS)
    flank_lengths = View(FLANK_LENGTHS)


class _Trial(NamedTuple):
    model: str
    estimator: Any
    folds: str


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
    inputs = files_of(flanks)
    with optional_results(output, [STEP], force=force, inputs=inputs) as folder:
        return evaluate_flanks(read_flanks(flanks), options, folder, threads, inputs)


def evaluate_flanks(
    flanks: pl.DataFrame,
    options: EvaluateOptions,
    folder: ResultFolder | None,
    threads: int | None,
    inputs: list[StrPath] | None = None,
) -> EvaluateResult:
    """Score a table of `schema.FLANKS`. `NotEnoughData` leaves the folder untouched."""
    threads = usable_cpus(threads)
    flanks, study = prepare_study(flanks, options)
    names = list(dict.fromkeys(options.model or suited_models(study.width)))
    if folder:
        folder.describe(STEP, asdict(options) | {"model": names}, inputs or [])
        # `words` writes this name too, and a clash should show before the work, not after.
        scores_path = folder.stage(STEP, SCORES.file_name)

    from bisulfy.models.composition import counts_by_class, two_sample_tests

    scores = _score(study, _trials(study, names), "Scoring models", threads)
    tables = {LOGO_TESTS: two_sample_tests(**counts_by_class(flanks))}
    if options.flank_lengths:
        trials = _shortened_trials(study, [name for name in names if name in KIM_MODELS])
        tables[FLANK_LENGTHS] = _score(study, trials, "Shortening flanks", threads)
    if folder:
        SCORES.write(scores, scores_path)
        folder.write(STEP, tables)
        _write_figures(folder, flanks, tables.get(FLANK_LENGTHS))
    return EvaluateResult({SCORES: scores} | tables, describe_scores(study, scores))


def _trials(study: "Study", names: list[str]) -> list[_Trial]:
    return [
        _Trial(name, make_model(name, study.seed), folds)
        for folds in study.splits
        for name in names
    ]


def _shortened_trials(study: "Study", names: list[str]) -> list[_Trial]:
    return [
        trial._replace(estimator=trial.estimator.set_params(width=width))
        for width in range(min(study.width, KIM_WIDTH), 0, -2)
        for trial in _trials(study, names or list(KIM_MODELS))
    ]


def _score(study: "Study", trials: list[_Trial], description: str, threads: int) -> pl.DataFrame:
    fits = sum(len(study.splits[trial.folds]) for trial in trials)
    with parallel_map(description, fits, threads) as mapper:
        rows = [
            {"model": model} | study.score(estimator, folds, mapper)
            for model, estimator, folds in trials
        ]
    return scores_frame(rows)


def _write_figures(
    folder: ResultFolder, flanks: pl.DataFrame, lengths: pl.DataFrame | None
) -> None:
    from bisulfy.reporting.curves import draw_flank_lengths
    from bisulfy.reporting.logos import draw_logos
    from bisulfy.reporting.style import to_svg

    figures = {"logos": draw_logos(flanks)}
    if lengths is not None:
        figures["flank_lengths"] = draw_flank_lengths(lengths)
    for name, figure in figures.items():
        folder.stage(STEP, f"figures/{name}.svg").write_text(to_svg(figure), encoding="utf-8")
