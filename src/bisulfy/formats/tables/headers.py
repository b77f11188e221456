"""Finds the header of a table, and its columns under the names that labs give them."""

import csv
import functools
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count

SEPARATORS = "\t,;"
MAX_TITLE_LINES = 100
MAX_TITLE_BYTES = 1 << 16
# In a frame, this stands before the heading of a user's own column, so that it can be any text.
METADATA = "metadata:"
# The apostrophe that keeps a spreadsheet from running what follows.
DEFUSED = r"^'([=+@-])"

# Each without case, spaces and punctuation. If a table has several, the earliest here is taken.
SYNONYMS = {
    "sample": "sampleid samplename samples",
    "reads": "reads1 read1 r1 fastq1 fastqr1 r1fastq fq1 file1 forwardreads fastq file filename "
    "path bam",
    "reads2": "read2 r2 fastq2 fastqr2 r2fastq fq2 file2 reversereads",
    "barcode": "barcode1 forwardbarcode barcodeforward fwdbarcode barcodefwd barcodef bc bc1 mid "
    "mid1",
    "barcode2": "reversebarcode barcodereverse revbarcode barcoderev barcoder bc2 mid2",
    "group": "samplegroup groupname condition",
    "expected": "expectedlevel expectedmethylation expectation",
    "amplicon": "ampliconname ampliconid name target targetname targetid region regionname assay "
    "id locus gene genename",
    "contig": "chr chrom chromosome seqname seqnames",
    "start": "chromstart ampliconstart begin",
    "end": "chromend ampliconend stop",
    "forward": "forwardprimer primerforward fwdprimer primerfwd fwprimer fprimer primerf primer1 "
    "leftprimer fwd fw f",
    "reverse": "reverseprimer primerreverse revprimer primerrev rvprimer rprimer primerr primer2 "
    "rightprimer rev rv r",
    "pos": "position",
    "label": "class",
    "flank": "flanks sequence seq",
}
# What may follow a column's name, as in "Forward primer sequence 5'-3'" or "start_hg38".
_REMARK = re.compile(r"(?<=.)(sequence|seq|5(to)?3|position|pos|file|path|(hg|grch|grcm|mm)\d+)+$")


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
        keys = [heading_key(cell) for cell in cells]
        bare = [_REMARK.sub("", key) for key in keys]
        columns = {}
        for name in wanted:
            spellings = [heading_key(name), *SYNONYMS.get(name, "").split()]
            # In a table of places, a plain "name" or "id" is that of the place.
            if name == "sample" and "contig" not in wanted:
                spellings += ["name", "id"]
            if found := [own.index(key) for own in (keys, bare) for key in spellings if key in own]:
                columns[name] = found[0]
        return cls(cells, columns)

    def unused(self) -> list[str]:
        """Give the headings of the other columns."""
        used = self.columns.values()
        return [
            cell.strip() for i, cell in enumerate(self.cells) if i not in used and heading_key(cell)
        ]

    def with_metadata(self) -> "Header":
        """Want every other column that has a heading too, as `METADATA` and that heading."""
        columns, used = dict(self.columns), set(self.columns.values())
        for index, cell in enumerate(self.cells):
            if index not in used and (heading := " ".join(cell.split())):
                name = METADATA + re.sub(DEFUSED, r"\1", heading)
                columns[unused_name(name, columns)] = index
        return replace(self, columns=columns)

    def repeated(self) -> list[str]:
        """Give the wanted columns whose heading stands more than once."""
        keys = [heading_key(cell) for cell in self.cells]
        return [name for name, index in self.columns.items() if keys.count(keys[index]) > 1]


def unused_name(name: str, taken: Collection[str]) -> str:
    """Give the first of name, name_2, name_3 and so on that is not taken."""
    names = chain([name], (f"{name}_{number}" for number in count(2)))
    return next(name for name in names if name not in taken)


def top_lines(content: bytes) -> list[str]:
    """Give the lines of UTF-8 text among which a header may stand."""
    return content[:MAX_TITLE_BYTES].decode(errors="replace").split("\n")[:MAX_TITLE_LINES]


def find_header(lines: Sequence[str], required: Collection[str], wanted: Collection[str]) -> Header:
    """Give the line, and the way to split it, that names the most columns."""
    best, best_score = Header([], {}), (0, 0, 0)
    for number, line in enumerate(lines, start=1):
        for separator in SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            columns = Header.of(cells, wanted).columns
            found = sum(name in columns for name in required)
            # A title such as "Samples" may name a column too, but a header has more cells.
            score = (found, len(columns), sum(map(bool, map(str.strip, cells))))
            if best_score[2] > 1 and score[:2] == best_score[:2]:
                continue
            if score > best_score:
                best, best_score = Header(cells, columns, number, separator), score
        if best_score[0] == len(required) and len(best.columns) > 1:
            break
    return best


@functools.lru_cache(maxsize=256)
def heading_key(heading: str) -> str:
    """Drop case, spaces, punctuation and remarks in brackets, as in "Start (hg38)"."""
    return re.sub(r"\(.*\)|\[.*\]|[^a-z0-9]", "", heading.lower())
