"""A verdict for each sample, with reasons in plain words and a likely remedy."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import polars as pl

from bisulfy.core.messages import counted, name_some, percent
from bisulfy.options.call import CallOptions, QualityOptions
from bisulfy.qc.evidence import BLANK, STRAY_READS, USEFUL_DEPTH, gather_evidence

STATUSES = PASS, WARN, FAIL = ("pass", "warn", "fail")
REASON_SEPARATOR = " | "
REMEDY_SEPARATOR = "; "

# No organism methylates so many of its other cytosines: the chemistry left them alone.
_LEAST_BISULFITE_CONVERSION = 0.2
# The read filter leaves more than this behind only if every molecule is partly unconverted.
_CLEAN_BACKGROUND = 0.015
_MOST_UNCONVERTED_READS = 0.25
_Z_99 = 2.576

_REAL_METHYLATION = "if non-CpG methylation is real (plants, neurons), use --no-conversion-check"
_LOSSES = {
    "off_target": ("are off target", "check the reference and the primers' specificity"),
    "primer_dimer": ("are primer dimers", "clean up the library by size"),
    "low_identity": ("differ too much from the reference", "check it, or lower --min-identity"),
    "ambiguous": ("fit several targets", "remove near-identical targets, or read further"),
    "too_short": ("are too short", "check the trimming and the library's size"),
    "unmapped": ("are unmapped", "check the aligner's reference and strand settings"),
    "low_mapq": ("have a low mapping quality", "lower --min-mapq if the targets are unique"),
    "duplicate": ("are marked as duplicates", "do not mark duplicates in amplicon data"),
    "qc_failed": ("failed the sequencer's checks", "look into the sequencing run"),
}

Evidence: TypeAlias = Mapping[str, Any]


class Finding(NamedTuple):
    """One thing that is wrong with a sample."""

    status: str
    problem: str
    remedy: str


def judge(
    samples: pl.DataFrame,
    amplicons: pl.DataFrame,
    sites: pl.DataFrame,
    options: QualityOptions,
    call_options: CallOptions,
) -> pl.DataFrame:
    """Give `samples` with `status`, and with `reasons`, the gravest first."""
    evidence = gather_evidence(samples, amplicons, sites, options, call_options.conversion_control)
    statuses, reasons = [], []
    for sample in evidence.iter_rows(named=True):
        findings = sorted(_findings(sample, options, call_options), key=lambda f: f.status != FAIL)
        statuses.append(findings[0].status if findings else PASS)
        reasons.append(
            REASON_SEPARATOR.join(f.problem + REMEDY_SEPARATOR + f.remedy for f in findings)
        )
    return samples.with_columns(
        status=pl.Series(statuses, dtype=pl.String), reasons=pl.Series(reasons, dtype=pl.String)
    )


def _findings(sample: Evidence, options: QualityOptions, calling: CallOptions) -> list[Finding]:
    if sample["expected"] == BLANK:
        return [*_contamination(sample, options)]
    if mixed := sample.get("mixed_traces"):
        return _mixed_traces(mixed, sample, options, calling)
    losses = [*_losses(sample, options)]
    if empty := [*_emptiness(sample, options)]:
        return empty + losses
    findings = [*_conversion(sample, options, calling), *losses]
    failed = any(finding.status == FAIL for finding in findings)
    if sample["used"] == 0:
        # The rest would only say this again.
        unconverted = Finding(FAIL, "every aligned read is unconverted", _REAL_METHYLATION)
        return findings if failed else [unconverted, *findings]
    findings += [*_control(sample, options), *_dropouts(sample)]
    # Poor conversion costs reads, and no depth would make up for it.
    return findings if failed else [*findings, *_depth(sample, options)]


def _mixed_traces(
    mixed: int, sample: Evidence, options: QualityOptions, calling: CallOptions
) -> list[Finding]:
    finding = Finding(
        FAIL if 2 * mixed >= sample["reads"] else WARN,
        f"{counted(mixed, 'trace')} left out for mixed peaks, as of a PCR product and not a clone",
        "sequence single clones, or measure the peaks' heights with a tool such as ABSP",
    )
    # They were counted as reads without bases, which says nothing of the others.
    others = {name: sample[name] - mixed for name in ("reads", "too_short", "mixed_traces")}
    return [
        finding,
        *(_findings({**sample, **others}, options, calling) if others["reads"] else []),
    ]


def _contamination(sample: Evidence, options: QualityOptions) -> Iterator[Finding]:
    crowded = sample["used"] > max(STRAY_READS, options.fail_blank * sample["typical_used"])
    if (names := sample["contaminated"]) or crowded:
        where = f", notably of {name_some(names)}" if names else ""
        yield Finding(
            FAIL,
            f"this blank is not empty: it has {sample['used']:,} usable reads{where}",
            "look for contamination or a swapped well, which may touch other samples too",
        )


def _emptiness(sample: Evidence, options: QualityOptions) -> Iterator[Finding]:
    aligned, reads = sample["used"] + sample["unconverted"], sample["reads"]
    remedy = "check the well, its barcode and its file, or repeat the PCR"
    shallow = (sample["median_depth"] or 0) < USEFUL_DEPTH
    if reads == 0:
        yield Finding(FAIL, "no reads", remedy)
    elif aligned == 0:
        yield Finding(FAIL, f"no usable reads among {reads:,}", remedy)
    elif shallow and aligned < options.fail_used * sample["typical_used"]:
        typical = f"a typical sample has {sample['typical_used']:,.0f}"
        yield Finding(FAIL, f"nearly empty: {aligned:,} reads on target, where {typical}", remedy)
    elif shallow and aligned < options.fail_used * reads:
        yield Finding(FAIL, f"nearly empty: {aligned:,} of {reads:,} reads on target", remedy)


def _losses(sample: Evidence, options: QualityOptions) -> Iterator[Finding]:
    # Unconverted reads are judged as conversion, and further records of a read are not reads.
    lost = sum(sample[fate] for fate in _LOSSES)
    reads = sample["used"] + sample["unconverted"] + lost
    if reads - lost < options.warn_used * reads:
        commonest = max(_LOSSES, key=lambda fate: sample[fate])
        cause, remedy = _LOSSES[commonest]
        used, share = percent(sample["used"] / reads, 1), percent(sample[commonest] / reads, 1)
        yield Finding(WARN, f"only {used} of the reads are used, as {share} {cause}", remedy)


def _conversion(
    sample: Evidence, options: QualityOptions, calling: CallOptions
) -> Iterator[Finding]:
    conversion, spike_in = sample["conversion"], calling.conversion_control
    unconverted = sample["unconverted"] / (sample["used"] + sample["unconverted"])
    if conversion is not None and conversion < _LEAST_BISULFITE_CONVERSION:
        yield Finding(
            FAIL,
            f"conversion is {percent(conversion, 1)}: the DNA is untreated, or the chemistry "
            "converts methylated cytosines (TAPS), which would invert the levels",
            "give bisulfite or EM-seq reads",
        )
    elif spike_in:
        yield from _spike_in_conversion(conversion, unconverted, spike_in, options)
    elif conversion is not None and calling.conversion_check:
        background = 1 if sample["background"] is None else sample["background"]
        cause, remedy = "", "repeat the bisulfite treatment with fresh reagent"
        if background < min(_CLEAN_BACKGROUND, (1 - conversion) / 2):
            cause = f", as {percent(unconverted, 1)} of the molecules are largely unconverted"
            remedy = "denature the DNA fully and repeat the bisulfite treatment"
        for status, problem in _low_conversion(conversion, options):
            yield Finding(status, problem + cause, f"{remedy} or, {_REAL_METHYLATION}")


def _spike_in_conversion(
    conversion: float | None, unconverted: float, spike_in: str, options: QualityOptions
) -> Iterator[Finding]:
    remedy = "repeat the bisulfite treatment"
    if conversion is None:
        yield Finding(
            FAIL,
            f"conversion is unknown, as the spike-in {spike_in} has no reads",
            "check that it was added, or leave out --conversion-control",
        )
    else:
        for status, problem in _low_conversion(conversion, options):
            yield Finding(status, f"{problem}, in the spike-in {spike_in}", remedy)
    if unconverted > _MOST_UNCONVERTED_READS:
        problem = f"{percent(unconverted, 1)} of the molecules were dropped as unconverted"
        yield Finding(FAIL, problem, f"{remedy} or, {_REAL_METHYLATION}")


def _low_conversion(conversion: float, options: QualityOptions) -> Iterator[tuple[str, str]]:
    for status, least in ((FAIL, options.fail_conversion), (WARN, options.warn_conversion)):
        if conversion < least:
            # A near miss must not read as the threshold itself.
            shown = percent(conversion, 1 if least - conversion > 0.001 else 4)
            yield status, f"conversion is {shown}, under {percent(least)}"
            return


def _control(sample: Evidence, options: QualityOptions) -> Iterator[Finding]:
    if sample["level"] is None:
        return
    expected, level = float(sample["expected"]), sample["level"]
    # A molecule's CpGs go together, so molecules, not calls, set how far chance can move a level.
    midway = (expected + level) / 2
    chance = _Z_99 * math.sqrt(midway * (1 - midway) / sample["used"])
    miss = abs(level - expected) - chance
    if miss > min(options.warn_control, options.fail_control):
        yield Finding(
            FAIL if miss > options.fail_control else WARN,
            f"this control is {percent(level, 1)} methylated, not the expected {percent(expected)}",
            "look for a swapped well or barcode, or for PCR bias",
        )


def _dropouts(sample: Evidence) -> Iterator[Finding]:
    if names := sample["dropouts"]:
        problem = f"{counted(len(names), 'amplicon')} dropped out: {name_some(names)}"
        yield Finding(WARN, problem, "repeat the PCR, and look for a variant under a primer")
    if names := sample["absent"]:
        problem = (
            f"{counted(len(names), 'amplicon')} dropped out of the whole run: {name_some(names)}"
        )
        yield Finding(WARN, problem, "check the primers and the reference")


def _depth(sample: Evidence, options: QualityOptions) -> Iterator[Finding]:
    if (depth := sample["median_depth"] or 0) < options.warn_depth:
        problem = f"median depth is {int(depth):,}, under {options.warn_depth:,}"
        yield Finding(
            WARN,
            f"{problem}, too low for the default rule to label most CpGs resistant",
            "sequence deeper, unless you label with --rule extremes",
        )
