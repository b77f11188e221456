from itertools import combinations

import numpy as np
import pytest
from scipy import stats

from bisulfy.calling.alleles.significance import LEAST_P, compare_scores, fisher_exact


def p_of(first, second):
    """Compare rows of scores from 0 to 1."""
    scores = [np.rint(1_000 * np.atleast_2d(own)).astype(np.int64) for own in (first, second)]
    moments = [[(own**power).sum(axis=1) for power in range(4)] for own in scores]
    return compare_scores(np.transpose(moments, (2, 0, 1)))


@pytest.mark.parametrize("most", [3, 30, 3_000])
def test_fishers_test_is_scipys(most):
    tables = np.random.default_rng(most).integers(0, most, (150, 2, 2))
    tables[:, :, 0] += tables.sum(axis=2) == 0
    expected = [max(stats.fisher_exact(table).pvalue, LEAST_P) for table in tables]
    assert fisher_exact(tables) == pytest.approx(expected, rel=1e-6)


def test_an_allele_without_calls_has_no_test_and_a_vast_difference_has_the_least_p():
    p = fisher_exact(np.array([[[0, 0], [3, 4]], [[10**8, 0], [0, 10**8]]]))
    assert np.isnan(p[0])
    assert p[1] == LEAST_P


def test_wholly_methylated_molecules_get_fishers_test():
    for table in np.random.default_rng(1).integers(0, 12, (200, 2, 2)) + np.eye(2, dtype=int):
        first, second = (np.repeat([0.8, -0.2], row) for row in table)
        assert p_of(first, second) == pytest.approx(stats.fisher_exact(table).pvalue)


def test_equal_scores_do_not_differ():
    assert p_of([0.3] * 5, [0.3] * 900) == 1


def test_a_few_molecules_never_seem_surer_than_all_their_permutations_allow():
    scores = np.random.default_rng(2).random(12)
    firsts = np.array([*combinations(range(12), 5)])
    p = p_of(scores[firsts], [np.delete(scores, own) for own in firsts])
    assert 0 < (p < 0.05).mean() <= 0.05
    assert p.min() >= 0.999 / len(firsts)


@pytest.mark.parametrize("sizes", [(5, 5), (8, 32), (40, 40), (60, 240)])
@pytest.mark.parametrize("shape", [(0.05, 0.05), (0.02, 1), (0.3, 3), (5, 5)])
def test_without_a_difference_few_tests_are_small(sizes, shape):
    """Molecules of 10 CpGs: bimodal, rarely methylated, skewed, and all alike."""
    rng = np.random.default_rng(3)
    p = p_of(*(rng.binomial(10, rng.beta(*shape, (4_000, size))) / 10 for size in sizes))
    assert (p < 0.05).mean() <= 0.05
    assert (p < 0.005).mean() <= 0.006
