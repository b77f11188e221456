import numpy as np
import polars as pl
import pytest
from flank_tables import unrelated_sites
from scipy import stats

from bisulfy.comparison.composition import counts_by_class, letter_heights, two_sample_tests
from bisulfy.reporting.charts.logos import draw_logos
from bisulfy.reporting.drawing import to_svg


def test_letter_heights_are_bits_less_the_small_sample_bias():
    heights = letter_heights(np.array([[100, 0, 0, 0], [0, 50, 50, 0], [25] * 4, [0] * 4]))
    bias = 3 / (2 * 100 * np.log(2))
    assert heights.sum(axis=1) == pytest.approx([2 - bias, 1 - bias, 0, 0])
    assert heights[1] == pytest.approx([0, 0.5 - bias / 2, 0.5 - bias / 2, 0])


def test_the_two_sample_tests_are_t_tests_of_each_base():
    sites = unrelated_sites(81, width=40, signal=0.3)
    tests = two_sample_tests(**counts_by_class(pl.from_pandas(sites)))
    assert tests.filter(pl.col("p").is_null())["position"].unique().to_list() == [15, 16]
    tests = tests.drop_nulls()
    susceptible = sites["label"] == "susceptible"
    for position, base, difference, p in tests["position", "base", "difference", "p"][:12].rows():
        has = (sites["flank"].str[position + 4] == base) * 1.0
        assert difference == pytest.approx(has[susceptible].mean() - has[~susceptible].mean())
        assert p == pytest.approx(stats.ttest_ind(has[susceptible], has[~susceptible]).pvalue)
    assert tests["q"].to_list() == pytest.approx(stats.false_discovery_control(tests["p"]))


@pytest.mark.parametrize(
    "flanks",
    [
        {"label": ["resistant"], "flank": ["CG"]},
        {"label": ["resistant", "susceptible"], "flank": ["NACGTN", "NTCGAN"]},
        {"label": [], "flank": []},
    ],
)
def test_logos_are_drawn_from_however_few_sites(flanks):
    table = pl.DataFrame(flanks, {"label": pl.String, "flank": pl.String})
    assert f"Resistant sites ({min(len(table), 1)})" in to_svg(draw_logos(table))
