"""`train`: a model from all the labelled sites, stored with its grouped scores."""

import hashlib
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from bisulfy.core.arrays import StrPath
from bisulfy.core.errors import InputError
from bisulfy.core.guards import guarded
from bisulfy.formats.model_file import ModelCard
from bisulfy.formats.tables.flanks import read_flanks
from bisulfy.formats.tables.reader import TableSource, files_among, source_name
from bisulfy.models.catalogue import model_for
from bisulfy.models.limits import threads_for_search
from bisulfy.models.trained import FORMS, MAX_WIDTH, TrainedModel
from bisulfy.options.base import usable_cpus
from bisulfy.options.models import TrainOptions
from bisulfy.pipeline.result import Result, View
from bisulfy.pipeline.scoring import parallel_map, prepare_study
from bisulfy.results.folder import open_output
from bisulfy.results.tables import IMPORTANCES
from bisulfy.version import __version__

if TYPE_CHECKING:
    from bisulfy.models.study import Study

IMPORTANCES_SHOWN = 10


@dataclass
class TrainResult(Result):
    """The model, which `predict` takes in place of a file, and for `boost` what matters to it."""

    model: TrainedModel
    importances = View(IMPORTANCES)


@guarded
def train(
    flanks: TableSource,
    *,
    output: StrPath | None = None,
    options: TrainOptions = TrainOptions(),
    threads: int | None = None,
    force: bool = False,
) -> TrainResult:
    """Score a model with grouped folds, then fit it to all of a table of labelled flanks.

    Raises `NotEnoughData` if either label has fewer sites than there are folds.
    """
    threads, source = usable_cpus(threads), source_name(flanks)
    inputs = files_among(flanks)
    saving = nullcontext() if output is None else open_output(output, force=force, inputs=inputs)
    with saving as path:
        _, study = prepare_study(read_flanks(flanks), options)
        if study.width > MAX_WIDTH:
            raise InputError(source, f"flanks are over {MAX_WIDTH:,} bases wide; cut them shorter")
        model = _fit(study, Path(source).name, options, threads)
        if path:
            model.save(path)
    importances = model.card.importances
    table = pl.DataFrame(list(importances.items()), dict(IMPORTANCES.columns), orient="row")
    summary = [*model.describe(), *study.notes, *_describe_importances(importances)]
    if not options.description:
        summary.append("To tell its users the tissue and species, train it with --description.")
    return TrainResult({IMPORTANCES: table}, summary, model)


def _fit(study: "Study", source: str, options: TrainOptions, threads: int) -> TrainedModel:
    from bisulfy.models.scoring import fit_by_region, out_of_fold, platt_slope, score

    estimator = model_for(options.model, options)
    flanks, truth, regions = study.flanks, study.susceptible, study.regions
    if options.model == "selected-words":
        threads = threads_for_search(len(truth), 4**options.word_length, threads)
    # Random folds are never quoted, but may still set the scale of the probabilities.
    grouped = "grouped" in study.splits
    splits = study.splits["grouped" if grouped else "random"]
    with parallel_map("Training", len(splits) + 1, threads) as mapper:
        held_out = out_of_fold(estimator, flanks, truth, splits, regions, mapper)
        (fitted,) = mapper(lambda model: fit_by_region(model, flanks, truth, regions), [estimator])
        form = fitted.stored_form(platt_slope(held_out.confidence, truth))
        scores = score(truth, held_out, regions, options.seed) if grouped else {}
    card = ModelCard(
        model=options.model,
        form=next(name for name, kind in FORMS.items() if isinstance(form, kind)),
        width=min(getattr(estimator, "width", study.width), study.width),
        version=__version__,
        options={name: value for name, value in asdict(options).items() if name != "description"},
        source=source,
        sha256=hashlib.sha256("".join(flanks).encode() + truth.tobytes()).hexdigest(),
        susceptible=int(truth.sum()),
        resistant=int((~truth).sum()),
        regions=int(regions.max()) + 1,
        scores=scores,
        importances=getattr(fitted, "importances_", {}),
        description=options.description,
    )
    return TrainedModel(card, form)


def _describe_importances(importances: dict[str, float]) -> list[str]:
    shown = list(importances.items())[:IMPORTANCES_SHOWN]
    lines = [f"  {rise:.4f}  {name}" for name, rise in shown if rise >= 0.0001]
    heading = "What matters most (rise in held-out log loss when it is shuffled):"
    return [heading, *lines] if lines else []
