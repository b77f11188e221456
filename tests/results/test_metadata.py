"""The sheet's other columns, from the sheet to samples.tsv and back."""

import csv
import datetime

import openpyxl
import pandas as pd
import polars as pl
import pytest
from molecules import write_fasta, write_fastq

import bisulfy
from bisulfy.formats.tables.sheets import read_sample_info
from bisulfy.results.metadata import find_column, metadata_columns
from bisulfy.results.record import read_result
from bisulfy.results.tables import SAMPLES

SHEET = (
    "sample,reads,patient,Status,lane,genotype,=cmd(),年龄,note,note,^.*$,line,\n"
    "a,a.fq,007,ill,L2,+/-,-5,1e5,=1+1,x,p,HeLa,\n"
    'b,b.fq,,well,L1,-,@SUM(A1),NA,"two, ""quoted""",,q,,\n'
    "a,c.fq,n/a,ill,L1,,,,,,,,\n"
    ",,,,,,,,a remark under the table,,,,\n"
)
KEPT = {
    "patient": ["007", None],
    "sheet_Status": ["ill", "well"],
    "lane": ["L1 & L2", "L1"],
    "genotype": ["+/-", "-"],
    "=cmd()": ["-5", "@SUM(A1)"],
    "年龄": ["1e5", "NA"],
    "note": ["=1+1", 'two, "quoted"'],
    "note_2": ["x", None],
    "^.*$": ["p", "q"],
    "line": ["HeLa", None],
}


@pytest.fixture(scope="module")
def called(tmp_path_factory):
    folder = tmp_path_factory.mktemp("metadata")
    for name in "abc":
        write_fastq(folder / f"{name}.fq", ["ATGT" * 10])
    (folder / "sheet.csv").write_text(SHEET)
    reference = write_fasta(folder / "ref.fa", ref="ACGTTCAG" * 10)
    return folder / "out", bisulfy.call(
        reference, samples=folder / "sheet.csv", output=folder / "out"
    )


def test_the_frame_ends_with_them_as_they_were_typed(called):
    samples = called[1].samples
    assert list(samples.columns) == [*SAMPLES.columns, *KEPT]
    assert {h: [None if pd.isna(v) else v for v in samples[h]] for h in KEPT} == KEPT


def test_the_file_holds_no_formula(called):
    with (called[0] / "samples.tsv").open() as file:
        header, a, b = (row[-len(KEPT) :] for row in csv.reader(file, delimiter="\t"))
    assert header[4] == "'=cmd()"
    assert a[:7] == ["007", "ill", "L1 & L2", "'+/-", "-5", "1e5", "'=1+1"]
    assert b[3:5] == ["-", "'@SUM(A1)"]


def test_they_are_read_back_whole(called, tmp_path):
    samples = read_result(called[0], SAMPLES)
    assert {h: samples[name].to_list() for h, name in metadata_columns(samples).items()} == KEPT
    SAMPLES.write(samples, tmp_path / "again.tsv")
    assert (tmp_path / "again.tsv").read_bytes() == (called[0] / "samples.tsv").read_bytes()


@pytest.mark.parametrize(
    ("typed", "found"),
    [
        ("age", "metadata:Age (years)"),
        ("status", "metadata:sheet_Status"),
        ("sheet_library", "metadata:library"),
        ("dose (mg)", "metadata:dose (mg)"),
        ("dose", None),
        ("Condition", "group"),
        ("sex", None),
        ("性别", None),
    ],
)
def test_a_column_is_found_as_a_user_would_name_it(typed, found):
    headings = ["Age (years)", "sheet_Status", "library", "dose (mg)", "dose (ml)", "年龄"]
    samples = pl.DataFrame(schema=["sample", "group", *(f"metadata:{h}" for h in headings)])
    assert find_column(samples, typed) == found


def test_workbooks_and_frames_give_what_they_show(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["sample", "run", "age"])
    book.active.append(["a", datetime.date(2024, 3, 1), 41])
    book.active.append(["b", None, None])
    book.save(tmp_path / "sheet.xlsx")
    frame = pd.DataFrame({"sample": ["a", "b"], "run": ["2024-03-01", None], "age": [41, None]})
    for source in (tmp_path / "sheet.xlsx", frame):
        assert [sample.metadata for sample in read_sample_info(source, metadata=True)] == [
            {"run": "2024-03-01", "age": "41"},
            {"run": None, "age": None},
        ]
