"""Groups sites into regions, within which they may share sequence and label."""

import math

import numpy as np
import polars as pl
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from bisulfy.core.arrays import Ints
from bisulfy.models.encoding import Flanks, as_strings

# Methylation is correlated over about 1 kb (Lu et al. 2010, section 4.1).
NEIGHBOURHOOD = 1_000
LONGEST_AMPLICON = 10_000
# Tried in turn until there are enough regions. Blocks of 1 make each run of sites a region.
BLOCK_SIZES = (100_000, 10_000, 1)
ENOUGH_REGIONS = 10
# The first blocks span at least so many of a model's widths, so that few sites lie near an edge.
WIDTHS_IN_BLOCK = 5
# So many bases in common show that two amplicons cover the same DNA.
AMPLICON_OVERLAP = 24
# The search's automaton grows with its patterns, so the rest of a match is checked afterwards.
_SEARCHED_BASES = 24


def find_regions(sites: pl.DataFrame, width: int | None = None) -> Ints:
    """Number the regions of a table of flanks: by position if it has them, else by sequence.

    `width` is how many bases a model sees, if that is more than the flank.
    """
    if not has_positions(sites):
        return _regions_without_positions(sites)
    width = width or len(sites["flank"][0])
    anchored = _with_anchors(sites, width)
    # Narrower flanks are often equal by chance, which would join every amplicon to the rest.
    can_show_overlap = len(sites["flank"][0]) >= AMPLICON_OVERLAP
    amplicons = np.flatnonzero(anchored["whole_contig"] & can_show_overlap)
    overlaps = amplicons[_shared_ends(sites["flank"].gather(amplicons), AMPLICON_OVERLAP)]
    for size in dict.fromkeys([max(WIDTHS_IN_BLOCK * width, BLOCK_SIZES[0]), *BLOCK_SIZES]):
        first_of_block = pl.col("site").first().over("contig", pl.col("anchor") // size)
        blocks = anchored.select("site", first=first_of_block).to_numpy()
        regions = _components(len(sites), np.vstack([blocks, overlaps]))
        if regions.max(initial=0) + 1 >= ENOUGH_REGIONS:
            break
    return regions


def regions_by_sequence(flanks: Flanks) -> Ints:
    """Number the chains of flanks that overlap, on either strand."""
    strings = pl.Series(as_strings(flanks).tolist(), dtype=pl.String)
    # In wide flanks a shorter match is more often a common repeat than an overlap.
    unpadded = strings.str.strip_chars("Nn").str.len_bytes().to_numpy()
    least = int(np.median(unpadded)) // 10 if len(strings) else 0
    return _components(len(strings), _shared_ends(strings, least))


def has_positions(sites: pl.DataFrame) -> bool:
    """Tell whether every site has a contig and a position."""
    return all(name in sites and not sites[name].has_nulls() for name in ("contig", "pos"))


def has_contigs(sites: pl.DataFrame) -> bool:
    """Tell whether every site has a contig, and they are not all on one."""
    return "contig" in sites and not sites["contig"].has_nulls() and sites["contig"].n_unique() > 1


def reach(width: int) -> int:
    """Give the distance up to which two sites are neighbours, or their flanks overlap."""
    return max(NEIGHBOURHOOD, width)


def _regions_without_positions(sites: pl.DataFrame) -> Ints:
    """Join the flanks that overlap, and those of one contig if the table names several."""
    chains = regions_by_sequence(sites["flank"])
    if not has_contigs(sites):
        return chains
    table = sites.select("contig", site=pl.int_range(pl.len()), chain=chains)
    links = [
        table.select("site", first=pl.col("site").first().over(key)).to_numpy()
        for key in ("contig", "chain")
    ]
    return _components(len(sites), np.vstack(links))


def _with_anchors(sites: pl.DataFrame, width: int) -> pl.DataFrame:
    """Give each site a position that decides its block, the same throughout an amplicon."""
    pos = pl.col("pos")
    apart = (pos.diff() > reach(width)) | (pl.col("contig") != pl.col("contig").shift())
    start, end = pos.min().over("cluster"), pos.max().over("cluster")
    return (
        sites.select(pl.col("contig").cast(pl.String), "pos", site=pl.int_range(pl.len()))
        .sort("contig", "pos")
        .with_columns(
            cluster=apart.fill_null(True).cum_sum(),
            whole_contig=pos.max().over("contig") < LONGEST_AMPLICON,
        )
        .with_columns(
            anchor=pl.when("whole_contig")
            .then(0)
            .when(end - start < LONGEST_AMPLICON)
            .then(start)
            .otherwise(pos - pos % LONGEST_AMPLICON)
        )
        .sort("site")
    )


def _shared_ends(flanks: pl.Series, least: int) -> Ints:
    """Link each flank to those whose first or last bases it holds, as rows of two indices."""
    if flanks.is_empty():
        return np.empty((0, 2), np.int64)
    width = len(flanks[0])
    # A match this long joins unrelated flanks by chance in about one table in ten.
    by_chance = math.ceil(math.log(40 * len(flanks) ** 2 * width, 4))
    length = min(max(least, by_chance), width)

    known = flanks.str.to_uppercase().str.strip_chars("N")
    table = pl.DataFrame({"site": np.arange(len(flanks)), "bases": known})
    bases = pl.col("bases")
    other_strand = bases.str.reverse().str.replace_many(list("ACGT"), list("TGCA"))
    strands = pl.concat([table, table.with_columns(other_strand)])
    ends = pl.concat(
        strands.select(owner="site", end=end)
        for end in (bases.str.head(length), bases.str.tail(length))
    )
    ends = ends.filter(pl.col("end").str.contains(f"^[ACGT]{{{length}}}$"))
    ends = ends.unique("end", keep="first", maintain_order=True)
    beginnings = ends["end"].str.head(_SEARCHED_BASES).unique().implode()
    found = table.with_columns(start=bases.str.find_many(beginnings, overlapping=True))
    held = found.explode("start").select("site", end=bases.str.slice("start", length))
    links = held.join(ends, on="end").select("site", "owner")
    return links.to_numpy().astype(np.int64)


def _components(sites: int, links: Ints) -> Ints:
    graph = coo_array((np.ones(len(links), bool), (links[:, 0], links[:, 1])), (sites, sites))
    return connected_components(graph, directed=False)[1].astype(np.int64)
