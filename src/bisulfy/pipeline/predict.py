"""`predict`: a probability for every CpG of a sequence file, streamed."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl
from threadpoolctl import threadpool_limits

from bisulfy.core.arrays import StrPath
from bisulfy.core.guards import guarded
from bisulfy.core.messages import progress
from bisulfy.core.threads import ThreadPool
from bisulfy.formats.tables.reader import TableSource, files_among, read_table
from bisulfy.models.scanning import LEAST_KNOWN, Stretch, batches, predict_batch, whole_contigs
from bisulfy.models.trained import TrainedModel
from bisulfy.options.base import usable_cpus
from bisulfy.pipeline.result import Result
from bisulfy.results.folder import open_output
from bisulfy.results.large_tables import open_predictions
from bisulfy.results.tables import PREDICTIONS
from bisulfy.targets.amplicons import load_targets
from bisulfy.targets.reference import read_contigs

if TYPE_CHECKING:
    import pandas as pd


@dataclass
class PredictResult(Result):
    """The predictions. Those written to `output` are not held, but read back if asked for."""

    output: Path | None

    @cached_property
    def predictions(self) -> "pd.DataFrame":
        if self.output is None:
            return PREDICTIONS.to_pandas(self.frame(PREDICTIONS))
        return PREDICTIONS.to_pandas(read_table(self.output, PREDICTIONS.columns))


@dataclass
class LabelCounts:
    """Counts the CpGs of each label, and those that lack much of their flank."""

    cpgs: int = 0
    susceptible: int = 0
    unsure: int = 0

    def add(self, predictions: pl.DataFrame) -> None:
        self.cpgs += len(predictions)
        self.susceptible += int((predictions["label"] == "susceptible").sum())
        self.unsure += int((predictions["known"] < LEAST_KNOWN).sum())

    def describe(self, width: int) -> list[str]:
        if not self.cpgs:
            return ["There is no CpG to predict."]
        labels = f"{self.susceptible:,} susceptible and {self.cpgs - self.susceptible:,} resistant"
        lines = [f"Predicted {labels} CpGs."]
        if self.unsure:
            lines.append(
                f"For {self.unsure:,} of them, over a quarter of the flank is N or beyond an end, "
                f"so the scores above do not hold; give {width // 2:,} bases on each side of a CpG."
            )
        return lines


@guarded
def predict(
    model: StrPath | TrainedModel,
    fasta: StrPath,
    *,
    output: StrPath | None = None,
    regions: "TableSource | None" = None,
    threads: int | None = None,
    force: bool = False,
) -> PredictResult:
    """Give each CpG of `fasta`, or of its `regions`, its probability of being susceptible."""
    threads = usable_cpus(threads)
    inputs = files_among(model, fasta, regions)
    model = open_model(model)
    stretches = whole_contigs(read_contigs(fasta)) if regions is None else _within(fasta, regions)
    held: list[pl.DataFrame] = []
    counts = LabelCounts()
    with ExitStack() as stack:
        keep: Callable[[pl.DataFrame], object] = held.append
        if output is not None:
            output = Path(output).absolute()
            path = stack.enter_context(open_output(output, force=force, inputs=inputs))
            keep = stack.enter_context(open_predictions(path, gzip=output.suffix == ".gz"))
        advance = stack.enter_context(progress("Predicting", None))
        stack.enter_context(threadpool_limits(1))
        pool = stack.enter_context(ThreadPool(threads))
        work = batches(stretches, model.card.width, fasta)
        for rows in pool.map(partial(predict_batch, model), work, ahead=threads):
            keep(rows)
            advance(len(rows))
            counts.add(rows)
    tables = {PREDICTIONS: gathered(held)} if output is None else {}
    return PredictResult(tables, [*model.describe(), *counts.describe(model.card.width)], output)


def open_model(model: StrPath | TrainedModel) -> TrainedModel:
    """Give a model, opening its file if need be."""
    return model if isinstance(model, TrainedModel) else TrainedModel.load(model)


def gathered(parts: list[pl.DataFrame]) -> pl.DataFrame:
    """Join the predictions of batches, of which there may be none."""
    return pl.concat(parts) if parts else pl.DataFrame(schema=dict(PREDICTIONS.columns))


def _within(fasta: StrPath, regions: TableSource) -> Iterator[Stretch]:
    """Give the regions in the order of the file, with what overlaps given once."""
    targets = load_targets(fasta, regions, limit=None)
    listed = defaultdict(list)
    for region in targets.amplicons:
        listed[targets.loci[region.locus].contig].append(region)
    for contig in read_contigs(fasta):
        done = 0
        for region in listed.pop(contig.name, []):
            yield Stretch(contig, max(region.start, done), region.end)
            done = max(region.end, done)
        if not listed:
            return
