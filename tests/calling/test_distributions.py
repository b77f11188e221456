from collections import Counter
from statistics import median

import pytest
from molecules import converted, cpgs, random_dna
from sheared import GENOME, sample, sequenced, sheared


def counted(result, measure):
    rows = result.distributions.query("measure == @measure")
    assert rows.value.is_monotonic_increasing
    return dict(zip(rows.value, rows["count"], strict=True))


@pytest.mark.parametrize(("molecules", "level"), [(300, 0), (700, 0.6), (300, 1)])
def test_distributions_are_those_of_the_molecules_and_sites(call, molecules, level):
    library = sheared(molecules, level, seed=5, lengths=(70, 400))
    result = call(GENOME, *sequenced(library), keep_duplicates=True)
    assert sample(result).used == molecules
    assert counted(result, "insert_size") == Counter(map(len, library))
    assert sample(result).median_insert == median(map(len, library))

    calls = list(zip(result.sites.methylated, result.sites.unmethylated, strict=True))
    depths = list(map(sum, calls))
    assert counted(result, "depth") == Counter(depths)
    assert counted(result, "level") == Counter(
        round(100 * m / (m + u)) for m, u in calls if m + u >= 5
    )
    covered = [depth for depth in depths if depth]
    assert sample(result).cpgs_covered == pytest.approx(len(covered) / len(cpgs(GENOME)), rel=1e-5)
    assert sample(result).mean_depth == pytest.approx(sum(depths) / len(cpgs(GENOME)), rel=1e-5)
    assert sample(result).median_depth == median(covered)


def test_depth_is_capped_in_the_distribution_alone_and_single_reads_have_no_insert(call):
    gene = random_dna(150, 7)
    result = call(gene, [converted(gene)] * 1_200)
    assert counted(result, "depth") == {1_000: len(cpgs(gene))}
    assert sample(result).mean_depth == sample(result).median_depth == 1_200
    assert counted(result, "insert_size") == {}
    assert result.samples.median_insert.isna().all()


def test_a_reference_without_cpgs_has_no_coverage(call):
    gene = random_dna(150, 7).replace("CG", "CA")
    result = call(gene, [converted(gene)] * 3)
    assert result.distributions.empty
    assert result.samples[["cpgs_covered", "mean_depth", "median_depth"]].isna().all(axis=None)
