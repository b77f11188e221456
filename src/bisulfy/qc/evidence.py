"""What a verdict needs beyond a sample's own row: how it stands among the others."""

import polars as pl

from bisulfy.options.call import QualityOptions

BLANK = "blank"
# Index hopping and barcode errors put about this many reads into any well.
STRAY_READS = 5
# Fewer reads than this say little, and to expect fewer and find none is chance.
USEFUL_DEPTH = 10

# Past either size the targets are a capture panel or a genome, where some are always empty.
_MOST_AMPLICONS = 500
_LONGEST_AMPLICON = 20_000
_TOLERATED_REGION_LOSS = 0.1


def gather_evidence(
    samples: pl.DataFrame,
    amplicons: pl.DataFrame,
    options: QualityOptions,
) -> pl.DataFrame:
    """Give `samples` with these columns added, null where they do not apply.

    `typical_used`: the median of used reads, over the samples that are not blank or empty;
    `dropouts`, `absent`: amplicons lacking from this sample alone, and from all;
    `filtered_out`: amplicons that lack reads only because the filters dropped them;
    `biased_by_conversion`, `biased_by_identity`: amplicons whose level that filter has moved;
    `divergent`: amplicons where many reads share differences from the reference;
    `contaminated`: amplicons that are too deep for a blank;
    `readings`: a control's `level` and `molecules` at each `amplicon`.
    A sample with too few reads to tell its `library` gets the run's commonest.
    """
    samples = samples.with_columns(pl.col("sample", "expected", "library").cast(pl.String))
    is_blank = pl.col("expected").eq_missing(BLANK)
    blanks = samples.filter(is_blank)["sample"].to_list()
    controls = samples.filter(pl.col("expected") != BLANK)["sample"].to_list()
    depths = (
        amplicons.lazy()
        .with_columns(pl.col("sample", "amplicon", "contig").cast(pl.String))
        .filter(~flagged("spike_in"))
        .with_columns(blank=pl.col("sample").is_in(blanks))
    )
    evidence = samples.lazy().with_columns(
        typical_used=pl.col("used").filter(~is_blank, pl.col("used") > 0).median().fill_null(0),
        library=pl.col("library").fill_null(pl.col("library").drop_nulls().mode().min()),
    )
    for findings in (
        _dropouts(depths, options.warn_dropout),
        _contamination(depths, options.fail_blank),
        _doubtful_amplicons(depths),
        _readings(depths, controls),
    ):
        evidence = evidence.join(findings, on="sample", how="left", maintain_order="left")
    return evidence.collect()


def flagged(flag: str) -> pl.Expr:
    """Select the amplicons that have a flag which begins so."""
    return pl.col("flags").cast(pl.String).str.contains(flag, literal=True).fill_null(False)


def _dropouts(depths: pl.LazyFrame, least_share: float) -> pl.LazyFrame:
    depth, total, regions = pl.col("depth"), pl.col("total"), pl.col("regions")
    expected, even, by_pcr = pl.col("expected"), total / regions, pl.col("by_pcr")
    dropout = (expected >= USEFUL_DEPTH) & (depth < least_share * expected)
    absent = (
        by_pcr
        & (expected < USEFUL_DEPTH)
        & (even >= USEFUL_DEPTH)
        & (depth < (least_share * even).clip(upper_bound=USEFUL_DEPTH))
    )
    filtered = pl.col("dropped") >= depth.clip(lower_bound=USEFUL_DEPTH)
    tolerated = pl.when(by_pcr).then(0).otherwise(_TOLERATED_REGION_LOSS * regions).first()
    dropout &= dropout.sum() > tolerated
    return (
        depths.with_columns(total=depth.sum().over("sample"), regions=pl.len().over("sample"))
        .filter(~pl.col("blank"), total > 0)
        .with_columns(
            expected=total * (depth / total).mean().over("amplicon"),
            by_pcr=(regions <= _MOST_AMPLICONS)
            & ((pl.col("end") - pl.col("start")).max() <= _LONGEST_AMPLICON),
        )
        .group_by("sample")
        .agg(
            dropouts=pl.col("amplicon").filter(dropout & ~filtered),
            absent=pl.col("amplicon").filter(absent & ~filtered),
            filtered_out=pl.col("amplicon").filter((dropout | absent) & filtered),
        )
    )


def _contamination(depths: pl.LazyFrame, most_share: float) -> pl.LazyFrame:
    depth = pl.col("depth")
    typical = depth.filter(~pl.col("blank"), depth > 0).median().over("amplicon").fill_null(0)
    return (
        depths.filter(pl.col("blank"), depth > STRAY_READS, depth > most_share * typical)
        .group_by("sample")
        .agg(contaminated="amplicon")
    )


def _doubtful_amplicons(depths: pl.LazyFrame) -> pl.LazyFrame:
    amplicon = pl.col("amplicon")
    return (
        depths.filter(pl.col("flags").is_not_null())
        .group_by("sample")
        .agg(
            biased_by_conversion=amplicon.filter(flagged("lost_unconverted")),
            biased_by_identity=amplicon.filter(flagged("lost_low_identity")),
            divergent=amplicon.filter(flagged("divergent")),
        )
    )


def _readings(depths: pl.LazyFrame, controls: list[str]) -> pl.LazyFrame:
    methylated = pl.col("methylated")
    calls = methylated + pl.col("unmethylated")
    # A molecule's CpGs go together, so molecules, not calls, set how far chance can move a level.
    molecules = pl.min_horizontal("depth", calls).clip(lower_bound=1)
    return (
        depths.filter(pl.col("sample").is_in(controls), calls > 0, ~flagged("lost_"))
        .group_by("sample")
        .agg(readings=pl.struct("amplicon", level=methylated / calls, molecules=molecules))
    )
