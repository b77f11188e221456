import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

from bisulfy import LabelOptions, OptionError
from bisulfy.labels.rules import judge
from bisulfy.results.large_tables import labels_to_pandas, write_labels
from bisulfy.results.tables import LABELS


def sites(methylated, depth, background=None, flags=None, sample="s"):
    table = pl.DataFrame({"methylated": methylated}).with_row_index("pos")
    return table.with_columns(
        sample=pl.lit(sample),
        contig=pl.lit("c"),
        unmethylated=pl.Series(depth - np.array(methylated)),
        background=pl.Series(np.broadcast_to(background, len(table)).tolist(), dtype=pl.Float64),
        flags=pl.Series(np.broadcast_to(flags, len(table)).tolist(), dtype=pl.String),
    )


def verdict(methylated, depth, background=None, flags=None, **options):
    labels = judge(sites([methylated], depth, background, flags), LabelOptions(**options))
    return labels.row(0, named=True)


def outcome(*site, **options):
    row = verdict(*site, **options)
    assert (row["label"] == "undetermined") == (row["reason"] is not None)
    return row["reason"] or row["label"]


def chance_of(label, level, depth, background=0.0, **options):
    """The exact share of sites at a true level that get the label."""
    outcomes = np.arange(depth + 1)
    labels = judge(sites(outcomes, depth, background), LabelOptions(**options))["label"]
    chances = stats.binom.pmf(outcomes, depth, background + level * (1 - background))
    return chances[(labels == label).to_numpy()].sum()


@pytest.mark.parametrize(
    ("site", "expected"),
    [
        ((0, 0), "no reads"),
        ((0, 10), "too few reads for resistant"),
        ((0, 458), "too few reads for resistant"),
        ((0, 459), "resistant"),
        ((6, 6), "too few reads for susceptible"),
        ((7, 7), "susceptible"),
        ((2000, 2500), "susceptible"),
        ((1260, 2500), "too near the susceptible threshold"),
        ((600, 2500), "level between the thresholds"),
        ((22, 2500), "too near the resistant threshold"),
        ((2, 2500), "resistant"),
        ((25, 2500, 0.015), "resistant"),
        ((100, 2500, 0.3), "level between the thresholds"),
        ((2500, 2500, None, "variant,gpc"), "flagged variant,gpc"),
        ((0, 2500, None, "spike_in"), "flagged spike_in"),
        ((0, 2500, None, ""), "resistant"),
    ],
)
def test_known_sites(site, expected):
    assert outcome(*site) == expected


def test_ten_unmethylated_reads_are_never_resistant():
    for seed in range(10):
        for background in (None, 0, 0.02, 0.9):
            assert verdict(0, 10, background, seed=seed)["label"] == "undetermined"


@pytest.mark.parametrize("depth", [7, 10, 30, 100, 459, 1000, 2500])
@pytest.mark.parametrize("background", [0.0, 0.01])
def test_at_most_one_site_in_a_hundred_on_a_threshold_gets_a_label(depth, background):
    assert chance_of("susceptible", 0.5, depth, background) <= 0.01
    assert chance_of("resistant", 0.01, depth, background) <= 0.01


def test_the_papers_test_alone_is_wrong_at_low_depth():
    assert chance_of("resistant", 0.1, 10, exact_test=False) == pytest.approx(0.9**10, abs=0.01)
    assert chance_of("resistant", 0.1, 10) == 0


def test_the_background_rescues_unmethylated_sites():
    assert chance_of("resistant", 0, 2500, 0.005) > 0.8
    assert chance_of("resistant", 0, 2500, 0.005, raw_levels=True) < 0.45
    assert chance_of("resistant", 0, 2500, 0.01, raw_levels=True) < 0.01


def test_a_background_is_assumed_only_where_none_is_known():
    assert outcome(25, 2500, None, assumed_background=0.015) == "resistant"
    assert outcome(25, 2500, 0.0, assumed_background=0.015) != "resistant"


def test_p_values_are_those_of_scipy():
    high, low = verdict(540, 1000, 0.01), verdict(12, 1000, 0.01)
    assert high["p_susceptible"] == pytest.approx(stats.norm.cdf(0.505, high["mean"], high["sd"]))
    assert low["p_resistant"] == pytest.approx(stats.norm.sf(0.0199, low["mean"], low["sd"]))
    assert high["p_exact"] == pytest.approx(stats.binomtest(540, 1000, 0.505, "greater").pvalue)
    assert low["p_exact"] == pytest.approx(stats.binomtest(12, 1000, 0.0199, "less").pvalue)


def test_the_deviation_is_that_of_the_estimates_not_of_their_mean():
    row = verdict(1250, 2500, subsample_repeats=4000)
    assert row["mean"] == pytest.approx(0.5, abs=0.002)
    assert row["sd"] == pytest.approx(stats.hypergeom.std(2500, 1250, 500) / 500, rel=0.05)


def test_a_site_without_reads_has_no_numbers():
    for rule in ("subsample", "extremes"):
        row = verdict(0, 0, rule=rule)
        assert {row[name] for name, kind in LABELS.columns.items() if kind is float} == {None}


def test_a_site_gets_the_same_row_whatever_else_is_in_the_run():
    random = np.random.default_rng(0)
    crowd = sites(
        random.integers(0, 12, 400), 600,
        random.choice([None, 0.0, 0.01], 400), random.choice([None, None, "gpc"], 400),
    )  # fmt: skip
    columns = list(LABELS.columns)
    together = judge(crowd, LabelOptions()).select(columns)
    for row in range(0, 400, 20):
        assert judge(crowd[row], LabelOptions()).select(columns).row(0) == together.row(row)


@pytest.mark.parametrize(
    ("site", "options", "expected"),
    [
        ((9, 10), {}, "susceptible"),
        ((1, 10), {}, "resistant"),
        ((27, 30), {}, "susceptible"),
        ((3, 30), {}, "resistant"),
        ((89, 100), {}, "level between the thresholds"),
        ((9, 9), {}, "fewer than 10 reads"),
        ((4, 4), {"label_depth": 4}, "susceptible"),
        ((20, 100), {"resistant_level": 0.2}, "resistant"),
        ((10, 10, None, "variant"), {}, "flagged variant"),
    ],
)
def test_extremes(site, options, expected):
    assert outcome(*site, rule="extremes", **options) == expected


def test_thresholds_and_p_are_options():
    assert outcome(2000, 2500, susceptible_level=0.9) == "level between the thresholds"
    assert outcome(0, 100, resistant_level=0.05) == "resistant"
    assert outcome(5, 5, label_p=0.05) == "susceptible"
    assert verdict(500, 1000, subsample_fraction=1)["sd"] == 0


@pytest.mark.parametrize(
    "options", [{"flank": 31}, {"resistant_level": 0.6}, {"rule": "kim"}, {"subsample_repeats": 1}]
)
def test_options_that_cannot_work_are_refused(options):
    with pytest.raises(OptionError):
        LabelOptions(**options)


@pytest.mark.parametrize("sample", ["007", 'a "b"', "a\tb"])
@pytest.mark.parametrize("rule", ["subsample", "extremes"])
def test_the_quick_file_and_frame_equal_the_plain_ones(tmp_path, sample, rule):
    random = np.random.default_rng(1)
    depth = (10 ** random.uniform(-0.2, 4, 500)).astype(int)
    flags = random.choice([None, None, "variant", 'x"y'], 500)
    table = sites(random.binomial(depth, random.beta(0.3, 0.3, 500)), depth, 0.004, flags, sample)
    labels = judge(table, LabelOptions(rule=rule))
    write_labels(labels, tmp_path / "quick")
    LABELS.write(labels, tmp_path / "plain")
    assert (tmp_path / "quick").read_bytes() == (tmp_path / "plain").read_bytes()
    pd.testing.assert_frame_equal(
        labels_to_pandas(labels), LABELS.to_pandas(labels), check_exact=True
    )
