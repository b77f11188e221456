"""Reads which bases of the reference known variants change, and into what."""

import re
from array import array
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Protocol

import numpy as np
import pysam

from bisulfy.core.arrays import Ints, StrPath
from bisulfy.core.errors import InputError
from bisulfy.core.variant_bases import pack_bases, shared_length
from bisulfy.formats.bam.hts import quiet_and_offline
from bisulfy.formats.contigs import Excerpts, contig_key, match_contigs
from bisulfy.formats.text import check_file, open_text

_BGZF_OR_BCF = re.compile(rb"\x1f\x8b\x08\x04.{8}BC|BCF", re.DOTALL)


class PlacedBases(Protocol):
    """A stretch of the reference, and where on its contig it starts."""

    @property
    def contig(self) -> str: ...
    @property
    def start(self) -> int: ...
    @property
    def bases(self) -> bytes | memoryview: ...


def read_variants(
    path: StrPath, contigs: Collection[str], loci: Sequence[PlacedBases] = ()
) -> dict[str, Ints]:
    """Give for each contig a sorted row for each change: its start, end, length and bases.

    The 0-based, half-open span is replaced by so many bases, which `pack_bases` has packed.
    An insertion is an empty span, so the CpG at `c` is destroyed if `start < c + 2 and end > c`.
    If `contigs` gives lengths, variants are also placed on contigs named like `chr17:100-400`.
    With `loci`, an indexed file is read only there.
    """
    excerpts = Excerpts(contigs if isinstance(contigs, Mapping) else {})
    edges: dict[str, array[int]] = defaultdict(lambda: array("q"))
    with _opened(path) as vcf:
        for record in _near(vcf, loci, excerpts) if vcf.index and loci else vcf:
            edges[record.contig].extend(chain.from_iterable(_changes(record)))
        spans = {
            name: np.unique(np.array(edges[name], np.int64).reshape(-1, 4), axis=0)
            for name in map(str, vcf.header.contigs)
        }
    placed = {
        excerpt: _cut(rows, start, end)
        for name, rows in spans.items()
        for excerpt, start, end in excerpts.on(name)
    }
    if placed and set(map(contig_key, spans)).isdisjoint(map(contig_key, contigs)):
        return placed
    names = match_contigs(spans, contigs, path, missing_ok=True)
    return placed | {known: spans[name] for name, known in names.items()}


def _cut(rows: Ints, start: int, end: int) -> Ints:
    rows = rows[(rows[:, 0] < end) & (rows[:, 1] > start)]
    rows[:, :2] = rows[:, :2].clip(start, end) - start
    return rows


@contextmanager
def _opened(path: StrPath) -> Iterator[pysam.VariantFile]:
    try:
        with quiet_and_offline, _fit_for_htslib(path) as name, pysam.VariantFile(name) as vcf:
            yield vcf
    except (OSError, ValueError) as error:
        problem = "is cut short or malformed; give a whole VCF, with its header and eight columns"
        raise InputError(path, problem) from error


@contextmanager
def _fit_for_htslib(path: StrPath) -> Iterator[str]:
    """Name the file itself if a program wrote it, and else a copy without what editors add."""
    check_file(path)
    with Path(path).open("rb") as file:
        is_binary = _BGZF_OR_BCF.match(file.peek())
    if is_binary:
        yield str(Path(path).absolute())
        return
    with open_text(path) as text, NamedTemporaryFile("w", encoding="utf-8") as copy:
        # htslib wants this line first, and passes over a second one.
        copy.write("##fileformat=VCFv4.2\n")
        copy.writelines(f"{line}\n" for line in map(str.strip, text) if line)
        copy.flush()
        yield copy.name


def _near(
    vcf: pysam.VariantFile, loci: Sequence[PlacedBases], excerpts: Excerpts
) -> Iterator[pysam.VariantRecord]:
    spans = defaultdict(list)
    for locus in loci:
        spans[contig_key(locus.contig)].append((locus.start, locus.start + len(locus.bases)))
    for name in map(str, vcf.index or ()):
        for start, end in spans[contig_key(name)] + [found[1:] for found in excerpts.on(name)]:
            yield from vcf.fetch(name, start, end)


def _changes(record: pysam.VariantRecord) -> Iterator[tuple[int, int, int, int]]:
    if any(name != "PASS" for name in record.filter):
        return
    reference, *others = (allele.upper() for allele in record.alleles or [""])
    genotypes = (sample.allele_indices or () for sample in record.samples.values())
    carried = set(chain.from_iterable(genotypes)) - {None}
    for index, allele in enumerate(others, start=1):
        if carried and index not in carried:
            continue
        if allele.startswith("<DEL"):
            yield record.start + 1, record.stop, 0, 0
        elif allele.isalpha():
            for start, end, bases in _differences(reference, allele):
                yield record.start + start, record.start + end, len(bases), pack_bases(bases)


def _differences(reference: str, allele: str) -> list[tuple[int, int, str]]:
    if len(reference) == len(allele):
        return [(i, i + 1, base) for i, base in enumerate(allele) if base != reference[i]]
    start = shared_length(reference, allele)
    tail = shared_length(reference[start:][::-1], allele[start:][::-1])
    return [(start, len(reference) - tail, allele[start : len(allele) - tail])]
