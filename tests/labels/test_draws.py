import numpy as np
import pytest
from scipy import stats

from bisulfy.labels.draws import draw_methylated, draw_sizes


def draws(pairs, repeats=25, seed=1, fraction=0.2):
    methylated, unmethylated = np.array(pairs).T
    sizes = draw_sizes(methylated + unmethylated, fraction)
    drawn = np.full((len(pairs), repeats), -1)
    for sites, block in draw_methylated(methylated, unmethylated, sizes, repeats, seed):
        drawn[sites] = block
    return drawn


def test_a_draw_is_the_nearest_whole_number_of_reads_and_at_least_one():
    assert draw_sizes(np.array([1, 2, 7, 8, 10, 2500]), 0.2).tolist() == [1, 1, 1, 2, 2, 500]


@pytest.mark.parametrize("pair", [(3, 7), (1, 499), (25, 2475), (1250, 1250), (480, 20)])
def test_draws_are_distributed_as_literal_subsamples_of_reads(pair):
    reads = np.repeat([1, 0], pair)
    random = np.random.default_rng(0)
    literal = [random.choice(reads, len(reads) // 5, replace=False).sum() for _ in range(5000)]
    (ours,) = draws([pair], repeats=5000)
    assert stats.ks_2samp(ours, literal, method="asymp").pvalue > 0.001
    assert ours.std() == pytest.approx(np.std(literal), rel=0.06)


@pytest.mark.parametrize("fraction", [0.01, 0.2, 0.9])
def test_draws_of_many_sites_are_hypergeometric_and_independent(fraction):
    random = np.random.default_rng(2)
    pairs = np.unique((10 ** random.uniform(0, 5, (1500, 2))).astype(int), axis=0)
    methylated, depth = pairs[:, :1], pairs.sum(axis=1, keepdims=True)
    sizes = draw_sizes(depth, fraction)
    drawn = draws(pairs, repeats=4, fraction=fraction)
    support = np.maximum(0, sizes - pairs[:, 1:]), np.minimum(sizes, methylated)
    assert ((drawn >= support[0]) & (drawn <= support[1])).all()
    # Spread over the width of its outcome, a right draw's quantile is uniform.
    law = stats.hypergeom(depth, methylated, sizes)
    quantiles = law.cdf(drawn) - random.random(drawn.shape) * law.pmf(drawn)
    assert stats.kstest(quantiles.ravel(), "uniform").pvalue > 0.001
    assert np.abs(np.corrcoef(quantiles.T) - np.eye(4)).max() < 0.1


def test_the_deepest_sites_have_the_right_mean_and_spread():
    (drawn,) = draws([(10**9, 10**9)], repeats=4000)
    assert drawn.mean() == pytest.approx(2e8, abs=500)
    assert drawn.std() == pytest.approx((4e8 * 0.25 * 0.8) ** 0.5, rel=0.05)


def test_draws_depend_on_the_seed_and_the_counts_alone():
    pairs = np.random.default_rng(3).integers(1, 3000, (2000, 2))
    together = draws(pairs)
    assert (draws(pairs[::-1]) == together[::-1]).all()
    for site in range(0, 2000, 100):
        assert (draws(pairs[[site]]) == together[site]).all()
    assert (draws(pairs, seed=2) != together).mean() > 0.8


def test_drawing_every_read_or_from_unanimous_reads_leaves_no_chance():
    assert (draws([(30, 70)], fraction=1) == 30).all()
    assert draws([(0, 100), (100, 0)], repeats=2).tolist() == [[0, 0], [20, 20]]
