"""Sites and flanks in other tools' formats."""

import csv
import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from bisulfy.core.dna import BASES
from bisulfy.formats.names import safe_file_names

_MAX_BED_SCORE = 1000
_DEPTH = pl.col("methylated") + pl.col("unmethylated")
_POS, _CONTIG = pl.col("pos"), pl.col("contig")


@dataclass(frozen=True, slots=True)
class Export:
    """One file: its name without the ending, its opening text, and its tab-separated rows."""

    stem: str
    opening: str
    rows: pl.LazyFrame

    def write(self, path: Path) -> None:
        with path.open("wb") as file:
            file.write(self.opening.encode())
            self.rows.collect().write_csv(
                file, separator="\t", include_header=False, quote_style="never",
                float_scientific=False,
            )  # fmt: skip


def _percent(count: str) -> pl.Expr:
    # With six decimals, the count can be had back from any depth under 100 million.
    return (100 * pl.col(count) / _DEPTH).round(6)


def _strand(plus: str, minus: str) -> pl.Expr:
    return pl.when("minus").then(pl.lit(minus)).otherwise(pl.lit(plus))


_COUNTS = (pl.col("methylated"), pl.col("unmethylated"))
_STRAND = _strand("+", "-")
_ZERO = pl.lit(0)

# For each format with a row for each cytosine, its opening line and its columns.
_CYTOSINE_FORMATS: dict[str, tuple[str, Sequence[pl.Expr]]] = {
    "cov": ("", [_CONTIG, _POS + 1, _POS + 1, _percent("methylated"), *_COUNTS]),
    "cpg-report": ("", [_CONTIG, _POS + 1, _STRAND, *_COUNTS, pl.lit("CG"), pl.col("triplet")]),
    "bedgraph": (
        'track type="bedGraph" description="CpG methylation levels"\n',
        [_CONTIG, _POS, _POS + 1, _percent("methylated"), *_COUNTS],
    ),
    "bedmethyl": (
        "",
        [
            _CONTIG, _POS, _POS + 1, pl.lit("m"), _DEPTH.clip(0, _MAX_BED_SCORE), _STRAND,
            _POS, _POS + 1, pl.lit("255,0,0"), _DEPTH, _percent("methylated").round(2),
            *_COUNTS, *[_ZERO] * 5,
        ],
    ),
    "methylkit": (
        "chrBase\tchr\tbase\tstrand\tcoverage\tfreqC\tfreqT\n",
        [
            pl.format("{}.{}", _CONTIG, _POS + 1), _CONTIG, _POS + 1, _strand("F", "R"), _DEPTH,
            _percent("methylated"), _percent("unmethylated"),
        ],
    ),
}  # fmt: skip


def export_sites(sites: pl.DataFrame, format: str) -> list[Export]:
    """Give the files of one format. For a CpG report, `sites` needs a `flank` of four bases."""
    if format == "matrix":
        level = (pl.col("methylated") / _DEPTH).round_sig_figs(6).fill_nan(None)
        return [_matrix(sites, format, level)]
    if format == "depth-matrix":
        return [_matrix(sites, format, _DEPTH, absent=0)]
    opening, columns = _CYTOSINE_FORMATS[format]
    numbered = [column.alias(str(index)) for index, column in enumerate(columns)]
    samples = {name: rows for (name,), rows in sites.partition_by("sample", as_dict=True).items()}
    stems = safe_file_names(map(str, samples))
    cytosines = _with_triplets if format == "cpg-report" else _covered
    return [
        Export(stems[str(name)], opening, cytosines(_by_strand(rows.lazy())).select(numbered))
        for name, rows in samples.items()
    ]


def export_flanks(flanks: pl.DataFrame, classes: Sequence[str], format: str) -> list[Export]:
    """Give one ARFF file, or a FASTA file for each class."""
    if format == "arff":
        return [_arff(flanks, classes)]
    name = pl.coalesce(pl.format("{}:{}", _CONTIG, _POS + 1), pl.format("flank{}", "index"))
    records = flanks.lazy().with_row_index(offset=1)
    record = pl.format(">{}\n{}", name, "flank")
    return [
        Export(label, "", records.filter(pl.col("label") == label).select(record))
        for label in classes
    ]


def _by_strand(sites: pl.LazyFrame) -> pl.LazyFrame:
    """Split each CpG into its two cytosines. The bottom strand's lies one base further on."""
    sites = sites.with_row_index()
    bottom = {name: pl.col(f"{name}_minus") for name in ("methylated", "unmethylated")}
    top = {name: pl.col(name) - part for name, part in bottom.items()}
    strands = [
        sites.with_columns(**top, minus=False),
        sites.with_columns(_POS + 1, **bottom, minus=True),
    ]
    return pl.concat(strands).sort("index", maintain_order=True)


def _covered(cytosines: pl.LazyFrame) -> pl.LazyFrame:
    return cytosines.filter(_DEPTH > 0)


def _with_triplets(cytosines: pl.LazyFrame) -> pl.LazyFrame:
    """Add each cytosine's first three bases, read on its own strand."""
    before, after = pl.col("flank").str.head(1), pl.col("flank").str.tail(1)
    third = pl.when("minus").then(before.replace(list(BASES), list(BASES[::-1]))).otherwise(after)
    return cytosines.with_columns(triplet="CG" + third)


def _matrix(sites: pl.DataFrame, stem: str, value: pl.Expr, absent: int | None = None) -> Export:
    samples, contigs = (sites[name].unique(maintain_order=True) for name in ("sample", "contig"))
    # Columns go by number, since a sample may be called "pos".
    column = pl.col("sample").cast(pl.Enum(samples)).to_physical()
    cells = sites.select(_CONTIG.cast(pl.Enum(contigs)), _POS + 1, column, value=value)
    rows = cells.pivot("sample", index=["contig", "pos"], values="value").sort("contig", "pos")
    if absent is not None:
        rows = rows.fill_null(absent)
    return Export(stem, _header(["contig", "pos", *samples]), rows.lazy())


def _header(names: Iterable[str]) -> str:
    line = io.StringIO()
    csv.writer(line, delimiter="\t", lineterminator="\n").writerow(names)
    return line.getvalue()


def _arff(flanks: pl.DataFrame, classes: Sequence[str]) -> Export:
    """Make each base a nominal attribute, as Kim does, and N a missing value."""
    width = len(flanks["flank"][0])
    opening = [
        "@relation flanks",
        *(f"@attribute C{column} {{{','.join(BASES)}}}" for column in range(1, width + 1)),
        f"@attribute class {{{','.join(classes)}}}",
        "@data\n",
    ]
    values = {base: f"{base}," for base in BASES} | {"N": "?,"}
    row = pl.col("flank").str.replace_many(values) + pl.col("label")
    return Export("flanks", "\n".join(opening), flanks.lazy().select(row))
