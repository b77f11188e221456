"""What the page says of each sequence: its counts, the CpGs not to trust, and its plot."""

from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np
import polars as pl

from bisulfy.core.arrays import Ints
from bisulfy.models.scanning import Scan, no_predictions, predict_batch
from bisulfy.models.surroundings import LEAST_KNOWN
from bisulfy.models.trained import TrainedModel
from bisulfy.results.tables import PREDICTIONS
from bisulfy.targets.reference import ContigStream
from bisulfy.web.submission import Submission

# What the page calls a CpG. One that is not to be trusted counts under neither label.
VERDICTS = ("susceptible", "resistant", "unreliable")
# As many as fit on a phone.
_MOST_TICKS = 5


@dataclass(frozen=True)
class Sequence:
    """One sequence, and what was predicted for it. Positions count from 1."""

    name: str
    header: str
    bases: bytes
    # The model's narrowest flanks reach this far on either side of a CpG.
    reach: int
    cpgs: pl.DataFrame

    @property
    def remark(self) -> str:
        """What the header says beyond the name, which may have joined several of its words."""
        joined = self.header.replace(" ", "_")
        return (
            self.header[len(self.name) :].strip() if joined.startswith(self.name) else self.header
        )

    @cached_property
    def counts(self) -> dict[str, int]:
        verdicts = self.cpgs["verdict"].to_list()
        return {verdict: verdicts.count(verdict) for verdict in VERDICTS}

    @cached_property
    def to_add(self) -> tuple[int, int]:
        """The bases before the start and after the end that unreliable CpGs' flanks lack."""
        before, after = self._lacking(self._unreliable)
        return int(before.max(initial=0)), int(after.max(initial=0))

    @property
    def beside_unknown(self) -> int:
        """The number of CpGs that no added sequence would mend, as their flanks hold too many N."""
        rows = self.cpgs.filter(verdict="unreliable")
        mended = rows["known"].to_numpy() + sum(self._lacking(self._unreliable)) / self._width
        return int((mended.round(4) < LEAST_KNOWN).sum())

    def end_zones(self) -> list[tuple[float, float]]:
        """Give the start and width, as percentages, of the stretches too near an end."""
        too_near = sum(self._lacking(np.arange(1, len(self.bases) + 1))) > self._most_lacking
        edges = np.flatnonzero(np.diff(too_near, prepend=False, append=False)).reshape(-1, 2)
        return [(self._across(start), self._across(end - start)) for start, end in edges]

    def dots(self, verdict: str) -> str:
        """Give an SVG path with a dot for each CpG of a verdict, in a square of 100 by 100."""
        rows = self.cpgs.filter(verdict=verdict).select("pos", "probability").iter_rows()
        return "".join(f"M{self._across(x):g} {100 - 100 * y:.1f}h.001" for x, y in rows)

    def ticks(self) -> dict[int, float]:
        """Give round positions, each with its place as a percentage."""
        length = len(self.bases)
        steps = (digit * 10**power for power in count() for digit in (1, 2, 5))
        step = next(step for step in steps if length // step < _MOST_TICKS)
        return {pos: self._across(pos) for pos in sorted({1, *range(step, length + 1, step)})}

    def summary(self) -> dict[str, Any]:
        """Give the sequence's entry in the JSON."""
        before, after = self.to_add
        about = {"contig": self.name, "header": self.header, "length": len(self.bases)}
        return about | self.counts | {"add_before": before, "add_after": after}

    @property
    def _width(self) -> int:
        return 2 * self.reach + 2

    @property
    def _most_lacking(self) -> float:
        return (1 - LEAST_KNOWN) * self._width

    @property
    def _unreliable(self) -> Ints:
        return self.cpgs["pos"].to_numpy()[self.cpgs["known"].to_numpy() < LEAST_KNOWN]

    def _lacking(self, positions: Ints) -> tuple[Ints, Ints]:
        """Count the bases of each CpG's flank that lie before the start, and after the end."""
        before, after = positions - 1, len(self.bases) - positions - 1
        return np.maximum(self.reach - before, 0), np.maximum(self.reach - after, 0)

    def _across(self, bases: int) -> float:
        return round(100 * int(bases) / len(self.bases), 2)


@dataclass(frozen=True)
class Answer:
    """The predictions for one request: as `predict` makes them, and by sequence."""

    predictions: pl.DataFrame
    sequences: list[Sequence]

    @property
    def length(self) -> int:
        return sum(len(sequence.bases) for sequence in self.sequences)

    @cached_property
    def counts(self) -> dict[str, int]:
        return {key: sum(sequence.counts[key] for sequence in self.sequences) for key in VERDICTS}

    @cached_property
    def by_width(self) -> dict[int, int]:
        """The trusted CpGs by the bases read around them, if the model has several widths."""
        if "width" not in self.predictions:
            return {}
        trusted = self.predictions.filter(pl.col("known") >= LEAST_KNOWN)
        return dict(trusted["width"].value_counts().sort("width", descending=True).iter_rows())


def answer(model: TrainedModel, submission: Submission) -> Answer:
    """Predict every CpG of what was sent."""
    headed, narrowest = submission.sequences(), min(model.scores_by_width)
    contigs = (ContigStream(own.name, [own.bases], own.converted) for _, own in headed)
    parts = [
        predict_batch(model, batch) for batch in Scan(contigs, model.card.width, submission.source)
    ]
    predictions = pl.concat(parts or [no_predictions(model)])
    verdict = pl.when(pl.col("known") < LEAST_KNOWN).then(pl.lit("unreliable")).otherwise("label")
    rows = PREDICTIONS.publish(predictions).cast({"label": pl.String}).with_columns(verdict=verdict)
    sequences, done = [], 0
    for header, contig in headed:
        own = rows.slice(done, contig.bases.count(b"CG"))
        sequences.append(Sequence(contig.name, header, contig.bases, narrowest // 2 - 1, own))
        done += len(own)
    return Answer(predictions, sequences)
