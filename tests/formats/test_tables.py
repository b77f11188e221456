import gzip
import logging

import openpyxl
import pandas as pd
import polars as pl
import pytest

from bisulfy.core.errors import InputError
from bisulfy.formats.tables.reader import read_table, refuse_rows
from bisulfy.results.tables import FLANKS

REQUIRED, OPTIONAL = {"sample": str, "pos": int}, {"level": float, "group": str}
ROWS = [("007", 1199, 0.5, None), ("NA", 4, None, None), ("1e5", 0, 0.25, None)]
CLEAN = "sample,pos,level\n007,1200,0.5\nNA,5,\n1e5,1,0.25\n"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "table"


def read(path, text, **options):
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return read_table(path, REQUIRED, OPTIONAL, **options)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace(",", "\t").replace("\n", "\r"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("\n", "\n,,\n\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        gzip.compress(CLEAN.encode("utf-8-sig")),
        f'Samples\nPlate "3, Münster\n\n{CLEAN}'.encode("cp1252"),
        CLEAN.replace("sample,pos,level", " Sample_ID ,Position (hg38),LEVEL"),
        'note,sample,pos,level\n5" tube, "007","1,200",50%\n"a\nb",NA,5.0,NA\n,1e5,1e0,"0,25"\n',
    ],
)
def test_a_table_as_people_save_it(path, text):
    assert read(path, text).rows() == ROWS


def test_a_workbook_is_read_as_excel_shows_it(path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    for row in [
        ["Plate"],
        [],
        ["Sample", "pos", "level"],
        [7, 1200, 0.5],
        ["NA", 5],
        ["1e5", 1, 0.25],
    ]:
        sheet.append(row)
    sheet["A4"].number_format, sheet["C4"].number_format = "000", "0%"
    book.save(path)
    table = read_table(path, REQUIRED, OPTIONAL, numbered=True)
    assert table.drop("line").rows() == ROWS
    assert table["line"].to_list() == [4, 5, 6]


def test_a_data_frame():
    frame = pd.DataFrame(
        {"Sample": ["007", "NA", "1e5"], "pos": [1200.0, 5, 1], "level": ["50%", None, 0.25]}
    )
    assert read_table(frame, REQUIRED, OPTIONAL).rows() == ROWS
    with pytest.raises(InputError, match=r"the DataFrame, row 2: pos is '5\.5'"):
        read_table(frame.assign(pos=[1, 5.5, 2]), REQUIRED)


def test_names_survive_a_round_trip_through_our_own_files(path):
    names = ["007", "NA", "=1+1", 'a "b"', "#1", "a,b;c", "β-actin", "<script>", "{x}"]
    frame = pl.DataFrame({"contig": names, "pos": range(9), "label": "x", "flank": "CG"})
    FLANKS.write(frame, path)
    assert read_table(path, FLANKS.columns).equals(frame)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("sample,level\n", "no column 'pos'.*'sample, level'"),
        ("sample,pos,Pos\na,1,2\n", "two columns 'pos'"),
        ("Title\nsample,pos\n\na,1\nb,x\n", "line 5: pos is 'x'"),
        ('sample,pos\n"a\nb",1\nb,x\n', "line 4: pos is 'x'"),
        ("sample,pos\na,0\n", "line 2: pos is 0.*count from 1"),
        ("sample,pos\na,1.200\n", "line 2: pos is '1.200'"),
        ("sample,pos\na,1.23E+08\n", "line 2: pos is '1.23E"),
        ("sample,pos\na,99999999999999999999\n", "line 2: pos"),
        ("sample,pos,level\na,1,inf\n", "line 2: level is 'inf'"),
        ("sample,pos,level\na,1,0.5\nb,2,0,5\n", "line 3: has more cells"),
        ('sample,pos,note\na,1,"open\nb,2,x\n', "line 2: has a stray quotation mark"),
        (b"PK\x03\x04 cut short", "not a whole .xlsx"),
    ],
)
def test_errors_name_the_line_and_the_value(path, text, message):
    with pytest.raises(InputError, match=message):
        read(path, text)


def test_a_header_alone_is_a_table_without_rows(path):
    table = read(path, "sample,pos")
    assert table.is_empty()
    assert table.dtypes == [pl.String, pl.Int64, pl.Float64, pl.String]


def test_a_caller_can_name_the_line_of_a_row(path):
    table = read(path, f"Title\n{CLEAN}", numbered=True)
    refuse_rows(path, table, pl.col("pos") > 5000, "never")
    with pytest.raises(InputError, match="line 4: 'NA' has no level"):
        refuse_rows(path, table, pl.col("level").is_null(), "{sample!r} has no level")


def test_the_id_of_a_site_is_not_its_sample(path):
    path.write_text("id,chr,pos\ncg01,chr1,5\n")
    assert read_table(path, {"contig": str}, {"sample": str}).rows() == [("chr1", None)]


def test_a_column_that_may_be_misspelt_is_logged(path, caplog):
    with caplog.at_level(logging.INFO, "bisulfy"):
        read(path, "sample,pos,gruop\na,1,x\n")
    assert "'gruop'" in caplog.text
