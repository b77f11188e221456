"""Finds where a pair of primers, as ordered, makes a product.

A primer is compared with the reference in three letters, from its 3' end backwards for as long
as that pays. So a 5' tail costs nothing, and it does not matter whether the primer has C, T or Y
at a cytosine, which strand it was designed for, or which of the two is called forward.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple, TypeAlias

import numpy as np
import polars as pl

from bisulfy.arrays import Bytes, Ints
from bisulfy.dna import as_array
from bisulfy.formats.amplicons import MIN_PRIMER_BASES

MAX_PRODUCT_BASES = 20_000
# A matching base scores 1, which in three letters is about the natural log of its odds.
MISMATCH_SCORE = -2
MIN_SCORE = MIN_PRIMER_BASES
# Up to this many mismatches still belong to the primer, and are not the start of a tail.
MAX_MISMATCHES = 2
# Longer sequences are searched only where a primer's 3' end matches but for one base.
MAX_SCANNED_BASES = 5_000

_CONVERSIONS = (bytes.maketrans(b"CYU", b"TTT"), bytes.maketrans(b"GRU", b"AAT"))
_COMPLEMENT = bytes.maketrans(b"ACGTUYR", b"TGCAARY")

Pair: TypeAlias = tuple[str | None, str | None]


class Product(NamedTuple):
    """Where a product and its insert lie, and how well its primers match."""

    start: int
    end: int
    insert_start: int
    insert_end: int
    score: int


class _Primer(NamedTuple):
    """A primer's letters as they stand on the converted plus strand, and the way that it primes."""

    letters: bytes
    rightward: bool


class _Sites(NamedTuple):
    """Where a primer matches, in order: the edges of the insert and of the product, and scores."""

    inner: Ints
    outer: Ints
    scores: Ints


def find_products(bases: bytes, pairs: Sequence[Pair]) -> list[list[Product]]:
    """Give each pair's best products. With one primer, a product runs to the sequence's end."""
    found: list[set[Product]] = [set() for _ in pairs]
    for conversion in _CONVERSIONS:
        text = bases.translate(conversion)
        layouts = [list(_layouts(pair, conversion)) for pair in pairs]
        primers = {primer for ways in layouts for way in ways for primer in way if primer}
        sites = {
            primer: _match(as_array(text), primer, edges)
            for primer, edges in _candidates(text, primers).items()
        }
        for products, ways in zip(found, layouts, strict=True):
            for left, right in ways:
                products.update(_pair_up(sites.get(left), sites.get(right), len(bases)))
    return [best_products(products) for products in found]


def best_products(products: Iterable[Product]) -> list[Product]:
    """Keep the products that tie for the best score, one for each insert."""
    ranked = sorted(products, key=lambda found: (-found.score, found))
    inserts = {found[2:4]: found for found in ranked if found.score == ranked[0].score}
    return list(inserts.values())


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


def _candidates(text: bytes, primers: set[_Primer]) -> Mapping[_Primer | None, Ints]:
    """Give for each primer the edges of an insert that are worth scoring."""
    if len(text) <= MAX_SCANNED_BASES:
        return dict.fromkeys(primers, np.arange(len(text) + 1))
    seeds = {primer: _seeds(primer) for primer in primers}
    patterns = sorted(set().union(*seeds.values()))
    sequence = pl.Series([text]).cast(pl.String)
    starts = sequence.str.find_many(patterns, overlapping=True)[0].to_numpy().astype(np.int64)
    places: dict[str, list[int]] = {pattern: [] for pattern in patterns}
    for start in starts.tolist():
        places[text[start : start + MIN_PRIMER_BASES].decode()].append(start)
    return {
        primer: np.array(sorted(start for seed in own for start in places[seed]), np.int64)
        + (MIN_PRIMER_BASES if primer.rightward else 0)
        for primer, own in seeds.items()
    }


def _seeds(primer: _Primer) -> set[str]:
    letters = primer.letters.decode()
    seed = letters[-MIN_PRIMER_BASES:] if primer.rightward else letters[:MIN_PRIMER_BASES]
    return {seed[:i] + base + seed[i + 1 :] for i, base in product(range(len(seed)), "ACGT")}


def _match(text: Bytes, primer: _Primer, edges: Ints) -> _Sites:
    letters = as_array(primer.letters)
    steps = np.arange(len(letters))
    if primer.rightward:
        letters, steps = letters[::-1], -1 - steps
    places = edges[:, None] + steps
    matches = (text.take(places, mode="clip") == letters) & (places >= 0) & (places < len(text))
    running = np.where(matches, 1, MISMATCH_SCORE).cumsum(axis=1)
    scores = running.max(axis=1, initial=0)
    whole = (~matches).sum(axis=1) <= MAX_MISMATCHES
    lengths = np.where(whole, len(letters), running.argmax(axis=1) + 1)
    outer = np.clip(edges - lengths if primer.rightward else edges + lengths, 0, len(text))
    good = scores >= MIN_SCORE
    return _Sites(edges[good], outer[good], scores[good])


def _pair_up(left: _Sites | None, right: _Sites | None, length: int) -> Iterator[Product]:
    """Join each left site with the nearest of the best right sites within reach."""
    reach = MAX_PRODUCT_BASES if left and right else length
    left = left or _Sites(*np.array([[0], [0], [0]]))
    right = right or _Sites(*np.array([[length], [length], [0]]))
    lows = np.searchsorted(right.inner, left.inner, side="right")
    highs = np.searchsorted(right.inner, left.inner + reach, side="right")
    for i in np.flatnonzero(highs > lows):
        j = lows[i] + right.scores[lows[i] : highs[i]].argmax()
        edges = left.outer[i], right.outer[j], left.inner[i], right.inner[j]
        yield Product(*map(int, edges), int(left.scores[i] + right.scores[j]))
