"""Finds the header of a table, and its columns under the names that labs give them."""

import csv
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import islice

SEPARATORS = "\t,;"
MAX_TITLE_LINES = 100

# Each without case, spaces and punctuation. If a table has several, the earliest here is taken.
SYNONYMS = {
    "sample": "sampleid samplename samples name id",
    "reads": "reads1 read1 r1 fastq1 fastqr1 r1fastq fq1 file1 forwardreads fastq fastqfile "
    "readsfile file filename path bam",
    "reads2": "read2 r2 fastq2 fastqr2 r2fastq fq2 file2 reversereads",
    "barcode": "barcode1 barcodesequence barcodeseq forwardbarcode barcodeforward fwdbarcode "
    "barcodefwd barcodef bc bc1 mid mid1",
    "barcode2": "reversebarcode barcodereverse revbarcode barcoderev barcoder bc2 mid2",
    "group": "samplegroup groupname condition",
    "expected": "expectedlevel expectedmethylation expectation",
    "amplicon": "ampliconname ampliconid name target targetname targetid region regionname assay "
    "id locus gene genename",
    "contig": "chr chrom chromosome seqname seqnames",
    "start": "chromstart ampliconstart startposition startpos begin from",
    "end": "chromend ampliconend endposition endpos stop to",
    "forward": "forwardprimer primerforward fwdprimer primerfwd fwprimer fprimer primerf primer1 "
    "leftprimer fwd fw",
    "reverse": "reverseprimer primerreverse revprimer primerrev rvprimer rprimer primerr primer2 "
    "rightprimer rev rv",
    "pos": "position",
    "label": "class",
    "flank": "flanks sequence seq",
}


@dataclass(frozen=True, slots=True)
class Header:
    """A header's cells, the index of each wanted column in them, and the lines up to its own."""

    cells: Sequence[str]
    columns: dict[str, int]
    line: int = 1
    separator: str = "\t"

    @classmethod
    def of(cls, cells: Sequence[str], wanted: Collection[str]) -> "Header":
        """Find the wanted columns among the cells of a header."""
        keys = [_key(cell) for cell in cells]
        taken = {_key(name) for name in wanted}
        columns = {}
        for name in wanted:
            others = [key for key in SYNONYMS.get(name, "").split() if key not in taken]
            found = [keys.index(key) for key in (_key(name), *others) if key in keys]
            if found:
                columns[name] = found[0]
        return cls(cells, columns)

    def repeated(self) -> list[str]:
        """Give the wanted columns whose heading stands more than once."""
        keys = [_key(cell) for cell in self.cells]
        return [name for name, index in self.columns.items() if keys.count(keys[index]) > 1]


def find_header(lines: Sequence[str], required: Collection[str], wanted: Collection[str]) -> Header:
    """Give the line, and the way to split it, that names the most columns."""
    best, best_score = Header([], {}), (0, 0, 0)
    for number, line in enumerate(islice(lines, MAX_TITLE_LINES), start=1):
        for separator in SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            columns = Header.of(cells, wanted).columns
            found = sum(name in columns for name in required)
            # Without any known name, the first line that has text is the one to show in errors.
            score = (found, len(columns), any(map(str.strip, cells)))
            if score > best_score:
                best, best_score = Header(cells, columns, number, separator), score
        if wanted and len(best.columns) == len(wanted):
            break
    return best


def _key(heading: str) -> str:
    """Drop case, spaces, punctuation and remarks in brackets, as in "Start (hg38)"."""
    return re.sub(r"\(.*\)|\[.*\]|[^a-z0-9]", "", heading.lower())
