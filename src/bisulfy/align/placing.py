"""Works out where amplicons lie, from whatever their rows say: name, contig, positions, primers."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from bisulfy.align.primers import (
    MAX_PRODUCT_BASES,
    Pair,
    Product,
    best_products,
    find_products,
    is_beyond_chance,
)
from bisulfy.arrays import StrPath
from bisulfy.errors import InputError
from bisulfy.formats.amplicons import Region
from bisulfy.formats.contigs import match_contigs, show_names
from bisulfy.formats.reference import read_contigs
from bisulfy.formats.regions import Span, read_regions
from bisulfy.formats.tables import TableSource, row_error, source_name
from bisulfy.targets import Locus

BATCH_BASES = 1 << 24

log = logging.getLogger(__name__)


class Placed(NamedTuple):
    """An amplicon whose contig and positions are known."""

    name: str
    contig: str
    start: int
    end: int
    primers: Pair = (None, None)
    line: int = 0
    insert: Span | None = None


def place_regions(reference: StrPath, regions: list[Region], source: TableSource) -> list[Placed]:
    """Fill in contigs and positions. The reference is read only if a row lacks them."""
    if any(region.contig is None or region.start is None for region in regions):
        lengths, _ = read_regions(reference, lambda name: ())
        regions = _with_contigs(regions, lengths, source)
        regions = _with_spans(reference, regions, lengths, source)
    return [
        Placed(name, contig or "", start or 0, end or 0, (forward, reverse), line)
        for name, contig, start, end, forward, reverse, line in regions
    ]


def fit_to_primers(region: Placed, window: Locus, source: TableSource) -> Placed:
    """Move an amplicon's ends to its primers, which its positions may or may not include."""
    (products,) = find_products([window], [region.primers])
    if not all(region.primers):
        products = [_closed(found, region, window) for found in products]
    products = [
        found
        for found in products
        if max(found.insert_start, region.start) < min(found.insert_end, region.end)
    ]
    if not products:
        where = f"at {region.contig}:{region.start + 1}-{region.end}"
        raise _no_product(source, region.name, region.line, where)
    best = min(products, key=lambda at: abs(at.start - region.start) + abs(at.end - region.end))
    return region._replace(
        start=best.start, end=best.end, insert=(best.insert_start, best.insert_end)
    )


def _closed(found: Product, region: Placed, window: Locus) -> Product:
    """Put the end that has no primer where it was given."""
    if found.insert_start == window.start:
        return found._replace(start=region.start, insert_start=region.start)
    return found._replace(end=region.end, insert_end=region.end)


def _with_contigs(
    regions: list[Region], lengths: Mapping[str, int], source: TableSource
) -> list[Region]:
    """Take a missing contig to be the like-named sequence, or the only one."""
    whole = (region.contig for region in regions if region.contig and region.start is None)
    names = match_contigs(whole, lengths, source_name(source))
    only = next(iter(lengths)) if len(lengths) == 1 else None

    def contig_of(region: Region) -> str | None:
        if region.contig:
            return names.get(region.contig, region.contig)
        if region.name in lengths:
            return region.name
        if only and (region.start is not None or region.forward or region.reverse):
            return only
        if region.forward and region.reverse and region.start is None:
            return None
        problem = f"{region.name!r} is not in the reference, which has {show_names(lengths)}"
        raise row_error(source, region.line, f"{problem}; give its contig, or both its primers")

    return [region._replace(contig=contig_of(region)) for region in regions]


def _with_spans(
    reference: StrPath, regions: list[Region], lengths: Mapping[str, int], source: TableSource
) -> list[Region]:
    """Take missing positions from the primers, or else to be the whole contig."""
    sought = [item for item in regions if item.start is None and item.forward and item.reverse]
    if sought and sum(lengths.values()) > 4 * BATCH_BASES:
        log.info("Searching the reference for primers. Giving contig, start and end is quicker.")
    found = _search(reference, sought) if sought else {}

    def complete(region: Region) -> Region:
        if region.start is not None:
            return region
        if region.contig and not (region.forward and region.reverse):
            return region._replace(start=0, end=lengths[region.contig])
        searched = lengths[region.contig] if region.contig else sum(lengths.values())
        product = _only_product(region, found[region], searched, source)
        return region._replace(contig=product.contig, start=product.start, end=product.end)

    return [complete(region) for region in regions]


def _search(reference: StrPath, regions: list[Region]) -> dict[Region, list[Product]]:
    """Look for each region's primers in its contig, or if it has none, in all."""
    by_contig = defaultdict(list)
    for region in regions:
        by_contig[region.contig].append(region)
    found: dict[Region, list[Product]] = {region: [] for region in regions}

    def search(loci: list[Locus], sought: list[Region]) -> None:
        if sought:
            pairs = [(region.forward, region.reverse) for region in sought]
            for region, products in zip(sought, find_products(loci, pairs), strict=True):
                found[region] += products

    for batch in _batches(reference):
        search(batch, by_contig[None])
        for locus in batch:
            search([locus], by_contig[locus.contig])
    return found


def _batches(reference: StrPath) -> Iterator[list[Locus]]:
    """Give the reference in parts of a like size, which overlap by more than a product."""
    batch, size = [], 0
    for contig in read_contigs(reference):
        for start in range(0, len(contig.bases), BATCH_BASES):
            bases = contig.bases[start : start + BATCH_BASES + 2 * MAX_PRODUCT_BASES]
            batch.append(Locus(contig.name, start, bases))
            size += len(bases)
            if size >= BATCH_BASES:
                yield batch
                batch, size = [], 0
    if batch:
        yield batch


def _only_product(
    region: Region, found: list[Product], searched: int, source: TableSource
) -> Product:
    best = [product for product in best_products(found) if is_beyond_chance(product, searched)]
    if not best:
        where = f"in {region.contig or 'the reference'}"
        raise _no_product(source, region.name, region.line, where)
    if len(best) > 1:
        places = " and ".join(f"{at.contig}:{at.start + 1}-{at.end}" for at in best[:2])
        problem = f"the primers of {region.name!r} fit both {places}"
        raise row_error(source, region.line, f"{problem}; give its contig, start and end")
    return best[0]


def _no_product(source: TableSource, name: str, line: int, where: str) -> InputError:
    problem = f"the primers of {name!r} give no product {where}"
    return row_error(source, line, f"{problem}; write each 5' to 3', as ordered, or leave them out")
