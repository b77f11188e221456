"""Turns a finished tally into the tables of `call`."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from bisulfy.calling.calls import MAX_CYCLE
from bisulfy.calling.heterogeneity import summarise_patterns
from bisulfy.calling.sites import Flag, count_sites, level_of, locate_sites, names, spell_flags
from bisulfy.calling.tally import Counts, Tally
from bisulfy.core.arrays import Bools, Ints, Records
from bisulfy.core.batches import FATE_COLUMNS
from bisulfy.core.chemistry import METHYLATED, UNMETHYLATED
from bisulfy.core.samples import MAX_BACKGROUND, Run
from bisulfy.options.call import CallOptions
from bisulfy.results.tables import AMPLICONS, CYCLES, PATTERNS, POOLS, SAMPLES, SITES, Table
from bisulfy.targets.panel import Targets
from bisulfy.targets.sites import SiteIndex

# GpC counts as methylated on purpose when it stands this far above twice the other cytosines.
_FOOTPRINT_EXCESS, _LEAST_FOOTPRINT_CALLS = 0.02, 10


def tabulate(
    tally: Tally, targets: Targets, options: CallOptions, variants: Mapping[str, Ints]
) -> dict[Table, pl.DataFrame]:
    """Give every table, but for the samples' verdicts."""
    run, index, counts = tally.run, tally.index, tally.counts
    sample_names = names([sample.name for sample in run.samples])
    spike_in = np.array(targets.named(options.conversion_control))
    samples = _samples(counts, run, options, spike_in).with_columns(sample=sample_names)

    sites = count_sites(counts.sites, index, samples["footprinted"].to_numpy(), not targets.survey)
    sites = locate_sites(sites, index, targets, variants, spike_in)
    depth = pl.col("methylated") + pl.col("unmethylated")
    depths = sites.filter(depth > 0).group_by("sample").agg(median_depth=depth.median())
    samples = samples.with_row_index("index").join(
        depths, left_on="index", right_on="sample", how="left", maintain_order="left"
    )
    sites = sites.with_columns(
        spell_flags(sites["flags"]),
        flag_sum="flags",
        sample=sample_names.gather(sites["sample"]),
        background=samples["background"].clip(0, MAX_BACKGROUND).gather(sites["sample"]),
    )

    patterns, heterogeneity = summarise_patterns(tally.patterns, index, len(run.samples))
    amplicons = _amplicons(counts, targets, index, sample_names).hstack(heterogeneity)
    about = amplicons.select("sample", "amplicon", *heterogeneity.columns)[patterns["group"]]
    tables = {
        SITES: sites,
        SAMPLES: samples,
        AMPLICONS: amplicons,
        PATTERNS: patterns.hstack(about),
        CYCLES: _cycles(counts.cycles, sample_names),
    }
    if any(source.pooled for source in run.sources):
        tables[POOLS] = _pools(counts.pools, run)
    return tables


def flag_failed(sites: pl.DataFrame, failed: list[str]) -> pl.DataFrame:
    """Flag every site of the samples named."""
    if not failed:
        return sites
    has_failed = sites["sample"].is_in(failed).cast(pl.Int64)
    return sites.with_columns(spell_flags(sites["flag_sum"] | has_failed * int(Flag.FAILED_SAMPLE)))


def _frame(counts: Records) -> pl.DataFrame:
    return pl.DataFrame({name: counts[name].ravel() for name in counts.dtype.names or ()})


def _samples(counts: Counts, run: Run, options: CallOptions, spike_in: Bools) -> pl.DataFrame:
    def total(field: str, chosen: Bools) -> pl.Series:
        return pl.Series(counts.amplicons[field][:, chosen].sum(axis=1))

    def share(part: str, whole: str, chosen: Bools) -> pl.Series:
        return (total(part, chosen) / total(whole, chosen)).fill_nan(None)

    own = ~spike_in
    gauge = spike_in if spike_in.any() else own
    # Where other cytosines are really methylated, they say nothing of the background.
    telling = gauge if options.conversion_check else spike_in
    gpc_level = share("gpcs_kept", "gpcs", own)
    elsewhere = share("used_unconverted", "used_controls", own).fill_null(0)
    footprinted = gpc_level > 2 * elsewhere + _FOOTPRINT_EXCESS
    footprinted &= total("gpcs_kept", own) >= _LEAST_FOOTPRINT_CALLS
    samples = run.samples
    return pl.DataFrame(counts.fates, schema=FATE_COLUMNS, orient="row").with_columns(
        reads=counts.fates.sum(axis=1),
        mixed_traces=pl.Series([sample.mixed_traces for sample in samples]),
        group=pl.Series([sample.group for sample in samples], dtype=pl.String),
        expected=pl.Series(
            [None if sample.expected is None else str(sample.expected) for sample in samples],
            dtype=pl.String,
        ),
        conversion=1 - share("unconverted", "controls", gauge),
        background=share("used_unconverted", "used_controls", telling),
        gpc_level=gpc_level,
        footprinted=footprinted.fill_null(False),
    )


def _amplicons(
    counts: Counts, targets: Targets, index: SiteIndex, sample_names: pl.Series
) -> pl.DataFrame:
    amplicons, loci = targets.amplicons, targets.loci
    samples, indices = np.divmod(np.arange(counts.amplicons.size), len(amplicons))
    about = pl.DataFrame(
        {
            "amplicon": names([amplicon.name for amplicon in amplicons]),
            "contig": names([loci[amplicon.locus].contig for amplicon in amplicons]),
            "start": [amplicon.insert_start for amplicon in amplicons],
            "end": [amplicon.insert_end for amplicon in amplicons],
            "cpgs": index.amplicons["cpgs"].copy(),
        }
    )
    return (
        about[indices]
        .hstack(_frame(counts.amplicons))
        .with_columns(
            sample=sample_names.gather(samples),
            depth=pl.col("top") + pl.col("bottom"),
            level=level_of(),
            dropped_level=level_of("dropped_"),
        )
    )


def _cycles(counts: Ints, sample_names: pl.Series) -> pl.DataFrame:
    methylated, unmethylated = counts[..., METHYLATED], counts[..., UNMETHYLATED]
    samples, places = seen = np.nonzero(methylated | unmethylated)
    mates, cycles = np.divmod(places, MAX_CYCLE)
    calls = pl.DataFrame({"methylated": methylated[seen], "unmethylated": unmethylated[seen]})
    return calls.with_columns(
        sample=sample_names.gather(samples), mate=mates + 1, cycle=cycles + 1, level=level_of()
    )


def _pools(pools: Records, run: Run) -> pl.DataFrame:
    return (
        _frame(pools)
        .with_columns(
            reads=pl.sum_horizontal(pl.all()),
            pool=pl.Series([source.path.name for source in run.sources]),
        )
        .filter([source.pooled for source in run.sources])
    )
