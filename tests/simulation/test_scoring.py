import math

import polars as pl
import pytest

from bisulfy.simulation.scoring import score


def table(*rows):
    columns = ["sample", "contig", "pos", "methylated", "unmethylated"]
    return pl.DataFrame(rows, schema=columns, orient="row")


TRUTH = table(("a", "x", 1, 50, 50), ("a", "x", 5, 0, 200), ("a", "x", 9, 99, 0))


def test_errors_are_in_points_over_deep_sites_and_kept_is_over_all():
    sites = table(("a", "x", 1, 53, 47), ("a", "x", 5, 4, 96), ("a", "x", 9, 0, 66))
    result = score(sites.to_pandas(), TRUTH)
    assert result.sites == 2
    assert (result.rmse, result.worst, result.kept) == pytest.approx((12.5**0.5, 4, 2 / 3))


@pytest.mark.parametrize("rows", [[], [("a", "x", 5, 0, 0)]], ids=["absent", "no depth"])
def test_a_site_that_was_not_called_is_off_by_100(rows):
    assert score(table(("a", "x", 1, 50, 50), *rows), TRUTH).worst == 100


def test_samples_are_scored_apart_only_if_both_tables_name_them():
    truth = table(("a", "x", 1, 100, 0), ("b", "x", 1, 0, 100))
    swapped = table(("b", "x", 1, 100, 0), ("a", "x", 1, 0, 100))
    assert score(swapped, truth).rmse == 100
    assert score(swapped.drop("sample"), truth).rmse == 0


def test_shallow_truth_gives_no_error_rather_than_zero():
    assert math.isnan(score(TRUTH, TRUTH, min_true_calls=500).rmse)
