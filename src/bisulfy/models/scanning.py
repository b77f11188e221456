"""Cuts the flanks of a sequence's CpGs in batches, and turns a batch into predictions."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.lib.stride_tricks import sliding_window_view

from bisulfy.core.arrays import Bytes, Ints, StrPath
from bisulfy.core.dna import CODE, as_array, find_cpgs
from bisulfy.core.errors import InputError
from bisulfy.models.encoding import UNKNOWN
from bisulfy.models.stored import sigmoid
from bisulfy.models.trained import TrainedModel
from bisulfy.targets.reference import Contig

BASES_AT_ONCE = 1 << 16
BATCH_BASES = 1 << 21
# A CpG is not to be trusted if less of its flank is known.
LEAST_KNOWN = 0.75
PREDICTED_LABEL = pl.Enum(["resistant", "susceptible"])


class Stretch(NamedTuple):
    """Part of a contig. A CpG belongs to the stretch that holds its C."""

    contig: Contig
    start: int
    end: int


class Cut(NamedTuple):
    """Some CpGs of a contig, and a row of base codes for each."""

    contig: str
    positions: Ints
    flanks: Bytes


def whole_contigs(contigs: Iterable[Contig]) -> Iterator[Stretch]:
    """Give one stretch for each contig."""
    return (Stretch(contig, 0, len(contig.bases)) for contig in contigs)


def batches(stretches: Iterable[Stretch], width: int, source: StrPath) -> Iterator[list[Cut]]:
    """Gather flanks into batches of about one size, however long or short the stretches are."""
    batch, size = [], 0
    for stretch in stretches:
        if stretch.contig.converted is not None:
            problem = f"{stretch.contig.name!r} reads as bisulfite-converted"
            raise InputError(source, f"{problem}; give the unconverted sequence")
        for cut in _cuts(stretch, width):
            batch.append(cut)
            size += cut.flanks.size
            if size >= BATCH_BASES:
                yield batch
                batch, size = [], 0
    if batch:
        yield batch


def predict_batch(model: TrainedModel, batch: list[Cut]) -> pl.DataFrame:
    """Give the rows of `PREDICTIONS` for a batch."""
    contigs, positions, flanks = zip(*batch, strict=True)
    codes = np.concatenate(flanks)
    odds = model.log_odds(codes)
    owners = np.repeat(np.arange(len(batch)), [len(own) for own in positions])
    columns = {
        "contig": pl.Series(contigs, dtype=pl.Categorical).gather(owners),
        "pos": np.concatenate(positions),
        "probability": sigmoid(odds).round(4),
        "label": PREDICTED_LABEL.categories.cast(PREDICTED_LABEL).gather(
            (odds > 0).astype(np.uint32)
        ),
        "known": (codes != UNKNOWN).mean(axis=1).round(4),
    }
    return pl.DataFrame(columns)


def _cuts(stretch: Stretch, width: int) -> Iterator[Cut]:
    """Cut flanks as `label` does, with N beyond the contig's ends."""
    name, bases = stretch.contig.name, stretch.contig.bases
    at_once = max(BATCH_BASES // width, 1)
    for start in range(stretch.start, stretch.end, BASES_AT_ONCE):
        end = min(start + BASES_AT_ONCE, stretch.end)
        cpgs = find_cpgs(as_array(bases[start : end + 1]))
        if len(cpgs):
            first = start + 1 - width // 2
            around = b"N" * -first + bases[max(first, 0) : end + width // 2]
            codes = as_array(around.ljust(end - start + width, b"N").translate(CODE.data))
            windows = sliding_window_view(codes, width)
            for some in np.split(cpgs, range(at_once, len(cpgs), at_once)):
                yield Cut(name, start + some, windows[some])
