import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bisulfy
from bisulfy.comparison.molecules import fisher_tests, mann_whitney


def ties(own, others):
    values = np.unique(np.r_[own, others])
    return [(np.array(side)[:, None] == values).sum(axis=0) for side in (own, others)]


@pytest.mark.parametrize("depth", [3, 40, 200_000])
def test_fishers_test_is_scipys(depth):
    rng = np.random.default_rng(depth)
    depths = rng.integers(0, depth, (2, 40))
    methylated = rng.binomial(
        depths, (rng.random(40) ** 3 + rng.normal(0, 0.01, (2, 40))).clip(0, 1)
    )
    tables = np.stack([methylated, depths - methylated]).T
    theirs = [stats.fisher_exact(table).pvalue for table in tables]
    assert fisher_tests(methylated, depths) == pytest.approx(theirs, rel=1e-6, abs=1e-300)


def test_the_u_test_is_scipys():
    rng = np.random.default_rng(1)
    own, others = rng.binomial(10, 0.5, 300), rng.binomial(10, 0.47, 200)
    theirs = stats.mannwhitneyu(own, others, use_continuity=False).pvalue
    assert mann_whitney(*ties(own, others)) == pytest.approx(theirs)
    own, others = rng.random(12) + 0.3, rng.random(8)
    theirs = stats.mannwhitneyu(own, others, method="exact").pvalue
    assert mann_whitney(*ties(own, others)) == pytest.approx(theirs)
    assert mann_whitney(*ties([1] * 30, [1] * 30)) == 1


def test_the_worked_examples_of_qumas_help_get_its_figures():
    assert round(mann_whitney(*ties([6, 6, 9, 12, 15, 18], [3, 5, 5, 7, 7])), 4) == 0.0498
    own, others = [6, 6, 8, 9, 12, 15, 16, 18, 18, 18, 19, 19, 19], [2, 2, 3, 3, 5, 5, 7, 7, 7, 8]
    assert mann_whitney(*ties(own, others)) == pytest.approx(2 * stats.norm.sf(3.51879), 1e-4)


def test_qumas_clones_give_its_p_values(public_data, tmp_path):
    folder = public_data / "reads" / "quma_sanger_gm9"
    quma = pd.read_table(folder / "expected" / "quma_per_cpg.tsv.gz").to_numpy().T
    shown = "16 6 152 4 16 288 10000 191 16 59 186 393 10000 59 1269 237 1269 2213 186"
    ours = (1e4 * fisher_tests(quma[1::2], quma[2::2])).round()
    # QUMA begins the far tail by distance from the expected table, and SciPy and R by chance.
    assert quma[0, ours != np.array(shown.split(), int)].tolist() == [156, 242]

    clones = [folder / f"Gm9_{name}_multi_fasta.txt.gz" for name in ("16aabb", "J1")]
    called = bisulfy.call(folder / "sample_genome_fasta.txt.gz", clones, output=tmp_path)
    rows = bisulfy.compare(tmp_path, options=bisulfy.CompareOptions(by="sample")).comparison
    assert rows.p.isna().all()
    assert rows.note.str.contains("these two samples only").all()
    assert rows.mann_whitney_p[0] < 0.001
    tables = (cpg[["methylated", "unmethylated"]] for _, cpg in called.sites.groupby("pos"))
    assert rows.fisher_p[1:].tolist() == pytest.approx(
        [stats.fisher_exact(t).pvalue for t in tables], 1e-5
    )
