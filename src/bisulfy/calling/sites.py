"""The table of sites: counts, levels with their intervals, and what makes a site unfit."""

from collections.abc import Mapping
from enum import IntFlag
from itertools import pairwise

import numpy as np
import polars as pl

from bisulfy.core.arrays import Bools, Ints, Records
from bisulfy.core.dna import C, G, Strand
from bisulfy.targets.panel import Targets
from bisulfy.targets.sites import SiteIndex

_Z_95 = 1.959963984540054
_LEAST_VARIANT_READS, _LEAST_VARIANT_SHARE = 3, 0.2


class Flag(IntFlag):
    """Why a site gets no label."""

    VARIANT = 1
    GPC = 2
    SPIKE_IN = 4
    FAILED_SAMPLE = 8


def level_of(prefix: str = "") -> pl.Expr:
    """Give the methylated share of the calls, or null where there are none."""
    methylated = pl.col(f"{prefix}methylated")
    return (methylated / (methylated + pl.col(f"{prefix}unmethylated"))).fill_nan(None)


def count_sites(
    counts: Records, index: SiteIndex, footprinted: Bools, all_sites: bool
) -> pl.DataFrame:
    """Give each sample's calls at each CpG, or only at those that it has read.

    `sample` and `site` are indices, and `flags` is a sum of `Flag`s.
    """
    pairs = counts.reshape(-1, 2)
    rows = np.arange(len(pairs)) if all_sites else _rows_with_reads(pairs)
    samples, sites = np.divmod(rows, max(len(index.cpgs), 1))
    strands = (pairs if all_sites else pairs[rows]).T

    # A strand that shows a transition is the only one that can tell it from conversion.
    misled = _is_variant(strands, "transition")[::-1]
    methylated, unmethylated = (
        np.where(misled, 0, strands[name]).astype(np.int64)
        for name in ("methylated", "unmethylated")
    )
    depth, columns = methylated + unmethylated, index.cpgs[sites]
    in_gcg = (depth[Strand.TOP] > 0) & (index.panel.bases[columns - 1] == G)
    in_gcg |= (depth[Strand.BOTTOM] > 0) & (index.panel.bases[columns + 2] == C)
    flags = Flag.VARIANT * _is_variant(strands, "destroyed").any(axis=0)
    return pl.DataFrame(
        {
            "sample": samples,
            "site": sites,
            "methylated": methylated.sum(axis=0),
            "unmethylated": unmethylated.sum(axis=0),
            "methylated_minus": methylated[Strand.BOTTOM],
            "unmethylated_minus": unmethylated[Strand.BOTTOM],
            "flags": flags | Flag.GPC * (in_gcg & footprinted[samples]),
        }
    ).with_columns(_wilson_interval(), level=level_of())


def locate_sites(
    sites: pl.DataFrame,
    index: SiteIndex,
    targets: Targets,
    variants: Mapping[str, Ints],
    spike_in: Bools,
) -> pl.DataFrame:
    """Add `contig` and `pos`, and flag known variants and the amplicons of the spike-in."""
    contigs, positions = index.panel.in_contigs(index.cpgs)
    control = index.amplicons[spike_in]
    flags = Flag.SPIKE_IN * _touches(index.cpgs, control["start"], control["end"])
    # Loci lie in the order of the reference, so each contig's sites lie together.
    bounds = np.searchsorted(contigs, np.arange(len(targets.contig_lengths) + 1))
    for contig, (first, end) in zip(targets.contig_lengths, pairwise(bounds), strict=True):
        if contig in variants:
            flags[first:end] |= Flag.VARIANT * _touches(positions[first:end], *variants[contig].T)
    rows = sites["site"].to_numpy()
    return sites.with_columns(
        contig=names(list(targets.contig_lengths)).gather(contigs[rows]),
        pos=positions[rows],
        flags=pl.col("flags") | pl.Series(flags[rows]),
    )


def spell_flags(flags: pl.Series) -> pl.Series:
    """Turn sums of `Flag`s into their names, and none into null."""
    spelt = [
        ",".join(str(flag.name).lower() for flag in Flag(sum_)) for sum_ in range(~Flag(0) + 1)
    ]
    return names([text or None for text in spelt]).gather(flags).alias("flags")


def names(values: list[str] | list[str | None]) -> pl.Series:
    """Make a text column that is cheap to repeat."""
    return pl.Series(values, dtype=pl.Enum([v for v in dict.fromkeys(values) if v is not None]))


def _rows_with_reads(pairs: Records) -> Ints:
    seen = pairs["methylated"] | pairs["unmethylated"] | pairs["destroyed"]
    return np.flatnonzero(seen[:, 0] | seen[:, 1])


def _is_variant(strands: Records, evidence: str) -> Bools:
    reads = strands[evidence]
    common = reads >= _LEAST_VARIANT_SHARE * strands["clear"] - 1e-9
    return np.asarray(common & (reads >= _LEAST_VARIANT_READS))


def _touches(cpgs: Ints, starts: Ints, ends: Ints) -> Bools:
    """Tell which CpGs overlap any of the spans."""
    begun = np.searchsorted(np.sort(starts), cpgs + 2)
    return begun > np.searchsorted(np.sort(ends), cpgs, "right")


def _wilson_interval() -> list[pl.Expr]:
    methylated, unmethylated = pl.col("methylated"), pl.col("unmethylated")
    depth, z2 = methylated + unmethylated, _Z_95**2
    centre = (methylated + z2 / 2) / (depth + z2)
    half = _Z_95 * (methylated * unmethylated / depth + z2 / 4).sqrt() / (depth + z2)
    known = pl.when(depth > 0)
    return [
        known.then(pl.when(methylated == 0).then(0).otherwise(centre - half)).alias("ci_low"),
        known.then(pl.when(unmethylated == 0).then(1).otherwise(centre + half)).alias("ci_high"),
    ]
