"""Molecules that are methylated outside CpG, and a plain count of their cytosines."""

import random
from collections import Counter
from typing import NamedTuple

from molecules import reverse_complement

PLANT = {"CG": 0.7, "CHG": 0.5, "CHH": 0.15}
FOOTPRINTED = {"CG": 0.5, "GCH": 0.4}


class Molecule(NamedTuple):
    """A treated strand, and whether each `(pos, strand, context)` of it was methylated."""

    bases: str
    states: dict


def context_at(strand, i, gpc=True):
    padded = f"N{strand[i : i + 3]}NN" if i == 0 else f"{strand[i - 1 : i + 3]}NN"
    before, here, after, third = padded[:4]
    if here != "C" or after == "N":
        return None
    if after == "G":
        return "CG"
    if gpc and before == "G":
        return "GCH"
    return {"G": "CHG", "N": None}.get(third, "CHH")


def molecule(genome, start, end, minus, levels, rng, taps=False, hidden=0):
    """Treat `genome[start:end]`. GpCs are a context of their own only if `levels` has one.

    The `hidden` bases at each end get no state.
    """
    strand, first = (reverse_complement(genome), len(genome) - end) if minus else (genome, start)
    bases, states = [], {}
    for i in range(first, first + end - start):
        context = context_at(strand, i, "GCH" in levels)
        methylated = rng.random() < levels.get(context, 0)
        bases.append("T" if strand[i] == "C" and methylated == taps else strand[i])
        if context not in (None, "CG") and hidden <= i - first < end - start - hidden:
            states[len(genome) - i if minus else i + 1, "+-"[minus], context] = methylated
    return Molecule("".join(bases), states)


def library(genome, count, levels, seed, **how):
    """Sheared molecules of either strand, no two with the same ends."""
    rng = random.Random(seed)
    starts = rng.sample(range(5, len(genome) - 200), count)
    return [
        molecule(genome, at, at + rng.randint(110, 190), rng.random() < 0.5, levels, rng, **how)
        for at in starts
    ]


def product(amplicon, count, levels, seed, minus=False):
    rng = random.Random(seed)
    return [molecule(amplicon, 0, len(amplicon), minus, levels, rng) for _ in range(count)]


def bases_of(molecules):
    return [own.bases for own in molecules]


def true_counts(molecules, contexts=("CHG", "CHH", "GCH")):
    seen = Counter(call for own in molecules for call in own.states.items())
    return {site: (seen[site, True], seen[site, False]) for site, _ in seen if site[2] in contexts}


def found_counts(result):
    rows = result.cytosines.dropna(subset="level")
    sites = zip(rows.pos, rows.strand, rows.context, strict=True)
    return dict(zip(sites, zip(rows.methylated, rows.unmethylated, strict=True), strict=True))
