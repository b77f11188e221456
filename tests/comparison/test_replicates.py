"""Run with -s, this prints the table of size and power in docs/quality.md."""

import numpy as np
import pytest
from scipy import special, stats

from bisulfy.comparison.replicates import benjamini_hochberg, group_mean, welch_test

BIMODAL = "samples mostly near 0 or 100%"
DESIGNS = {
    "usual": {},
    "depth 10": {"depth": 10},
    "levels of 0.3 to 3%": {"levels": (0.003, 0.03)},
    "levels of 95 to 99.7%, depth 20": {"levels": (0.95, 0.997), "depth": 20},
    "amplicons unequally variable": {"unequal": 0.5},
    BIMODAL: {"sd": 3},
    "one amplicon": {"amplicons": 1, "runs": 1500},
    "half the variation shared by all amplicons": {"shared": 0.5, "runs": 500},
}


def experiments(
    size, shift, amplicons=25, levels=(0.2, 0.6), depth=1000, unequal=0, shared=0, runs=60, sd=0.4
):
    """Give two groups' levels and depths, at 8 CpGs of each amplicon, many times over."""
    rng = np.random.default_rng(5)
    for _ in range(runs):
        usual = rng.uniform(*levels, (amplicons, 1, 1))
        spread = sd * rng.lognormal(0, unequal, (amplicons, 1, 1))
        groups = []
        for mean in (usual + (shift if levels[1] < 0.8 else -shift), usual):
            shapes = (1, 1, size), (amplicons, 1, size), (amplicons, 8, size)
            shares = shared, 0.8 * (1 - shared), 0.2 * (1 - shared)
            noise = sum(rng.normal(0, np.sqrt(v), s) for v, s in zip(shares, shapes, strict=True))
            true = special.expit(special.logit(mean) + spread * noise)
            reads = 1 + rng.poisson(depth * rng.lognormal(0, 0.5, shapes[1]), true.shape)
            observed = rng.binomial(reads, true) / reads
            groups.append((observed.reshape(-1, size), reads.reshape(-1, size)))
        yield groups


def significant_share(size, shift, design):
    runs = experiments(size, shift, **design)
    return np.mean([welch_test(group_mean(*a), group_mean(*b)).p < 0.05 for a, b in runs])


@pytest.mark.parametrize("name", DESIGNS)
def test_at_most_six_percent_of_null_p_values_are_under_five_percent(name):
    sizes = [significant_share(size, 0, DESIGNS[name]) for size in (3, 10)]
    powers = [significant_share(size, 0.2, DESIGNS[name] | {"runs": 100}) for size in (3, 10)]
    print(f"\n| {name} |", *(f"{share:.1%} |" for share in sizes + powers))
    assert max(sizes) <= 0.06
    assert sizes[0] < powers[0] < powers[1] or powers[0] > 0.99
    # Samples that span the whole scale hide a shift of 20 points from any test of this size.
    if name != BIMODAL:
        assert min(powers) > 0.2


def test_three_against_three_has_more_power_than_students_test():
    plain = [stats.ttest_ind(a[0], b[0], axis=1).pvalue < 0.05 for a, b in experiments(3, 0.2)]
    ours = significant_share(3, 0.2, {})
    print(f"\nPower: {ours:.1%}; of Student's t-test: {np.mean(plain):.1%}")
    assert ours > np.mean(plain) + 0.1


def test_intervals_cover_the_true_difference():
    rng = np.random.default_rng(6)
    depths = np.full((4000, 4), 300)
    a, b = (rng.binomial(depths, rng.beta(20 * m, 20 - 20 * m, depths.shape)) for m in (0.5, 0.2))
    test = welch_test(group_mean(a / depths, depths), group_mean(b / depths, depths))
    assert 0.94 < np.mean((test.ci_low < 0.3) & (test.ci_high > 0.3)) < 0.97


def test_a_lone_deep_site_gets_welchs_own_answer():
    a, b = np.array([[0.5, 0.7, 0.65, 0.9]]), np.array([[0.3, 0.35, 0.2, 0.4]])
    depths = np.full((1, 4), 1e6)
    ours = welch_test(group_mean(a, depths), group_mean(b, depths))
    theirs = stats.ttest_ind(a[0], b[0], equal_var=False)
    assert ours.p[0] == pytest.approx(theirs.pvalue)
    assert (ours.ci_low[0], ours.ci_high[0]) == pytest.approx(theirs.confidence_interval())


def test_identical_shallow_samples_are_not_certain():
    def p_value(depth, level):
        depths = np.full((1, 3), depth)
        means = (group_mean(np.full((1, 3), value), depths) for value in (level, 0))
        return welch_test(*means).p[0]

    assert p_value(2, 0.5) > 0.05
    assert p_value(1000, 0) == 1
    assert p_value(1000, 1) < 1e-6


def test_q_values_are_scipys():
    p = np.random.default_rng(7).random(200) ** 3
    q = benjamini_hochberg(np.r_[np.nan, p])
    assert np.isnan(q[0])
    assert q[1:] == pytest.approx(stats.false_discovery_control(p))
