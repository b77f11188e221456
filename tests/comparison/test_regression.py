import numpy as np
import pytest
from scipy import stats

from bisulfy.comparison.moderation import Prior
from bisulfy.comparison.regression import Model, regress, sample_weights
from bisulfy.core.statistics import benjamini_hochberg


def model_of(tested, blocks=None, covariates=()):
    tested = np.array(tested, float)
    blocks = np.zeros(len(tested), int) if blocks is None else np.array(blocks)
    return Model(tested, np.reshape(covariates, (-1, len(tested))), blocks, tested > tested.mean())


def moderated(model, levels, depths):
    levels = np.reshape(levels, (len(model.tested), -1))
    fit, residuals = regress(model, levels, np.broadcast_to(depths, levels.shape).astype(float))
    return fit, Prior(fit, residuals).test(fit)


def test_each_unit_gets_the_textbook_sandwich_and_its_degrees_of_freedom():
    rng = np.random.default_rng(1)
    blocks = np.repeat(np.arange(4), 6)
    model = model_of(np.tile([0, 1], 12), blocks, rng.normal(size=(2, 24)))
    levels, depths = rng.random((24, 30)), rng.integers(1, 80, (24, 30)).astype(float)
    # Some units lack a sample, or a whole block.
    depths[3, ::2] = depths[6:12, ::3] = 0
    fit, _ = regress(model, levels, depths)
    terms = np.column_stack([model.tested, *model.covariates, blocks[:, None] == np.arange(4)])
    for unit in range(30):
        root = np.sqrt(sample_weights(depths[:, unit]))
        weighted, values = terms * root[:, None], levels[:, unit] * root
        inverse = np.linalg.pinv(weighted)
        rest = np.eye(24) - weighted @ inverse
        multipliers = inverse[0] ** 2 / np.diag(rest)
        assert fit.difference[unit] == pytest.approx(inverse[0] @ values)
        assert fit.variance[unit] == pytest.approx(multipliers @ (rest @ values) ** 2)
        upper, lower = (np.diag(multipliers * side) @ rest for side in (model.upper, ~model.upper))
        noises = {"upper": (upper, upper), "lower": (lower, lower), "joint": (upper, lower)}
        for name, (a, b) in noises.items():
            noise = np.trace(a @ b) / np.trace(a) / np.trace(b)
            assert getattr(fit, f"{name}_noise")[unit] == pytest.approx(noise)


def test_a_lone_deep_site_of_pairs_gets_the_paired_t_test():
    a, b = np.array([0.5, 0.7, 0.65, 0.9]), np.array([0.3, 0.65, 0.5, 0.62])
    model = model_of([1, 0] * 4, np.repeat(np.arange(4), 2))
    _, ours = moderated(model, np.column_stack([a, b]).ravel(), 1e6)
    theirs = stats.ttest_rel(a, b)
    assert ours.p[0] == pytest.approx(theirs.pvalue)
    assert (ours.ci_low[0], ours.ci_high[0]) == pytest.approx(theirs.confidence_interval(), 1e-5)


@pytest.mark.parametrize(("size", "most"), [(3, 3), (40, 1.1)])
def test_a_lone_deep_site_is_a_little_more_cautious_than_welch(size, most):
    rng = np.random.default_rng(2)
    a, b = rng.normal(0.53, 0.1, size), rng.normal(0.5, 0.05, size)
    fit, ours = moderated(model_of([1] * size + [0] * size), np.r_[a, b], 1e6)
    theirs = stats.ttest_ind(a, b, equal_var=False)
    assert fit.difference[0] / np.sqrt(fit.variance[0]) == pytest.approx(theirs.statistic)
    assert theirs.pvalue <= ours.p[0] < most * theirs.pvalue


def test_intervals_cover_the_true_difference():
    rng = np.random.default_rng(6)
    means = np.repeat([0.5, 0.2], 4)[:, None]
    calls = rng.binomial(300, rng.beta(20 * means, 20 - 20 * means, (8, 4000)))
    _, test = moderated(model_of([1] * 4 + [0] * 4), calls / 300, 300)
    assert 0.94 < np.mean((test.ci_low < 0.3) & (test.ci_high > 0.3)) < 0.98


def test_identical_shallow_samples_are_not_certain():
    def p_value(depth, level):
        return moderated(model_of([1, 1, 1, 0, 0, 0]), [level] * 3 + [0] * 3, depth)[1].p[0]

    assert p_value(2, 0.5) > 0.05
    assert p_value(1000, 0) == 1
    assert p_value(1000, 1) < 1e-6


def test_one_wild_site_among_calm_ones_keeps_its_own_variance():
    levels = np.random.default_rng(3).normal(0.5, 0.02, (6, 2000))
    levels[:, 0] = 0.95, 0.5, 0.95, 0.5, 0.05, 0.95
    levels[:, 1] = 0.61, 0.6, 0.59, 0.5, 0.51, 0.49
    p = moderated(model_of([1, 1, 1, 0, 0, 0]), levels, 1000)[1].p
    assert p[0] > 0.05
    assert p[1] < 1e-4


@pytest.mark.parametrize(("size", "least"), [(2, 0.015), (3, 0.025), (12, 0.025)])
def test_null_p_values_are_not_too_small_in_any_design(studies, size, least):
    """So few studies find gross faults only. scripts/comparisons.py gives the precise rates.

    Two against two is cautious by design, at about 2%, so its power is tested too.
    """
    shares = {}
    for name, panel in studies.NULL_PANELS.items():
        if panel.amplicons > 1 and not panel.shared:
            shares[name] = panel.small_p_shares(size, size, 8)[1]
    assert max(shares.values()) < 0.085, shares
    assert least < np.mean(list(shares.values())) < 0.055


def test_a_thousand_units_that_rise_and_fall_together_know_no_more_than_one():
    rng = np.random.default_rng(4)
    model, shifts = model_of([1, 1, 1, 0, 0, 0]), np.array([0.6, 0.7, 0.65, 0.5, 0.45, 0.56])
    alone = moderated(model, shifts, 1e6)[1].p[0]
    for signs in (1, rng.choice([-1, 1], 1000)):
        levels = 0.5 + (shifts[:, None] - 0.5) * signs + rng.normal(0, 1e-3, (6, 1000))
        assert np.median(moderated(model, levels, 1e6)[1].p) == pytest.approx(alone, rel=0.5)


@pytest.mark.parametrize("size", [2, 3])
def test_small_groups_have_more_power_than_in_students_test(studies, size):
    panel, rng = studies.Panel(shift=0.2), np.random.default_rng(1)
    drawn = [panel.study(studies.sheet(size, size), rng) for _ in range(10)]
    levels = np.hstack([study.methylated / study.depths for study in drawn])
    plain = np.mean(stats.ttest_ind(levels[:size], levels[size:]).pvalue < 0.05)
    assert panel.small_p_shares(size, size, 10)[1] > plain + 0.1


def test_q_values_are_scipys():
    p = np.random.default_rng(7).random(200) ** 3
    q = benjamini_hochberg(np.r_[np.nan, p])
    assert np.isnan(q[0])
    assert q[1:] == pytest.approx(stats.false_discovery_control(p))
