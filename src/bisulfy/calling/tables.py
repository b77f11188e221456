"""Turns a finished tally into the tables of `call`."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from bisulfy.calling.amplicons import frame_of, tabulate_amplicons
from bisulfy.calling.calls import MAX_CYCLE
from bisulfy.calling.sites import Flag, count_sites, level_of, locate_sites, names, spell_flags
from bisulfy.calling.tally import Tally
from bisulfy.core.arrays import Bools, Ints, Records
from bisulfy.core.batches import FATE_COLUMNS
from bisulfy.core.chemistry import METHYLATED, UNMETHYLATED
from bisulfy.core.profile import Profile, ReadLengths
from bisulfy.core.samples import MAX_BACKGROUND, Run
from bisulfy.options.call import CallOptions
from bisulfy.results.tables import AMPLICONS, CYCLES, PATTERNS, POOLS, SAMPLES, SITES, Table
from bisulfy.targets.panel import Targets

# GpC counts as methylated on purpose when it stands this far above twice the other cytosines.
_FOOTPRINT_EXCESS, _LEAST_FOOTPRINT_CALLS = 0.02, 10


def tabulate(
    tally: Tally, targets: Targets, options: CallOptions, variants: Mapping[str, Ints]
) -> dict[Table, pl.DataFrame]:
    """Give every table, but for the samples' verdicts."""
    run, index, counts = tally.run, tally.index, tally.counts
    sample_names = names([sample.name for sample in run.samples])
    spike_in = np.array(targets.named(options.conversion_control))
    samples = _samples(tally, options, spike_in).with_columns(sample=sample_names)

    sites = count_sites(counts, index, samples["footprinted"].to_numpy(), not targets.survey)
    sites = locate_sites(sites, index, targets, variants, spike_in)
    depth = pl.col("methylated") + pl.col("unmethylated")
    depths = sites.filter(depth > 0).group_by("sample").agg(median_depth=depth.median())
    samples = samples.with_row_index("index").join(
        depths, left_on="index", right_on="sample", how="left", maintain_order="left"
    )

    samples = samples.with_columns(cpgs_covered=None, mean_depth=None, median_insert=None)

    amplicons, patterns, in_biased = tabulate_amplicons(tally, targets, sites)
    amplicons, patterns = (
        table.with_columns(sample=sample_names.gather(table["sample"]))
        for table in (amplicons, patterns)
    )
    flags = sites["flags"] | pl.Series(in_biased * int(Flag.LOST_READS))
    sites = sites.with_columns(
        spell_flags(flags),
        flag_sum=flags,
        sample=sample_names.gather(sites["sample"]),
        background=samples["background"].clip(0, MAX_BACKGROUND).gather(sites["sample"]),
    )
    tables = {
        SITES: sites,
        SAMPLES: samples,
        AMPLICONS: amplicons,
        PATTERNS: patterns,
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


def _samples(tally: Tally, options: CallOptions, spike_in: Bools) -> pl.DataFrame:
    counts, samples = tally.counts, tally.run.samples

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
    copies, noise = pl.col("duplicate"), pl.col("false_cytosines")
    return (
        pl.DataFrame(counts.fates, schema=FATE_COLUMNS, orient="row")
        .hstack(_libraries(tally))
        .with_columns(
            reads=counts.fates.sum(axis=1),
            mixed_traces=pl.Series([sample.mixed_traces for sample in samples]),
            group=pl.Series([sample.group for sample in samples], dtype=pl.String),
            expected=pl.Series(
                [None if sample.expected is None else str(sample.expected) for sample in samples],
                dtype=pl.String,
            ),
            # A converted cytosine is misread as often as any T.
            conversion=((1 - pl.lit(share("unconverted", "controls", gauge))) / (1 - noise)).clip(
                0, 1
            ),
            duplication=pl.when("seeks_copies")
            .then(copies / (copies + pl.col("used")))
            .fill_nan(None),
            background=share("used_unconverted", "used_controls", telling),
            gpc_level=gpc_level,
            footprinted=footprinted.fill_null(False),
        )
    )


def _libraries(tally: Tally) -> pl.DataFrame:
    """Give each sample the profile of its first file that has one, and the most that any hides."""
    profiles: list[list[Profile]] = [[] for _ in tally.run.samples]
    for number, profile in sorted(tally.profiles.items()):
        for member in tally.run.sources[number].members:
            profiles[member.sample].append(profile)
    rows = []
    for own in profiles:
        first = next((profile for profile in own if profile.kind), own[0] if own else Profile())
        hidden = np.max([first.hidden, *(profile.hidden for profile in own)], axis=0)
        rows.append(
            {
                "library": first.kind.name.lower() if first.kind else None,
                "pretrimmed": "yes"
                if any(profile.read_lengths == ReadLengths.TRIMMED for profile in own)
                else "no",
                "umis": first.umis,
                "hidden_5p": int(hidden[::2].max()),
                "hidden_3p": int(hidden[1::2].max()),
                "error_rate": first.error_rate,
                "false_cytosines": first.false_cytosines,
                "seeks_copies": any(profile.seeks_copies for profile in own),
            }
        )
    kinds = {"library": pl.String, "umis": pl.String, "error_rate": pl.Float64}
    return pl.DataFrame(rows, schema_overrides=kinds)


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
        frame_of(pools)
        .with_columns(
            reads=pl.sum_horizontal(pl.all()),
            pool=pl.Series([source.path.name for source in run.sources]),
        )
        .filter([source.pooled for source in run.sources])
    )
