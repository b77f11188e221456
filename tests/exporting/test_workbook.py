import zipfile

import openpyxl
import pandas as pd
import polars as pl
import pytest

from bisulfy import export
from bisulfy.formats.workbook import Sheet, write_workbook
from bisulfy.results.tables import COMPARISON, SAMPLES, SITES

NAMES = ["=1+1", "007", "#N/A", "1-Mar", "pos", "β-actin"]


def save(folder, table, **columns):
    rows = pl.concat(
        [pl.DataFrame(schema=table.columns), pl.DataFrame(columns)], how="diagonal_relaxed"
    )
    table.write(rows.drop(table.optional), folder / table.file_name)


@pytest.fixture
def folder(tmp_path):
    save(tmp_path, SAMPLES, sample=NAMES, status=["pass"] * 6, **{"metadata:@id": ["=A1"] * 6})
    counts = {"methylated": range(6), "unmethylated": [4] * 6}
    minus = {f"{name}_minus": 0 for name in counts}
    flags = [None] * 5 + ["variant"]
    save(tmp_path, SITES, sample=NAMES, contig="1e5", pos=9, flags=flags, **counts, **minus)
    save(tmp_path, COMPARISON, group=["+x"], contig=["1e5"], pos=[9], p=[1e-30])
    return tmp_path


def sheets(path):
    book = openpyxl.load_workbook(path)
    assert {cell.data_type for page in book for row in page for cell in row} <= {"s", "n"}
    return {page.title: [list(row) for row in page.values] for page in book}


def test_a_workbook_has_verdicts_levels_and_comparisons_and_names_stay_text(folder):
    found = sheets(*export(folder, "xlsx").files)
    assert list(found) == ["samples", "levels", "depths", "comparison"]
    assert [(row[0], row[-1]) for row in found["samples"]] == [
        ("sample", "@id"),
        *((name, "=A1") for name in NAMES),
    ]
    assert found["levels"] == [
        ["contig", "pos", *NAMES],
        ["1e5", 10, 0, 0.2, 0.333333, 0.428571, 0.5, None],
    ]
    assert found["depths"][1] == ["1e5", 10, 4, 5, 6, 7, 8, 0]
    compared = dict(zip(*found["comparison"], strict=True))
    assert (compared["group"], compared["pos"], compared["p"]) == ("+x", 10, 1e-30)


def test_a_workbook_does_not_record_the_time(folder):
    (path,) = export(folder, "xlsx").files
    with zipfile.ZipFile(path) as archive:
        assert {member.date_time[0] for member in archive.infolist()} == {1980}
    assert openpyxl.load_workbook(path).properties.modified.year == 1980


def test_a_run_that_failed_throughout_still_has_its_verdicts(folder):
    sites = pd.read_table(folder / "sites.tsv", keep_default_na=False, dtype=str)
    sites.assign(flags="failed_sample").to_csv(folder / "sites.tsv", sep="\t", index=False)
    result = export(folder, "xlsx")
    assert list(sheets(*result.files)) == ["samples", "comparison"]
    assert "--keep-flagged" in str(result)


@pytest.mark.parametrize(("limit", "value"), [("MOST_CELLS", 5), ("MOST_COLUMNS", 7)])
def test_what_does_not_fit_is_left_out_whole_and_named(folder, monkeypatch, limit, value):
    monkeypatch.setattr(f"bisulfy.exporting.workbook.{limit}", value)
    result = export(folder, "xlsx")
    assert "levels" not in sheets(*result.files)
    assert "Left out the levels" in str(result)


def test_characters_that_xml_cannot_hold_are_spelt_as_excel_spells_them(tmp_path):
    write_workbook([Sheet("s", ["a\x01b"], pl.DataFrame({"x": [1]}))], tmp_path / "a.xlsx")
    assert sheets(tmp_path / "a.xlsx") == {"s": [["a_x0001_b"], [1]]}
