"""Finds where a pair of primers, as ordered, makes a product.

A primer is compared with the reference in three letters, from its 3' end backwards for as long
as that pays. So a 5' tail costs nothing, and it does not matter whether the primer has C, T or Y
at a cytosine, which strand it was designed for, or which of the two is called forward.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple, TypeAlias

import numpy as np
import polars as pl

from bisulfy.core.arrays import Ints
from bisulfy.core.chemistry import LETTERS
from bisulfy.core.dna import Strand
from bisulfy.targets.panel import Locus

MAX_PRODUCT_BASES = 20_000
# Longer sequences are searched only where a primer's 3' end matches but for one base.
MAX_SCANNED_BASES = 5_000
SEED_BASES = 18

# For each strand, a table into three letters. Y stands for C or T, and R for G or A.
_CONVERSIONS = [
    bytes.maketrans(bytes([own.cytosine, either]) + b"U", bytes([own.converted] * 2) + b"T")
    for own, either in zip(LETTERS, b"YR", strict=True)
]
_COMPLEMENT = bytes.maketrans(b"ACGTUYR", b"TGCAARY")

Pair: TypeAlias = tuple[str | None, str | None]


class Product(NamedTuple):
    """Where a product and its insert lie in a contig, and how well its primers match.

    `strand` is the converted strand that they match so well, or None if they match both.
    """

    contig: str
    start: int
    end: int
    insert_start: int
    insert_end: int
    score: int
    strand: Strand | None


class _Primer(NamedTuple):
    """A primer's letters as they stand on the converted plus strand, and the way that it primes."""

    letters: bytes
    rightward: bool


class _Sites(NamedTuple):
    """Where a primer matches, in order: the edges of the insert and of the product, and scores."""

    inner: Ints
    outer: Ints
    scores: Ints


def find_products(loci: Sequence[Locus], pairs: Sequence[Pair]) -> list[list[Product]]:
    """Give each pair's best products. With one primer, a product runs to the end of the locus."""
    # Commands that read targets without primers need not load numba.
    from bisulfy.targets.primer_sites import primer_sites

    bases = b"N".join(locus.bases for locus in loci)
    starts = np.cumsum([0, *(len(locus.bases) + 1 for locus in loci)])
    found: list[list[Product]] = [[] for _ in pairs]
    for strand, conversion in zip(Strand, _CONVERSIONS, strict=True):
        text = bases.translate(conversion)
        layouts = [list(_layouts(pair, conversion)) for pair in pairs]
        primers = {primer for ways in layouts for way in ways for primer in way if primer}
        sites: dict[_Primer | None, _Sites] = {
            primer: _Sites._make(primer_sites(text, *primer, edges))
            for primer, edges in _candidates(text, primers).items()
        }
        for products, ways in zip(found, layouts, strict=True):
            for left, right in ways:
                products += _pair_up(sites.get(left), sites.get(right), loci, starts, strand)
    return [best_products(products) for products in found]


def best_products(products: Sequence[Product]) -> list[Product]:
    """Keep the products that tie for the best score, one for each insert."""
    top = max((found.score for found in products), default=0)
    best: dict[tuple[str, int, int], Product] = {}
    for found in products:
        if found.score == top:
            insert = found.contig, found.insert_start, found.insert_end
            agrees = best.get(insert, found).strand == found.strand
            best[insert] = found if agrees else found._replace(strand=None)
    return list(best.values())


def is_beyond_chance(found: Product, searched_bases: int) -> bool:
    """Tell whether a product scores well over what so much unrelated sequence would give."""
    tried = 4 * searched_bases * (found.end - found.start)
    return found.score >= math.log(tried) + 5


def _layouts(pair: Pair, conversion: bytes) -> Iterator[tuple[_Primer | None, _Primer | None]]:
    for left, right in (pair, pair[::-1]):
        opposite = (right or "").encode().translate(_COMPLEMENT)[::-1]
        yield (
            _Primer(left.encode().translate(conversion), True) if left else None,
            _Primer(opposite.translate(conversion), False) if right else None,
        )


def _candidates(text: bytes, primers: set[_Primer]) -> dict[_Primer, Ints]:
    """Give for each primer the edges of an insert that are worth scoring."""
    if len(text) <= MAX_SCANNED_BASES:
        return dict.fromkeys(primers, np.arange(len(text) + 1))
    seeds = {primer: _seeds(primer) for primer in primers}
    patterns = list(set().union(*seeds.values()))
    sequence = pl.Series([text]).cast(pl.String)
    places = defaultdict(list)
    sizes = set(map(len, patterns))
    for start in set(sequence.str.find_many(patterns, overlapping=True)[0]):
        for size in sizes:
            places[text[start : start + size].decode()].append(start)
    return {
        primer: np.unique(
            [start + len(seed) * primer.rightward for seed in own for start in places[seed]]
        ).astype(np.int64)
        for primer, own in seeds.items()
    }


def _seeds(primer: _Primer) -> set[str]:
    """Give the primer's 3' end, and all that differ from it by one base."""
    letters = primer.letters.decode()
    seed = letters[-SEED_BASES:] if primer.rightward else letters[:SEED_BASES]
    return {seed[:i] + base + seed[i + 1 :] for i, base in product(range(len(seed)), "ACGT")}


def _pair_up(
    left: _Sites | None, right: _Sites | None, loci: Sequence[Locus], starts: Ints, strand: Strand
) -> Iterator[Product]:
    """Join each left site with the nearest of the best right sites that lie within reach."""
    if any(sites and not len(sites.inner) for sites in (left, right)):
        return
    ends = starts[1:] - 1
    reach = MAX_PRODUCT_BASES if left and right else ends[-1]
    left = left or _Sites(starts[:-1], starts[:-1], np.zeros_like(ends))
    right = right or _Sites(ends, ends, np.zeros_like(ends))
    homes = np.searchsorted(ends, left.inner)
    lows = np.searchsorted(right.inner, left.inner, side="right")
    highs = np.searchsorted(right.inner, np.minimum(left.inner + reach, ends[homes]), side="right")
    for i in np.flatnonzero(highs > lows):
        j, home = lows[i] + right.scores[lows[i] : highs[i]].argmax(), homes[i]
        edges = [left.outer[i], right.outer[j], left.inner[i], right.inner[j]]
        placed = np.clip(edges, starts[home], ends[home]) - starts[home] + loci[home].start
        score = int(left.scores[i] + right.scores[j])
        yield Product._make([loci[home].contig, *placed.tolist(), score, strand])
