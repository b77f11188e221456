import gc
import os

import polars as pl
import pytest

from bisulfy.results import long_table
from bisulfy.results.long_table import LongTable
from bisulfy.results.tables import FLANKS

ROWS = pl.DataFrame(
    {"contig": ["b"] * 7 + ["a"] * 4, "pos": range(11), "label": "resistant", "flank": "ACGT"},
    schema_overrides={"contig": pl.Enum(["b", "a"]), "label": pl.Categorical},
)


@pytest.fixture(params=[2, 100])
def table(request, monkeypatch, tmp_path):
    monkeypatch.setattr(long_table, "PIECE_ROWS", request.param)
    (scratch := tmp_path / "scratch").mkdir()
    table = LongTable(scratch)
    for key, rows in [("b", ROWS[:3]), ("a", ROWS[7:]), ("none", ROWS[:0]), ("b", ROWS[3:7])]:
        table.append(key, rows)
    scratch.rmdir()
    return table


def test_rows_come_back_by_key_after_their_folder_is_gone(table):
    assert (len(table), table.keys()) == (11, ["b", "a"])
    assert table.collect().equals(ROWS)
    assert table.collect("a").equals(ROWS[7:])
    assert table.collect("none").schema == ROWS.schema


def test_a_change_leaves_the_first_table_alone(table):
    moved = table.changed(lambda piece: piece.with_columns(pl.col("pos") + 5))
    assert moved.collect()["pos"].to_list() == list(range(5, 16))
    assert table.collect().equals(ROWS)


def test_it_is_written_as_the_frame_would_be(table, tmp_path):
    FLANKS.write(table, tmp_path / "long")
    expected = ROWS.with_columns(pl.col("pos") + 1).write_csv(separator="\t")
    assert (tmp_path / "long").read_text() == expected


def test_the_file_goes_away_with_the_table(monkeypatch):
    monkeypatch.setattr(long_table, "PIECE_ROWS", 2)
    gc.collect()
    before = len(os.listdir("/dev/fd"))  # noqa: PTH208
    table = LongTable()
    table.append("a", ROWS)
    assert len(os.listdir("/dev/fd")) == before + 1  # noqa: PTH208
    del table
    assert len(os.listdir("/dev/fd")) == before  # noqa: PTH208
