import numpy as np
import pandas as pd
import pytest

from bisulfy import InputError, read_words
from bisulfy.formats.tables.flanks import read_flanks


@pytest.fixture
def table(tmp_path):
    def write(text):
        (tmp_path / "table.csv").write_text(text)
        return tmp_path / "table.csv"

    return write


def test_positions_become_0_based(table):
    flanks = read_flanks(table("contig,pos,label,flank\n007,5,resistant,ACGT\n"))
    assert flanks.rows() == [("007", 4, "resistant", "ACGT")]


def test_a_users_table_needs_only_labels_and_flanks(table):
    flanks = read_flanks(table("Sequence;Class\nacgr;UP\nTCGU;0\n;undetermined\n"))
    assert flanks.rows() == [(None, None, "susceptible", "ACGN"), (None, None, "resistant", "TCGT")]


@pytest.mark.parametrize("labels", [[True, False], [1, 0], [1.0, 0.0], ["Methylated", "DOWN"]])
def test_a_frames_labels_may_be_of_any_type(labels):
    flanks = read_flanks(pd.DataFrame({"label": labels, "flank": ["CG", "CG"]}))
    assert flanks["label"].to_list() == ["susceptible", "resistant"]


@pytest.mark.parametrize("flank", ["TACGT", "ACGTA"])
def test_an_odd_width_loses_its_spare_base(flank, table):
    assert read_flanks(table(f"label,flank\n1,{flank}\n"))["flank"].to_list() == ["ACGT"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a,1,0.7,ACGT", "'0.7' is not a label"),
        ("a,1,,ACGT", "has no label"),
        ("a,1,1,", "has no flank"),
        ("a,1,1,AC-T", "holds '-'"),
        ("a,1,1,AACGTT", "has 6 bases where others have 4"),
        ("a,1,1,ATGT", "has 'TG' at its centre"),
        ("a,,1,ACGT", "has no pos"),
    ],
)
def test_a_faulty_row_is_named(row, message, table):
    with pytest.raises(InputError, match=f"line 2: .*{message}"):
        read_flanks(table(f"contig,pos,label,flank\n{row}\na,5,0,ACGT\na,9,0,TCGA\n"))


def test_a_damaged_table_is_read_rightly_or_refused(table):
    rng = np.random.default_rng(0)
    refused = 0
    for _ in range(60):
        text = list("contig,pos,label,flank\na,5,0,AACGTT\nb,9,up,TTCGAA\n")
        text[rng.integers(len(text))] = rng.choice(["", "\n", ",", "N", "{", "é", "7"])
        try:
            flanks = read_flanks(table("".join(text)))
        except InputError:
            refused += 1
        else:
            assert flanks["flank"].str.contains("^[ACGTN]{2}CG[ACGTN]{2}$").all()
    assert 0 < refused < 60


def test_a_set_of_words_is_read_from_a_table(table):
    assert read_words(table("rank,word\n1,acg\n2,TTT\n3,ACG\n")) == ["ACG", "TTT"]
    for words, message in [("ACG\nANG", "not a word"), ("ACG\nAC", "length"), ("", "no words")]:
        with pytest.raises(InputError, match=message):
            read_words(table(f"word\n{words}\n"))
