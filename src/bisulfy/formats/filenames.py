"""Tells samples, mates and lanes from the names of files."""

import os
import re
from pathlib import Path

from bisulfy.arrays import StrPath

_EXTENSIONS = re.compile(
    r"""(?<=.)(\.(
        gz|gzip|bgz|bz2|xz|zst|zip|txt|tsv|csv|tab
        |fastq|fq|fastqsanger|fasta|fa|fas|fna|fsa|seq|gb|gbk|genbank|sff|ab1|abi|bam|ubam|cram|sam
        |bismark|cov|bedgraph|bed|bedmethyl|methylkit|cpg_report|cx_report
    ))+$""",
    re.IGNORECASE | re.VERBOSE,
)


def sample_name(path: StrPath) -> str:
    """Give a file's name without its known extensions, or a folder's name."""
    path = Path(os.path.abspath(path))  # noqa: PTH100 (a link keeps its own name)
    return path.name if path.is_dir() else _EXTENSIONS.sub("", path.name)
