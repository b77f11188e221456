"""A sample that is added up must equal its lanes called together, as far as counts allow."""

from types import SimpleNamespace

import pandas as pd
import polars as pl
import pytest
from molecules import random_dna, write_fasta
from scipy import stats
from studies import call_each, simulated

import bisulfy
from bisulfy import CallOptions, InputError
from bisulfy.merging.sums import sum_rows
from bisulfy.results.tables import ALLELES

AVERAGED = [
    *("conversion", "background", "gpc_level", "error_rate", "dropped_level", "lost_shift"),
    *("discordant", "divergent", "non_cpg_level", "chg_level"),
]
# The parts are unlike, so their pool has more of these than either.
OF_PARTS = ["entropy", "epipolymorphism"]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Two runs that each have a sample1 and a sample2, and those called as lanes."""
    folder = tmp_path_factory.mktemp("runs")
    reference = write_fasta(folder / "ref.fa", z=random_dna(150, 1), a=random_dna(170, 2))
    options, lanes = CallOptions(contexts=("CHG",)), []
    for seed, (run, reads) in enumerate({"run1": 300, "run2": 150}.items()):
        _, files = simulated(
            folder / f"{run}-reads", reference, seed=seed, reads=reads, unconverted=0.03,
            platform="illumina", paired=True, comethylation=0.9,
        )  # fmt: skip
        every = [path for paths in files.values() for path in paths]
        bisulfy.call(reference, every, output=folder / run, options=options)
        lanes += [(name, *map(str, paths), run) for name, paths in files.items()]
    sheet = pd.DataFrame(lanes, columns=["sample", "reads", "reads2", "run"])
    return SimpleNamespace(
        reference=reference,
        folders=[folder / "run1", folder / "run2"],
        sheet=sheet,
        together=bisulfy.call(reference, samples=sheet, options=options),
    )


def assert_alike(ours, theirs):
    near = [name for name in AVERAGED if name in theirs]
    exact = [name for name in theirs if name not in near + OF_PARTS]
    pd.testing.assert_frame_equal(ours[exact], theirs[exact], check_dtype=False, check_exact=True)
    pd.testing.assert_frame_equal(ours[near], theirs[near], check_dtype=False, atol=0.05)


@pytest.mark.parametrize("in_pieces", [False, True])
def test_the_sums_are_those_of_lanes(runs, small_pieces, in_pieces):
    if in_pieces:
        small_pieces(rows=200)
    merged = bisulfy.merge(runs.reference, runs.folders, samples=runs.sheet)
    for view in ("sites", "cytosines", "samples", "amplicons", "epialleles", "cycles"):
        assert_alike(getattr(merged, view), getattr(runs.together, view))
    assert_alike(merged.distributions, runs.together.distributions)
    assert_alike(merged.molecules, runs.together.molecules)
    ours, theirs = (
        result.patterns.sort_values(["sample", "amplicon", "pattern"], ignore_index=True)
        for result in (merged, runs.together)
    )
    assert_alike(ours, theirs)
    parts = [pd.read_table(folder / "amplicons.tsv") for folder in runs.folders]
    for name in OF_PARTS:
        mean = sum(part[name] * part.depth for part in parts) / merged.amplicons.depth
        assert list(merged.amplicons[name]) == pytest.approx(list(mean), rel=1e-5)
    assert "Warning" not in str(merged)
    assert list(merged.samples.run) == ["run1 & run2"] * 2
    assert "Added up, from several inputs each: sample1, sample2." in merged.summary


def test_reads_that_come_twice_are_pointed_out(runs, tmp_path):
    study = bisulfy.merge(runs.reference, runs.folders[0], output=tmp_path)
    again = bisulfy.merge(runs.reference, [tmp_path, runs.folders[0]], samples=runs.sheet)
    assert list(again.sites.methylated) == list(2 * study.sites.methylated)
    assert "parts of sample1, sample2 have the very same counts" in str(again)


def test_rare_patterns_become_other(runs, monkeypatch):
    monkeypatch.setattr("bisulfy.merging.sums.SHOWN_PATTERNS", 3)
    patterns = bisulfy.merge(runs.reference, runs.folders, samples=runs.sheet).patterns
    for key, whole in runs.together.patterns.groupby(["sample", "amplicon"]):
        shown = patterns.groupby(["sample", "amplicon"]).get_group(key)
        assert list(shown["count"]) == [*whole["count"][:3], whole["count"][3:].sum()]
        assert shown.pattern.iloc[-1] == "other"


def test_genomes_are_added_up_window_by_window(tmp_path, small_pieces, monkeypatch):
    sequences = {"chr9": random_dna(1_001_000, 3), "chr10": random_dna(200_000, 4)}
    reference, files = simulated(
        tmp_path / "in", write_fasta(tmp_path / "genome.fa", **sequences),
        platform="illumina", fragment_length=150, reads=1500,
    )  # fmt: skip
    options = CallOptions(keep_duplicates=True, ignore_5p=0)
    folders = call_each(reference, files, tmp_path, options=options)
    sheet = pd.DataFrame(
        {"sample": "both", "merge_from": list(files), "reads": [str(p) for (p,) in files.values()]}
    )
    together = bisulfy.call(reference, samples=sheet.drop(columns="merge_from"), options=options)
    small_pieces(rows=3000)
    monkeypatch.setattr("bisulfy.merging.sums.WINDOW", 50_000)
    merged = bisulfy.merge(reference, folders, samples=sheet)
    for view in ("sites", "distributions"):
        assert_alike(getattr(merged, view), getattr(together, view))
    assert merged.samples.cpgs_covered[0] == together.samples.cpgs_covered[0]


def test_namesakes_are_kept_apart_under_new_names(runs):
    sheet = pd.DataFrame(
        {"sample": ["b", "a", "sample2"], "merge_from": ["run2\\sample1", "run1/sample1", "run2/"]}
    )
    sheet.loc[3] = "c", f"{runs.folders[0]}/sample2"
    samples = bisulfy.merge(runs.reference, runs.folders, samples=sheet).samples
    assert dict(zip(samples["sample"], samples.reads, strict=True)) == {
        "b": 150, "a": 300, "sample2": 150, "c": 300,
    }  # fmt: skip


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (None, "run2: holds 'sample1', as .*run1 does; to add them up"),
        ("sample1,\nsample2,\nsample2,", "holds 'sample1', as .* 2 rows of 'sample1'"),
        ("sample1,\nsample1,", "holds 'sample2'"),
        ("sample1,run1\nsample2,\nsample2,", "holds 'sample1'"),
        ("sampel1,", "line 2: 'sampel1' is in none of the inputs"),
        ("x,run3", "line 2: merge_from is 'run3', which is no input"),
        ("x,sample1", "fits 2 samples; name one, as in .*run1/sample1"),
        ("x,run1/sample1\ny,run1/sample1", "line 3: .* an earlier row has taken"),
    ],
)
def test_a_sheet_that_leaves_doubt_is_refused(runs, tmp_path, rows, message):
    (sheet := tmp_path / "sheet.csv").write_text(f"sample,merge_from\n{rows}\n")
    with pytest.raises(InputError, match=message):
        bisulfy.merge(runs.reference, runs.folders, samples=sheet if rows else None)


def test_parts_of_different_groups_are_not_added_unasked(runs, tmp_path):
    for folder, group in zip(runs.folders, ("case", "control"), strict=True):
        sheet = pd.DataFrame({"sample": ["sample1"], "group": [group]})
        bisulfy.merge(runs.reference, folder, samples=sheet, output=tmp_path / group)
    folders = [tmp_path / "case", tmp_path / "control"]
    with pytest.raises(InputError, match="adds up 'sample1', whose group is 'case' and 'control'"):
        bisulfy.merge(runs.reference, folders, samples=runs.sheet)
    merged = bisulfy.merge(runs.reference, folders, samples=runs.sheet.assign(group="one"))
    assert list(merged.samples.group) == ["one", "one"]


def test_the_tests_of_alleles_are_combined():
    def pair(variant, pos, other, methylated, molecules, p):
        return [
            {"sample": "s", "contig": "c", "variant": variant, "pos": pos, "allele": allele, "p": p}
            | {"molecules": n, "methylated": m, "unmethylated": n - m, "level": m / n}
            for allele, m, n in zip(("A", other), methylated, molecules, strict=True)
        ]

    first = [
        *pair(5, None, "G", (9, 1), (10, 10), 0.01),
        *pair(5, 8, "G", (9, 1), (10, 10), 0.01),
        *pair(20, None, "T", (1, 1), (2, 2), 1.0),
    ]
    second = [
        *pair(5, None, "G", (30, 10), (40, 40), 0.001),
        *pair(5, 8, "G", (1, 9), (10, 10), 0.01),
        *pair(20, None, "AT", (5, 5), (9, 9), None),
    ]
    rows = sum_rows(ALLELES, pl.DataFrame(first + second), {})
    agreeing = 2 * stats.combine_pvalues([0.005, 0.0005], "stouffer", weights=[1, 2]).pvalue
    assert rows["variant", "pos", "allele", "methylated", "molecules"].rows() == [
        (5, None, "A", 39, 50), (5, None, "G", 11, 50), (5, 8, "A", 10, 20), (5, 8, "G", 10, 20),
        (20, None, "A", 5, 9), (20, None, "AT", 5, 9),
    ]  # fmt: skip
    for column in "pq":
        assert rows[column].to_list() == pytest.approx([agreeing] * 2 + [1] * 2 + [None] * 2)
