"""Finds the CpGs of a sequence as it is read, in batches, and turns a batch into predictions."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import polars as pl

from bisulfy.core.arrays import Bytes, Ints, StrPath
from bisulfy.models.locating import refuse_converted
from bisulfy.models.stored import sigmoid
from bisulfy.models.surroundings import Surroundings, are_cpgs, chunks
from bisulfy.models.trained import TrainedModel
from bisulfy.results.tables import PREDICTIONS
from bisulfy.targets.reference import ContigStream

BATCH_BASES = 1 << 18
PREDICTED_LABEL = pl.Enum(["resistant", "susceptible"])


class Part(NamedTuple):
    """Codes of a contig from `offset` on, and the indices of the CpGs to predict among them."""

    contig: str
    offset: int
    codes: Bytes
    cpgs: Ints


class Scan:
    """Batches of about one size, however long or short the contigs are.

    `regions` has rows of start and end for each contig that is wanted, in order of their starts.
    """

    def __init__(
        self,
        contigs: Iterable[ContigStream],
        width: int,
        source: StrPath,
        regions: Mapping[str, Ints] | None = None,
    ) -> None:
        self._contigs, self._width, self._source, self._regions = contigs, width, source, regions
        # Of the contigs that have been read.
        self.lengths: dict[str, int] = {}

    def __iter__(self) -> Iterator[list[Part]]:
        batch, size = [], 0
        for contig in self._contigs:
            for part in self._parts(contig):
                batch.append(part)
                size += len(part.codes)
                if size >= BATCH_BASES:
                    yield batch
                    batch, size = [], 0
            if self._regions is not None and len(self.lengths) == len(self._regions):
                break
        if batch:
            yield batch

    def _parts(self, contig: ContigStream) -> Iterator[Part]:
        if self._regions is not None and contig.name not in self._regions:
            return
        refuse_converted(contig, self._source)
        for start, end, offset, codes in chunks(contig.pieces, self._width // 2):
            self.lengths[contig.name] = end
            own = codes[start - offset : end + 1 - offset]
            positions = start + np.flatnonzero(are_cpgs(own[:-1], own[1:]))
            if self._regions is not None:
                starts, ends = self._regions[contig.name].T
                reached = np.maximum.accumulate(np.r_[0, ends])
                positions = positions[positions < reached[starts.searchsorted(positions, "right")]]
            if len(positions):
                yield Part(contig.name, offset, codes, positions - offset)


def predict_batch(model: TrainedModel, batch: list[Part]) -> pl.DataFrame:
    """Give the rows of `PREDICTIONS` for a batch."""
    contigs, offsets, codes, cpgs = zip(*batch, strict=True)
    sites = Surroundings.of_parts(np.concatenate(codes), list(map(len, codes)), cpgs)
    odds, known, widths = model.predict(sites)
    owners = np.repeat(np.arange(len(batch)), list(map(len, cpgs)))
    columns = {
        "contig": pl.Series(contigs, dtype=pl.Categorical).gather(owners),
        "pos": np.concatenate(cpgs) + np.array(offsets)[owners],
        "probability": sigmoid(odds).round(4),
        "label": PREDICTED_LABEL.categories.cast(PREDICTED_LABEL).gather(
            (odds > 0).astype(np.uint32)
        ),
        "known": known.round(4),
        "width": widths,
    }
    return pl.DataFrame(columns).select(no_predictions(model).columns)


def no_predictions(model: TrainedModel) -> pl.DataFrame:
    """Give a model's table without rows. It has a `width` only if that can vary."""
    table = pl.DataFrame(schema=dict(PREDICTIONS.columns))
    return table if model.fallbacks else table.drop("width")
