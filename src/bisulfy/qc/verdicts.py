"""A verdict for each sample, with reasons in plain words and a likely remedy."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import polars as pl

from bisulfy.core.messages import counted, name_some, percent
from bisulfy.options.call import CallOptions, QualityOptions
from bisulfy.qc.controls import Reading, find_misses, find_pcr_biases, under_bias
from bisulfy.qc.evidence import BLANK, STRAY_READS, USEFUL_DEPTH, gather_evidence

STATUSES = PASS, WARN, FAIL = ("pass", "warn", "fail")
REASON_SEPARATOR = " | "
REMEDY_SEPARATOR = "; "

# No organism methylates so many of its other cytosines: the chemistry left them alone.
_LEAST_BISULFITE_CONVERSION = 0.2
# The read filter leaves more than this behind only if every molecule is partly unconverted.
_CLEAN_BACKGROUND = 0.015
_MOST_UNCONVERTED_READS = 0.25

# From this error rate on, noise explains lost reads.
_NOISY = 0.03
# A third of the misread bases turn into the other state, and more where errors favour transitions.
_PULL_OF_ERRORS = 1 / 3
_MOST_PULL = 0.02

# The least median depth. A PCR product is read for the level of each CpG, which 30 molecules give
# to within 17 points. Shotgun and RRBS levels are pooled over neighbours, and 10x leaves less than
# 10 calls. Clones are picked by hand, and ten is the custom.
_LEAST_DEPTHS = {"amplicon": 30, "shotgun": 5, "rrbs": 5}
# Two plates of clones. No sequencing run gives its samples so few reads on purpose.
_MOST_CLONES = 192
_MOSTLY_COPIES = 0.5
_AMPLICONS_NAMED = 20
# Levels near 0 and 1 are hardly moved by PCR bias, and need no warning of it.
_MOST_PCR_SHIFT = 0.03

_REAL_METHYLATION = "if non-CpG methylation is real (plants, neurons), use --no-conversion-check"
_LOSSES = {
    "off_target": ("are off target", "check the reference and the primers' specificity"),
    "primer_dimer": ("are primer dimers", "clean up the library by size"),
    "low_identity": (
        "differ too much from the reference",
        "check the reference's species and strain or, if the reads are noisy, lower --min-identity",
    ),
    "ambiguous": ("fit several targets", "remove near-identical targets, or read further"),
    "too_short": ("are too short", "check the trimming and the library's size"),
    "unmapped": ("are unmapped", "check the aligner's reference and strand settings"),
    "low_mapq": ("have a low mapping quality", "lower --min-mapq if the targets are unique"),
    "qc_failed": ("failed the sequencer's checks", "look into the sequencing run"),
}
_LOST_TO_NOISE = "lower --min-identity to keep more of these noisy reads, or basecall them better"

Evidence: TypeAlias = Mapping[str, Any]


class Finding(NamedTuple):
    """One thing that is wrong with a sample."""

    status: str
    problem: str
    remedy: str


def judge(
    samples: pl.DataFrame,
    amplicons: pl.DataFrame,
    options: QualityOptions,
    call_options: CallOptions,
) -> pl.DataFrame:
    """Give `samples` with `status`, and with `reasons`, the gravest first."""
    evidence = gather_evidence(samples, amplicons, options)
    rows = evidence.to_dicts()
    found = {row["sample"]: _findings(row, options, call_options) for row in rows}
    for name, finding in _shared_pcr_bias(rows, found, amplicons, options):
        found[name].append(finding)
    statuses, reasons = [], []
    for findings in found.values():
        findings.sort(key=lambda finding: finding.status != FAIL)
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
    if empty := [*_emptiness(sample, options)]:
        return empty
    findings = [*_conversion(sample, options, calling)]
    failed = _fail(findings)
    findings += [*_noise(sample), *_losses(sample, options)]
    if sample["used"] == 0:
        # The rest would only say this again.
        unconverted = Finding(FAIL, "every aligned read is unconverted", _REAL_METHYLATION)
        return findings if failed else [unconverted, *findings]
    findings += _control(sample, options)
    if failed:
        # Poor conversion costs reads at every amplicon, and no depth would make up for it.
        return [*findings, *_dropouts(sample)]
    return [*findings, *_doubtful_amplicons(sample), *_dropouts(sample), *_depth(sample, options)]


def _fail(findings: Sequence[Finding]) -> bool:
    return any(finding.status == FAIL for finding in findings)


def _on_target(sample: Evidence) -> int:
    return int(sample["used"] + sample["duplicate"] + sample["unconverted"])


def _is_noisy(sample: Evidence) -> bool:
    return (sample["error_rate"] or 0) >= _NOISY


def _name_amplicons(names: Sequence[str]) -> str:
    return name_some(names, _AMPLICONS_NAMED)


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
    aligned, reads = _on_target(sample), sample["reads"]
    few = options.fail_used * sample["typical_used"]
    shallow = (sample["median_depth"] or 0) < USEFUL_DEPTH
    remedy = "check the well, its barcode and its file, or make the library again"
    if reads == 0:
        yield Finding(FAIL, "no reads", remedy)
        return
    if sample["used"] + sample["unconverted"] == 0:
        problem = f"no usable reads among {reads:,}"
    elif shallow and aligned < few:
        typical = f"a typical sample has {sample['typical_used']:,.0f}"
        problem = f"nearly empty: {aligned:,} reads on target, where {typical}"
    elif shallow and aligned < options.fail_used * reads:
        problem = f"nearly empty: {aligned:,} of {reads:,} reads on target"
    else:
        return
    # A well that had reads enough, and lost them, was not empty.
    if reads >= few and _lost(sample) > aligned:
        cause, remedy = _commonest_loss(sample)
        problem += f", as {cause}"
    yield Finding(FAIL, problem, remedy)


def _lost(sample: Evidence) -> int:
    # Unconverted reads are judged as conversion, copies are of molecules that count, and further
    # records of a read are not reads.
    return sum(sample[fate] for fate in _LOSSES)


def _commonest_loss(sample: Evidence) -> tuple[str, str]:
    fate = max(_LOSSES, key=lambda fate: sample[fate])
    cause, remedy = _LOSSES[fate]
    if fate == "low_identity" and _is_noisy(sample) and not sample["divergent"]:
        cause, remedy = "have too many sequencing errors", _LOST_TO_NOISE
    return f"{percent(sample[fate] / (_on_target(sample) + _lost(sample)), 1)} {cause}", remedy


def _losses(sample: Evidence, options: QualityOptions) -> Iterator[Finding]:
    reads = _on_target(sample) + _lost(sample)
    if _on_target(sample) < options.warn_used * reads:
        cause, remedy = _commonest_loss(sample)
        used = percent((sample["used"] + sample["duplicate"]) / reads, 1)
        copies = " or are copies of those" * bool(sample["duplicate"])
        yield Finding(WARN, f"only {used} of the reads are used{copies}, as {cause}", remedy)


def _noise(sample: Evidence) -> Iterator[Finding]:
    if (pull := _PULL_OF_ERRORS * (sample["error_rate"] or 0)) > _MOST_PULL:
        yield Finding(
            WARN,
            f"the reads are noisy: {percent(sample['error_rate'], 1)} of their bases are misread, "
            f"which pulls extreme levels towards the middle by {100 * pull:.0f} points or more",
            "basecall with a more accurate model, or compare only samples that were read alike",
        )


def _conversion(
    sample: Evidence, options: QualityOptions, calling: CallOptions
) -> Iterator[Finding]:
    conversion, spike_in = sample["conversion"], calling.conversion_control
    unconverted = sample["unconverted"] / _on_target(sample)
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
        remedy = f"{remedy} or, {_REAL_METHYLATION}"
        # Conversion is corrected for misread Ts, but only as well as other bases tell their rate.
        doubt = _PULL_OF_ERRORS * sample["error_rate"] if _is_noisy(sample) else 0
        if not cause and conversion + doubt >= options.warn_conversion:
            cause = ", but in reads as noisy as these, misread bases can explain that"
            remedy = "measure it with more accurate reads before you repeat the treatment"
        if sample["favours_cwg"] == "yes":
            cause = ", as the DNA is methylated outside CpG, above all in CAG and CTG"
            remedy = (
                "in plants and neurons that is real, so use --no-conversion-check, and measure "
                "conversion in a spike-in or the chloroplast with --conversion-control"
            )
        for status, problem in _low_conversion(conversion, options):
            yield Finding(status, problem + cause, remedy)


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


def _standard(sample: Evidence) -> tuple[float, list[Reading]]:
    return float(sample["expected"]), [Reading(**reading) for reading in sample["readings"]]


def _control_tolerance(options: QualityOptions) -> float:
    return min(options.warn_control, options.fail_control)


def _control(sample: Evidence, options: QualityOptions) -> Iterator[Finding]:
    if not sample["readings"]:
        return
    expected, readings = _standard(sample)
    whole, off, alike = find_misses(readings, expected, _control_tolerance(options))
    if not (off or alike):
        return
    # Bias at a few amplicons is what a standard is there to show, and leaves its counts true.
    widespread = alike or 2 * len(off) > len(readings)
    status = FAIL if widespread and whole.distance_from(expected) > options.fail_control else WARN
    places = _name_amplicons([f"{r.amplicon} ({percent(r.level, 1)})" for r in off])
    if alike:
        problem = (
            f"this control is {percent(whole.level, 1)} methylated, "
            f"not the expected {percent(expected)}" + f", at {places}" * bool(off)
        )
        remedy = (
            "look for a swapped well or barcode, or for PCR bias"
            if len(readings) == 1 and 0 < expected < 1
            else "look for a swapped well or barcode, or check how the standard was made"
        )
    else:
        problem = (
            f"this control is not at the expected {percent(expected)} in {len(off):,} of "
            f"{counted(len(readings), 'amplicon')}: {places}"
        )
        if status == FAIL:
            remedy = "look for another sample in this well, or for PCR bias"
        elif 0 < expected < 1:
            remedy = (
                "PCR bias is likely, and would move the other samples' levels there too, so try "
                "another annealing temperature or other primers"
            )
        else:
            remedy = (
                "a pure standard leaves little room for PCR bias, so look for contamination, or "
                "check that the standard is pure at these places"
            )
    yield Finding(status, problem, remedy)


def _shared_pcr_bias(
    samples: Sequence[Evidence],
    found: Mapping[str, Sequence[Finding]],
    amplicons: pl.DataFrame,
    options: QualityOptions,
) -> Iterator[tuple[str, Finding]]:
    """Give the samples whose levels are moved by a PCR bias that the run's standards show."""
    sound = [sample for sample in samples if not _fail(found[sample["sample"]])]
    standards = [_standard(sample) for sample in sound if sample["readings"]]
    if not (biases := find_pcr_biases(standards, _control_tolerance(options))):
        return
    moved: dict[str, list[str]] = {s["sample"]: [] for s in sound if s["expected"] is None}
    levels = amplicons.filter(pl.col("amplicon").cast(pl.String).is_in(list(biases)))
    for name, amplicon, level in levels.select("sample", "amplicon", "level").drop_nulls().rows():
        if name in moved and abs(under_bias(level, 1 / biases[amplicon]) - level) > _MOST_PCR_SHIFT:
            direction = "high" if biases[amplicon] > 1 else "low"
            moved[name].append(f"{amplicon} (too {direction})")
    remedy = "try another annealing temperature or other primers there"
    for name, places in moved.items():
        if places:
            problem = f"a standard of this run shows PCR bias at {_name_amplicons(places)}"
            yield name, Finding(WARN, problem, remedy)


def _doubtful_amplicons(sample: Evidence) -> Iterator[Finding]:
    moved = "the level of {} is in doubt, as the reads dropped there {} have another level"
    if names := sample["biased_by_conversion"]:
        yield Finding(
            WARN,
            moved.format(_name_amplicons(names), "as partly unconverted"),
            "if the locus is methylated outside CpG, use --no-conversion-check, and if it was "
            "only partly converted, denature the DNA fully and repeat the treatment",
        )
    if names := sample["biased_by_identity"]:
        yield Finding(
            WARN,
            moved.format(_name_amplicons(names), "for differing from the reference"),
            _LOST_TO_NOISE
            if _is_noisy(sample) and not set(names) & set(sample["divergent"] or ())
            else "if they are of another allele, lower --min-identity, and if they are of a copy "
            "elsewhere in the genome, add that copy to the reference",
        )
    if names := sample["filtered_out"]:
        yield Finding(
            WARN,
            f"nearly all reads of {_name_amplicons(names)} were dropped, as unconverted or as "
            "unlike the reference",
            f"check the reference there or, {_REAL_METHYLATION}",
        )
    if names := sample["divergent"]:
        yield Finding(
            WARN,
            f"many reads of {_name_amplicons(names)} share several differences from the reference",
            "they may be of a distant allele, which belongs in the level, or of a pseudogene or "
            "other copy, which does not, so give the whole genome with --amplicons, or add the "
            "copy to the reference",
        )


def _dropouts(sample: Evidence) -> Iterator[Finding]:
    if sample["library"] in (None, "amplicon"):
        noun, here = "amplicon", "repeat the PCR, and look for a variant under a primer"
        everywhere = "check the primers and the reference"
    else:
        noun, here = "target", "look for a deletion, or for a fault in making the library"
        everywhere = "check the reference, and that the library is meant to cover these targets"
    for names, where, remedy in (
        (sample["dropouts"], "", here),
        (sample["absent"], " of the whole run", everywhere),
    ):
        if names:
            problem = f"{counted(len(names), noun)} dropped out{where}: {_name_amplicons(names)}"
            yield Finding(WARN, problem, remedy)


def _depth(sample: Evidence, options: QualityOptions) -> Iterator[Finding]:
    least = _least_depth(sample) if options.warn_depth is None else options.warn_depth
    if (depth := sample["median_depth"] or 0) >= least:
        return
    problem = f"median depth is {int(depth):,}, under {least:,}"
    if sample["median_depth"] is None:
        remedy = "check that the targets have CpGs between their primers, within the reads' reach"
        yield Finding(WARN, f"{problem}, as no read gives a call", remedy)
    elif (sample["duplication"] or 0) > _MOSTLY_COPIES:
        yield Finding(
            WARN,
            f"{problem}, as {percent(sample['duplication'], 1)} of the reads are copies",
            "the library has low complexity, so make it again from more DNA rather than "
            "sequence it deeper",
        )
    else:
        remedy = "sequence more molecules, or mind the wide intervals in sites.tsv"
        yield Finding(WARN, problem, remedy)


def _least_depth(sample: Evidence) -> int:
    least = _LEAST_DEPTHS.get(sample["library"], USEFUL_DEPTH)
    clones = max(sample["reads"], sample["typical_used"]) <= _MOST_CLONES
    return min(least, USEFUL_DEPTH) if clones else least
