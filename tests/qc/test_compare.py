import pandas as pd
import polars as pl
import pytest
from qc.plates import Well, plate, save

import bisulfy
from bisulfy.pipeline.compare import compare_tables
from bisulfy.results.tables import AMPLICONS, COMPARISON, SITES

NORMALS = [Well(f"n{n}", level=level, group="Normal") for n, level in enumerate([0.18, 0.2, 0.22])]
TUMOURS = [Well(f"t{n}", level=level, group="tumour") for n, level in enumerate([0.55, 0.6, 0.65])]


def compared(tables, **options):
    return compare_tables(tables, bisulfy.CompareOptions(**options), None)


def test_the_file_has_a_row_for_each_amplicon_and_cpg(cli, tmp_path):
    save(plate(TUMOURS + NORMALS), tmp_path)
    assert "4 of 4 amplicons and 20 of 20 CpGs differ" in cli("compare", tmp_path).out
    rows = pd.read_csv(tmp_path / "comparison.tsv", sep="\t")
    assert rows.unit.tolist() == ["amplicon"] * 4 + ["cpg"] * 20
    assert rows.pos[4:9].tolist() == [1, 11, 21, 31, 41]
    assert set(zip(rows.group, rows.baseline, strict=True)) == {("tumour", "Normal")}
    assert rows.difference.tolist() == pytest.approx([0.4] * 24)
    assert ((rows.ci_low > 0.2) & (rows.ci_low < 0.4) & (rows.ci_high > 0.4)).all()
    assert "--force" in cli("compare", tmp_path).error


def test_controls_and_failed_samples_are_left_out():
    spoiled = Well("spoiled", level=1, conversion=0.8, group="Normal")
    control = Well("control", level=1, expected="1", group="Normal")
    result = compared(plate([*TUMOURS, spoiled, control, *NORMALS]))
    assert result.comparison.equals(compared(plate(TUMOURS + NORMALS)).comparison)
    assert "spoiled, control" in str(result)


def test_a_variant_in_one_group_does_not_move_its_amplicon():
    level = [1, 0, 0, 0, 0]
    wells = [Well(name, level=level, group=name[0]) for name in ("a1", "a2", "b1", "b2")]
    tables = plate(wells, amplicons=1)
    variant = pl.col("sample").is_in(["b1", "b2"]) & (pl.col("pos") == 0)
    tables[SITES] = tables[SITES].with_columns(flags=pl.when(variant).then(pl.lit("variant")))
    rows = compared(tables).tables[COMPARISON]
    assert rows["difference"].to_list() == [0, None, 0, 0, 0, 0]
    assert rows["note"][1].startswith("no difference")


def test_overlapping_amplicons_share_a_cpg_that_is_tested_once():
    tables = plate(TUMOURS + NORMALS, amplicons=1)
    whole = tables[AMPLICONS].cast({"amplicon": pl.String})
    inner = whole.with_columns(amplicon=pl.lit("inner"), start=pl.col("start") + 20)
    tables[AMPLICONS] = pl.concat([whole, inner])
    rows = compared(tables).comparison
    assert rows.amplicon.tolist() == ["amp0", "inner", *["amp0"] * 5]


def test_one_sample_in_a_group_gives_a_difference_and_says_why_no_more():
    result = compared(plate([TUMOURS[1], *NORMALS]))
    rows = result.comparison
    assert rows.difference.tolist() == pytest.approx([0.4] * 24)
    assert rows[["p", "q", "ci_low", "ci_high"]].isna().all(axis=None)
    assert rows.note.str.contains("one sample").all()
    assert "needs two samples" in str(result)


@pytest.mark.parametrize(
    ("groups", "baseline", "pairs"),
    [
        ("abc", None, ["b-a", "c-a", "c-b"]),
        ("abc", "b", ["a-b", "c-b"]),
        (["ALL", "healthy", "CLL"], None, ["ALL-healthy", "CLL-healthy"]),
    ],
)
def test_more_than_two_groups(groups, baseline, pairs):
    rows = compared(plate([Well(g, group=g) for g in groups]), baseline=baseline).comparison
    assert list(dict.fromkeys(rows.group + "-" + rows.baseline)) == pairs


def test_a_sheet_gives_groups_afterwards(cli, tmp_path):
    save(plate([Well("007", level=0.1), Well("NA", level=0.5), Well("1e5")]), tmp_path / "out")
    assert "--samples" in cli("compare", tmp_path / "out").error
    sheet = tmp_path / "groups.csv"
    sheet.write_text("Sample_ID;Group\n007;1\nNA;02\n1e5;\n")
    rows = bisulfy.compare(tmp_path / "out", samples=sheet).comparison
    assert (rows.group[0], rows.baseline[0]) == ("02", "1")
    assert rows.difference[0] == pytest.approx(0.4)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ("t0,a\nt9,b", [], "line 3: sample 't9' is not among the results"),
        ("t0,a\nt0,b", [], "line 3: puts sample 't0' in a second group"),
        ("t0,a\nt1,a", [], "needs two groups"),
        ("t0,a\nt1,b", ["--baseline", "c"], "no usable sample of group 'c'"),
    ],
)
def test_bad_groups_get_one_line_and_leave_nothing(cli, tmp_path, rows, options, message):
    save(plate(TUMOURS), tmp_path)
    (tmp_path / "groups.csv").write_text(f"sample,group\n{rows}\n")
    assert message in cli("compare", tmp_path, "--samples", tmp_path / "groups.csv", *options).error
    assert not (tmp_path / "comparison.tsv").exists()


def test_a_run_goes_on_without_a_second_group():
    result = compared(plate([*TUMOURS, Well("lost", 0, group="Normal")]))
    assert result.comparison.empty
    assert str(result).startswith("No comparison")
