"""Tracks for genome browsers: a value for each CpG, as bedGraph or bigWig.

Both take pieces with the columns `contig`, `pos` (the C, from 0) and `value`. A contig's rows
must lie together and in order. Each interval covers the C and the G, unless it has other `bases`.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import IO

import polars as pl


def _intervals(rows: pl.DataFrame, bases: int = 2) -> pl.DataFrame:
    return rows.select("contig", "pos", (pl.col("pos") + bases).alias("end"), "value")


def write_bedgraph(file: IO[bytes], rows: pl.DataFrame) -> None:
    """Add rows to a bedGraph. It has no track line, which bedGraphToBigWig would refuse."""
    text = _intervals(rows).write_csv(
        separator="\t", include_header=False, quote_style="never", float_scientific=False
    )
    file.write(text.encode())


def write_bigwig(
    path: Path, lengths: Mapping[str, int], pieces: Iterable[pl.DataFrame], bases: int = 2
) -> None:
    """Write a bigWig, in memory that does not grow with it. There must be at least one row."""
    import pybigtools

    covered = 0

    def intervals(rows: pl.DataFrame) -> Iterator[tuple[str, int, int, float]]:
        nonlocal covered
        covered += bases * len(rows)
        return _intervals(rows, bases).iter_rows()

    # The library tells the format by the ending, and prints its errors without raising them.
    named = path.with_name(f"{path.name}.bw")
    try:
        writer = pybigtools.open(str(named), "w")
        writer.write(dict(lengths), chain.from_iterable(map(intervals, pieces)))
        try:
            with pybigtools.open(str(named)) as written:
                is_whole = written.info()["summary"]["basesCovered"] == covered
        except pybigtools.BBIReadError:
            is_whole = False
        if not is_whole:
            raise OSError(0, "the bigWig was left unfinished")
        named.replace(path)
    finally:
        named.unlink(missing_ok=True)
