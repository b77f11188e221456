"""What exports take from the reference: the bases around cytosines, and the lengths of contigs."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import numpy as np
import polars as pl

from bisulfy.core.arrays import Ints
from bisulfy.core.dna import COMPLEMENT, C
from bisulfy.core.errors import InputError
from bisulfy.formats.contigs import contig_key
from bisulfy.labels.excerpt import NOWHERE, Excerpt
from bisulfy.results.record import read_steps
from bisulfy.results.tables import CYTOSINES
from bisulfy.targets.reference import read_regions

_REMEDY = "give the reference that `call` read"


def recorded_reference(folder: Path) -> Path:
    """Give the reference that `call` read."""
    called = read_steps(folder).get("call")
    if called is None or not called.inputs:
        raise InputError(folder, "does not record its reference; give it with --reference")
    if not (path := Path(called.inputs[0])).exists():
        raise InputError(path, "is no longer there; give the reference with --reference")
    return path


def contig_lengths(reference: Path, ends: Mapping[str, int]) -> dict[str, int]:
    """Give the lengths of contigs whose sites reach to `ends`, under the names that those have."""
    lengths, _ = read_regions(reference, lambda name: ())
    found = {name: lengths.get(own or "", 0) for name, own in _spellings(ends, lengths).items()}
    for name, end in ends.items():
        if end > found[name]:
            raise InputError(reference, f"lacks base {end:,} of {name!r}; {_REMEDY}")
    return found


def with_neighbours(excerpt: Excerpt, reference: Path, sites: pl.DataFrame) -> pl.DataFrame:
    """Add each CpG's `flank` of four bases."""
    if NOWHERE not in (places := _places(excerpt, sites)):
        flanks = excerpt.flanks(places, width=4)
        if (flanks.str.slice(1, 2) == "CG").all():
            # A converted reference no longer shows which of its Ts were Cs.
            unknown = pl.when(pl.col("contig").is_in(excerpt.converted)).then(pl.lit("NCGN"))
            return sites.with_columns(flank=unknown.otherwise(flanks))
    raise InputError(reference, f"lacks CpGs of sites.tsv; {_REMEDY}")


def with_triplets(excerpt: Excerpt, reference: Path, cytosines: pl.DataFrame) -> pl.DataFrame:
    """Add each cytosine's first three bases, read on its own strand."""
    if NOWHERE not in (places := _places(excerpt, cytosines)):
        minus = cytosines["minus"].to_numpy()[:, None]
        steps: Ints = np.where(minus, -1, 1) * np.arange(3, dtype=np.int64)
        bases = excerpt.bases_at(places[:, None] + steps)
        bases = np.where(minus, COMPLEMENT[bases], bases)
        if (bases[:, 0] == C).all():
            triplets = pl.Series(bases.view("S3").ravel()).cast(pl.String)
            return cytosines.with_columns(triplet=triplets)
    raise InputError(reference, f"lacks cytosines of {CYTOSINES.file_name}; {_REMEDY}")


def _places(excerpt: Excerpt, sites: pl.DataFrame) -> Ints:
    names = _spellings(sites["contig"].unique(), excerpt.lengths)
    return excerpt.places(
        sites.with_columns(pl.col("contig").replace_strict(names, return_dtype=excerpt.contig_type))
    )


def _spellings(names: Iterable[str], known: Collection[str]) -> dict[str, str | None]:
    """Give the reference's names, which may differ from those of the one that `call` read."""
    by_key = {contig_key(name): name for name in known}
    return {name: name if name in known else by_key.get(contig_key(name)) for name in names}
