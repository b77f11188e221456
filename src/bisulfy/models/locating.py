"""Finds labelled sites in a reference, and decides how much of it a model can learn from."""

import tempfile
from collections import defaultdict

import numpy as np
import polars as pl

from bisulfy.core.arrays import StrPath
from bisulfy.core.errors import InputError
from bisulfy.formats.contigs import contig_key, match_contigs
from bisulfy.models.catalogue import FLANK_WIDTH, WIDTHS
from bisulfy.models.encoding import UNKNOWN
from bisulfy.models.surroundings import LEAST_KNOWN, Surroundings, are_cpgs, chunks
from bisulfy.targets.reference import ContigStream, stream_contigs

# Gaps in an assembly may hide much of a wide window, and the rest still tells its composition.
LEAST_KNOWN_BEYOND = 1 / 3
# A width is of use only if the sites lie in so many windows of it, as folds must keep them apart.
FEWEST_WINDOWS = 10


def locate(sites: pl.DataFrame, reference: StrPath, source: StrPath) -> Surroundings:
    """Give the surroundings of a table's `contig` and `pos`, from one pass over the reference.

    The stretches that hold sites wait in a file without a name, so a genome need not fit in memory.
    """
    margin, positions = WIDTHS[0] // 2, sites["pos"].to_numpy()
    by_contig = sites.select("contig", "pos", row=pl.int_range(pl.len())).sort("pos")
    by_contig = by_contig.group_by(pl.col("contig").cast(pl.String)).agg("row").sort("contig")
    rows_of = {name: rows.to_numpy() for name, rows in zip(*by_contig, strict=True)}
    spellings = defaultdict(list)
    for name in rows_of:
        spellings[contig_key(name)].append(name)

    # A site that is not found keeps the two Ns with which the file starts.
    cpgs, starts, ends = np.zeros((3, len(sites)), np.int64)
    names, unseen = list[str](), set(rows_of)
    with tempfile.TemporaryFile() as file:
        file.write(bytes([UNKNOWN] * 2))
        for contig in stream_contigs(reference):
            names.append(contig.name)
            # Another spelling, such as `1` for `chr1`, holds until the table's own turns up.
            alike = [name for name in spellings[contig_key(contig.name)] if name in unseen]
            if not alike:
                continue
            refuse_converted(contig, reference)
            rows = rows_of[contig.name if contig.name in alike else alike[0]]
            own = positions[rows]
            for start, end, offset, codes in chunks(contig.pieces, margin):
                here = rows[slice(*own.searchsorted([start, min(end, offset + len(codes) - 1)]))]
                if len(here):
                    first = max(positions[here[0]] - margin - offset, 0)
                    starts[here] = file.tell()
                    cpgs[here] = file.tell() + positions[here] - offset - first
                    file.write(codes[first : positions[here[-1]] + 1 + margin - offset].data)
                    ends[here] = file.tell()
            unseen.discard(contig.name)
            if not unseen:
                break
        file.flush()
        found = Surroundings(np.memmap(file, np.uint8, "r"), cpgs, starts, ends)
    match_contigs(rows_of, names, source)
    _refuse_misses(sites, found, source)
    return found


def refuse_converted(contig: ContigStream, source: StrPath) -> None:
    """Refuse a contig whose Cs show its methylation."""
    if contig.converted is not None:
        problem = f"{contig.name!r} reads as bisulfite-converted"
        raise InputError(source, f"{problem}; give the unconverted sequence")


def widest_width(sites: pl.DataFrame, surroundings: Surroundings, least: int) -> int:
    """Give the most bases, and at least `least`, that half of the sites have around them."""
    for width in (width for width in WIDTHS if width > least):
        windows = sites.select("contig", pl.col("pos") // width).n_unique()
        if width > FLANK_WIDTH and windows < FEWEST_WINDOWS:
            continue
        if surroundings.suffice(width, LEAST_KNOWN_BEYOND).mean() >= 0.5:
            return width
    return least


def least_known(surroundings: Surroundings, width: int) -> float:
    """Give the share of `width` bases with which a model of these sites has learned to make do."""
    rarest = np.quantile(surroundings.known(width), 0.01)
    return round(float(np.clip(rarest, LEAST_KNOWN_BEYOND, LEAST_KNOWN)), 2)


def _refuse_misses(sites: pl.DataFrame, found: Surroundings, source: StrPath) -> None:
    missed = ~are_cpgs(found.codes[found.cpgs], found.codes[found.cpgs + 1])
    if missed.any():
        around = found[missed].flanks(4)
        shifted = are_cpgs(around[:, ::2], around[:, 1::2]).any(axis=1).mean() > 0.5
        remedy = (
            "`pos` must be the C on the plus strand, counted from 1"
            if shifted
            else "give the reference that the labels came from"
        )
        contig, pos = sites.select("contig", "pos").row(int(missed.argmax()))
        problem = f"{contig}:{pos + 1} is no CpG of the reference"
        raise InputError(source, f"{problem} ({missed.sum():,} of {len(sites):,} miss); {remedy}")
