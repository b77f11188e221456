"""One label for each CpG, from the labels of several samples."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from bisulfy.core.errors import OptionError
from bisulfy.core.samples import Sample
from bisulfy.labels.classes import UNDETERMINED


def choose_voters(samples: Sequence[Sample], group: str | None) -> list[str]:
    """Name the samples that vote: all but the controls, of one group if it is given."""
    groups = sorted({sample.group for sample in samples if sample.group is not None})
    if group is not None and group not in groups:
        remedy = f"choose from {', '.join(groups)}" if groups else "give groups with --samples"
        raise OptionError(f"--group: no sample is in the group {group}; {remedy}")
    return [
        sample.name
        for sample in samples
        if sample.expected is None and group in (None, sample.group)
    ]


def vote(ballots: pl.DataFrame) -> tuple[pl.DataFrame, int]:
    """Give each CpG once if all its verdicts agree, in order of `place`, and count the others."""
    verdicts = ballots.select("contig", "pos", "label", "place")
    verdicts = verdicts.filter(pl.col("label") != UNDETERMINED)
    if (np.diff(verdicts["place"].to_numpy()) > 0).all():
        return verdicts, 0
    verdicts = verdicts.unique(["place", "label"]).sort("place")
    agreed = verdicts.filter(pl.col("place").is_unique())
    return agreed, (len(verdicts) - len(agreed)) // 2
