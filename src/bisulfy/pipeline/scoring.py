"""What `evaluate`, `words` and `train` share: their sites, threads and summary."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import polars as pl
from threadpoolctl import threadpool_limits

from bisulfy.core.messages import counted, progress
from bisulfy.core.threads import ThreadPool
from bisulfy.models.limits import require_sites
from bisulfy.options.models import ScoringOptions
from bisulfy.reporting.drawing import to_svg
from bisulfy.reporting.vega import Chart
from bisulfy.results.folder import ResultFolder
from bisulfy.results.tables import SCORES

if TYPE_CHECKING:
    from bisulfy.models.scoring import Mapper
    from bisulfy.models.study import Study


log = logging.getLogger(__name__)


class Trial(NamedTuple):
    """A model to score, on one kind of folds."""

    model: str
    estimator: Any
    folds: str


def prepare_study(flanks: pl.DataFrame, options: ScoringOptions) -> tuple[pl.DataFrame, "Study"]:
    """Give the sites to score, and their folds, or raise `NotEnoughData`."""
    require_sites(flanks, options.folds)
    if options.max_identity is not None:
        from bisulfy.models.redundancy import drop_redundant

        kept = drop_redundant(flanks["flank"], options.max_identity)
        log.info(
            f"Kept {kept.sum():,} of {len(kept):,} flanks; the rest are too like one of those."
        )
        flanks = flanks.filter(kept)
        require_sites(flanks, options.folds)

    from bisulfy.models.study import Study

    return flanks, Study.of(flanks, options.folds, options.seed)


@contextmanager
def parallel_map(description: str, total: int, threads: int) -> Iterator["Mapper"]:
    """Give a `map` that runs on threads, and shows progress through `total` items in all."""
    # With one thread to a fit, sums are taken in the same order whatever `threads` is.
    with (
        threadpool_limits(1),
        # A fit can take minutes, which Ctrl-C should not wait for.
        ThreadPool(threads, wait=False, prepare=lambda: threadpool_limits(1, "openmp")) as pool,
        progress(description, total) as advance,
    ):

        def mapper(function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
            for result in pool.map(function, items):
                advance(1)
                yield result

        yield mapper


def score_trials(
    study: "Study", trials: Sequence[Trial], description: str, threads: int
) -> pl.DataFrame:
    """Give a row of scores for each trial."""
    fits = sum(len(study.splits[trial.folds]) for trial in trials)
    with parallel_map(description, fits, threads) as mapper:
        rows = [
            {"model": model} | study.score(estimator, folds, mapper)
            for model, estimator, folds in trials
        ]
    return pl.DataFrame(rows, schema=dict(SCORES.columns))


def write_figure(folder: ResultFolder, step: str, name: str, *panels: Chart) -> None:
    """Stage a figure as SVG."""
    folder.stage(step, f"figures/{name}.svg").write_text(to_svg(*panels), encoding="utf-8")


def describe_scores(study: "Study", scores: pl.DataFrame) -> list[str]:
    """Lay out the scores as a few lines of text."""
    first = scores.row(0, named=True)
    lines = [
        f"{first['sites']:,} sites in {counted(first['regions'], 'region')}; "
        f"always guessing the larger class scores {first['majority']:.1%}.",
        f"  {'model':<15}{'folds':<9}{'accuracy':<22}{'balanced':<10}AUROC",
    ]
    for row in scores.iter_rows(named=True):
        low, high = row["accuracy_low"], row["accuracy_high"]
        interval = "" if low is None else f" ({100 * low:.1f}-{100 * high:.1f})"
        accuracy = f"{row['accuracy']:.1%}{interval}"
        lines.append(
            f"  {row['model']:<15}{row['folds']:<9}{accuracy:<22}"
            f"{row['balanced_accuracy']:<10.1%}{row['auroc']:.3f}"
        )
    if not scores.filter(model="selected-words", folds="random").is_empty():
        lines.append("selected-words on random folds is optimistic: those folds chose its words.")
    return lines + study.notes
