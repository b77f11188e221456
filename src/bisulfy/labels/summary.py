"""The few lines with which `label` ends."""

from collections.abc import Mapping

import polars as pl

from bisulfy.labels.classes import CLASSES, UNDETERMINED
from bisulfy.options.label import LabelOptions


def summarise(
    labels: pl.DataFrame,
    ballots: pl.DataFrame,
    flanks: pl.DataFrame,
    losses: Mapping[str, int],
    options: LabelOptions,
) -> list[str]:
    """Count the labels and the flanks, and say why a class of flanks is empty.

    `ballots` are the voters' labels. `losses` counts labelled CpGs by why they have no flank.
    """
    lines = [
        f"Labels: {_tally(labels, (*CLASSES, UNDETERMINED))}",
        f"Flanks: {_tally(flanks, CLASSES)}",
        *(f"Left out of the flanks: {count:,} {why}" for why, count in losses.items()),
    ]
    causes = {
        label: _why_none(label, labels, ballots, options)
        for label in CLASSES
        if not _count(flanks, label)
    }
    if len(causes) > len(set(causes.values())):
        return [*lines, f"No flanks: {causes[CLASSES[0]]}"]
    return [*lines, *(f"No {label} flanks: {cause}" for label, cause in causes.items())]


def _count(rows: pl.DataFrame, label: str) -> int:
    return int((rows["label"] == label).sum())


def _tally(rows: pl.DataFrame, labels: tuple[str, ...]) -> str:
    return ", ".join(f"{_count(rows, label):,} {label}" for label in labels)


def _why_none(
    label: str, labels: pl.DataFrame, ballots: pl.DataFrame, options: LabelOptions
) -> str:
    if labels.is_empty():
        return "there are no sites"
    if ballots.is_empty():
        return "no sample with sites votes, and controls never do"
    if _count(ballots, label):
        return "all were left out, as counted above"
    if _count(labels, label):
        return f"only controls, or samples outside --group, have {label} sites"

    reasons = dict(ballots["reason"].value_counts().sort("count", "reason", descending=True).rows())
    near = {reason: count for reason, count in reasons.items() if reason and label in reason}
    for reason, count in near.items():
        remedy = "; --rule extremes suits shallow data" if "reads" in reason else ""
        return f'{count:,} sites reach the level, but are undetermined: "{reason}"{remedy}'
    judged = {reason for reason in reasons if reason is None or "threshold" in reason}
    if not judged and "too few" not in (commonest := next(iter(reasons))):
        return f'no site could be judged; the commonest reason is "{commonest}"'
    limit = getattr(options.thresholds, label)
    return f"no site that could be judged reaches the level of {limit:g}"
