"""Reads a set of words: Lu's Table 1, which ships with bisulfy, or a user's table."""

from importlib import resources

import polars as pl

from bisulfy.errors import InputError
from bisulfy.formats.tables import TableSource, read_table, refuse_rows, source_name
from bisulfy.options.evaluate import LONGEST_WORD

LU_2010 = "lu2010"


def read_words(source: TableSource = LU_2010) -> list[str]:
    """Give the `word` column of a table, such as words.tsv; or "lu2010", that paper's words."""
    if isinstance(source, str) and source == LU_2010:
        with resources.as_file(resources.files("bisulfy") / "data" / "lu2010_words.tsv") as path:
            return read_words(path)
    word = pl.col("word")
    table = read_table(source, {"word": str}, numbered=True).with_columns(word.str.to_uppercase())
    if table.is_empty():
        raise InputError(source_name(source), "has no words; give one in each row")
    misspelt = ~word.str.contains(f"^[ACGT]{{1,{LONGEST_WORD}}}$")
    problem = f"{{word!r}} is not a word; use up to {LONGEST_WORD} of A, C, G and T"
    refuse_rows(source, table, misspelt, problem)
    uneven = word.str.len_bytes() != word.first().str.len_bytes()
    refuse_rows(source, table, uneven, "{word} differs in length from the first; use one length")
    return table["word"].unique(maintain_order=True).to_list()
