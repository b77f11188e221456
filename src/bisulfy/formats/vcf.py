"""Reads which bases of the reference known variants change."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import takewhile
from pathlib import Path

import numpy as np
import pysam

from bisulfy.arrays import Ints, StrPath
from bisulfy.errors import InputError
from bisulfy.formats.contigs import Excerpts, match_contigs
from bisulfy.formats.text import check_file


def read_variant_spans(path: StrPath, contig_lengths: Mapping[str, int]) -> dict[str, Ints]:
    """Give for each contig with variants their 0-based, half-open spans, as sorted rows.

    An insertion is an empty span, so the CpG at `c` is destroyed if `start < c + 2 and end > c`.
    """
    check_file(path)
    found = defaultdict(list)
    verbosity = pysam.set_verbosity(0)
    try:
        # Given a name, pysam would refuse gzip that is not bgzip.
        with Path(path).open("rb") as file, pysam.VariantFile(file) as records:
            for record in records:
                found[record.contig].extend(_changed_spans(record))
    except (OSError, ValueError) as error:
        raise InputError(path, f"is not a whole VCF file ({error}); write it again") from error
    finally:
        pysam.set_verbosity(verbosity)
    spans = {
        name: np.unique(np.array(rows, np.int64).reshape(-1, 2), axis=0)
        for name, rows in found.items()
    }
    excerpts = Excerpts(contig_lengths)
    placed = {
        excerpt: rows[(rows[:, 0] < end) & (rows[:, 1] > start)] - start
        for name, rows in spans.items()
        for excerpt, start, end in excerpts.on(name)
    }
    if placed:
        return placed
    names = match_contigs(spans, contig_lengths, path, missing_ok=True)
    return {known: spans[name] for name, known in names.items()}


def _changed_spans(record: pysam.VariantRecord) -> Iterator[tuple[int, int]]:
    if any(name != "PASS" for name in record.filter):
        return
    reference, *others = (allele.upper() for allele in record.alleles or [""])
    carried = {index for sample in record.samples.values() for index in sample.allele_indices}
    carried.discard(None)
    for index, allele in enumerate(others, start=1):
        if carried and index not in carried:
            continue
        if allele.startswith("<DEL"):
            yield record.start + 1, record.stop
        elif allele.isalpha():
            for start, end in _differences(reference, allele):
                yield record.start + start, record.start + end


def _differences(reference: str, allele: str) -> list[tuple[int, int]]:
    if len(reference) == len(allele):
        return [(i, i + 1) for i, base in enumerate(reference) if base != allele[i]]
    start = _shared_length(reference, allele)
    tail = _shared_length(reference[start:][::-1], allele[start:][::-1])
    return [(start, len(reference) - tail)]


def _shared_length(first: str, second: str) -> int:
    return sum(takewhile(bool, map(str.__eq__, first, second)))
