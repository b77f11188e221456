"""The formats of per-cytosine count tables, and how each gives a position and two counts."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from bisulfy.formats.tables.cells import columns


@dataclass(frozen=True, slots=True, eq=False)
class CountFormat:
    """How to read one kind of table.

    Every row must fill the columns `kinds`. `values` make pos, strand, methylated and
    unmethylated where the table does not hold them as they are. `keep` picks the rows on 5mC in
    CpGs, and `faults` name rows to refuse.
    """

    name: str
    kinds: Mapping[str, type]
    values: Mapping[str, pl.Expr] = field(default_factory=dict)
    optional: Mapping[str, type] = field(default_factory=dict)
    keep: pl.Expr = field(default_factory=lambda: pl.lit(True))
    faults: Mapping[str, pl.Expr] = field(default_factory=dict)
    # Rows were listed from a reference, so each must be a CpG in ours.
    only_cpgs: bool = False
    # Merged strands counted from 1 look the same, and then every row seems to be on a G.
    may_be_merged: bool = False


def _kinds(whole: str, text: str = "", real: str = "") -> dict[str, type]:
    return columns(str, f"contig {text}") | columns(int, whole) | columns(float, real)


def _share_of_coverage(percent: str) -> pl.Expr:
    return (pl.col("coverage") * pl.col(percent) / 100).round().cast(pl.Int64, strict=False)


_FROM_ONE = {"pos": pl.col("base") - 1}
_FROM_ZERO = {"pos": pl.col("start")}
_REST = {"unmethylated": pl.col("coverage") - pl.col("methylated")}
_STRAND = columns(str, "strand")
_IN_CPG = pl.col("context").str.contains("(?i)^Cp?G")
# modkit writes "m", "m,CG,0" if given several motifs, and "C" for all modifications together.
_IS_5MC = pl.col("code").str.contains("^(m|C|5mC)(,|$)")
_SPAN = pl.col("end") - pl.col("start")

COV = CountFormat(
    "Bismark .cov",
    _kinds("base end methylated unmethylated"),
    _FROM_ONE,
    faults={"has unequal start and end, unlike the first row": pl.col("base") != pl.col("end")},
)
BEDGRAPH = CountFormat(
    "bedGraph with counts",
    _kinds("start end methylated unmethylated"),
    _FROM_ZERO | {"strand": pl.when(_SPAN > 1).then(pl.lit("+"))},
    faults={"spans {start} to {end}, which is not one site": ~_SPAN.is_between(1, 3)},
)
MERGED_OR_BEDGRAPH = replace(BEDGRAPH, name="merged or 0-based .cov", may_be_merged=True)
REPORT = CountFormat(
    "Bismark cytosine report",
    _kinds("base methylated unmethylated", "strand context"),
    _FROM_ONE,
    keep=_IN_CPG,
    only_cpgs=True,
)
ALLC = CountFormat(
    "allc", _kinds("base methylated coverage", "strand context"), _FROM_ONE | _REST, keep=_IN_CPG
)
CGMAP = replace(ALLC, name="CGmap")
MODKIT = CountFormat(
    "modkit bedMethyl",
    _kinds("start methylated coverage", "strand code"),
    _FROM_ZERO | _REST,
    keep=_IS_5MC,
)
MODBAM2BED = CountFormat(
    "modbam2bed bedMethyl",
    _kinds("start methylated unmethylated", "strand code"),
    _FROM_ZERO,
    keep=_IS_5MC,
)
ENCODE = CountFormat(
    "ENCODE bedMethyl",
    _kinds("start coverage", "strand", real="percent"),
    _FROM_ZERO
    | {
        "methylated": _share_of_coverage("percent"),
        "unmethylated": pl.col("coverage") - _share_of_coverage("percent"),
    },
    faults={
        "{percent}% of {coverage} reads is not one read; give percentages, not fractions": (
            pl.col("coverage") * pl.col("percent")
        ).is_between(0, 50, closed="none")
    },
)
METHYLKIT = CountFormat(
    "methylKit table",
    _kinds("base coverage", real="freqC freqT"),
    _FROM_ONE
    | {"methylated": _share_of_coverage("freqC"), "unmethylated": _share_of_coverage("freqT")},
    optional=_STRAND,
    faults={
        "has freqC {freqC} and freqT {freqT}; they must be percentages": (pl.col("coverage") > 0)
        & ~(pl.col("freqC") + pl.col("freqT")).is_between(2, 101)
    },
)
SITES = CountFormat(
    "sites.tsv",
    _kinds("pos methylated unmethylated", "sample"),
    {"strand": pl.lit("+")},
    optional={"background": float, "flags": str},
    faults={"has background {background}, not a share": ~pl.col("background").is_between(0, 1)},
    only_cpgs=True,
)

PLAIN = CountFormat(
    "table of counts",
    _kinds("pos methylated unmethylated"),
    optional={**SITES.optional, **_STRAND},
    faults=SITES.faults,
)
METHYLKIT_BY_START = replace(
    METHYLKIT,
    kinds=_kinds("start coverage", real="freqC freqT"),
    values={**METHYLKIT.values, **_FROM_ZERO},
)
METHYLKIT_OBJECT = CountFormat(
    "methylKit table",
    _kinds("start numCs numTs"),
    _FROM_ZERO | {"methylated": pl.col("numCs"), "unmethylated": pl.col("numTs")},
    optional=_STRAND,
)
DSS = CountFormat(
    "DSS table",
    _kinds("pos N X"),
    {"methylated": pl.col("X"), "unmethylated": pl.col("N") - pl.col("X")},
)

# Known by their header. In these, `read_table` has made `pos` and `start` 0-based.
HEADED = (SITES, PLAIN, METHYLKIT, METHYLKIT_BY_START, METHYLKIT_OBJECT, DSS)

# Known by the shape of a row, in which 9 is a number, + a strand, and a any other cell.
_BED = "contig start _ code _ strand _ _ _"
_SHAPES = (
    (r".9\+99aa?", REPORT, "contig base strand methylated unmethylated context"),
    (r".9\+a99.*", ALLC, "contig base strand context methylated coverage"),
    (r".a9aa.99", CGMAP, "contig strand base context _ _ methylated coverage"),
    (r".99..\+...9{4}.9{7}", MODKIT, f"{_BED} _ _ _ coverage _ methylated"),
    (r".99..\+...9.9{7}", MODKIT, f"{_BED} coverage _ methylated"),
    (r".99..\+...9.9{3,5}", MODBAM2BED, f"{_BED} _ _ unmethylated methylated"),
    (r".99..\+...99(aa.)?", ENCODE, f"{_BED} coverage percent"),
)


def headerless_format(
    cells: Sequence[str], has_track_line: bool
) -> tuple[CountFormat, list[str]] | None:
    """Tell a format by the shape of its first row, and name its columns."""
    shape = "".join(map(_shape, cells))
    if re.fullmatch(".99.99", shape):
        rest = ["end", "percent", "methylated", "unmethylated"]
        if cells[1] == cells[2]:
            return COV, ["contig", "base", *rest]
        return BEDGRAPH if has_track_line else MERGED_OR_BEDGRAPH, ["contig", "start", *rest]
    for pattern, format, names in _SHAPES:
        if re.fullmatch(pattern, shape):
            return format, names.split()
    return None


def _shape(cell: str) -> str:
    return "+" if cell in ("+", "-", ".") else "9" if re.match(r"-?\d", cell) else "a"
