"""Where the amplicons and their CpGs lie in the panel."""

from typing import NamedTuple, Self

import numpy as np

from bisulfy.align.panel import Panel
from bisulfy.arrays import Ints, Records, records
from bisulfy.dna import as_array, find_cpgs
from bisulfy.targets import Targets

MAX_PATTERN_CPGS = 512


class Layout(NamedTuple):
    """Positions here count along `panel.bases`.

    `sites` holds the C of every CpG within an amplicon. An amplicon's insert holds `cpgs` of
    them, from `first_site` on, and so do its patterns unless `pattern_cpgs` is 0.
    Its `reach` is the furthest end of it and those before it.
    """

    panel: Panel
    sites: Ints
    amplicons: Records
    amplicon_starts: Ints

    @classmethod
    def of(cls, panel: Panel, targets: Targets, patterns: bool) -> Self:
        shifts = locus_shifts(panel, targets)[[amplicon.locus for amplicon in targets.amplicons]]
        ranges = "start end insert_start insert_end"
        amplicons = records(len(shifts), f"{ranges} reach first_site cpgs pattern_cpgs")
        for name in ranges.split():
            amplicons[name] = [getattr(amplicon, name) for amplicon in targets.amplicons] - shifts
        amplicons["reach"] = np.maximum.accumulate(amplicons["end"])

        loci = zip(targets.loci, panel.starts, strict=True)
        cpgs = np.concatenate([find_cpgs(as_array(locus.bases)) + start for locus, start in loci])
        before = np.searchsorted(amplicons["start"], cpgs, "right") - 1
        sites = cpgs[(before >= 0) & (cpgs + 2 <= amplicons["reach"][before])]

        amplicons["first_site"] = np.searchsorted(sites, amplicons["insert_start"])
        last = np.searchsorted(sites, amplicons["insert_end"] - 1)
        amplicons["cpgs"] = np.maximum(last - amplicons["first_site"], 0)
        if patterns:
            amplicons["pattern_cpgs"] = amplicons["cpgs"] * (amplicons["cpgs"] <= MAX_PATTERN_CPGS)
        return cls(panel, sites, amplicons, amplicons["start"].copy())


def locus_shifts(panel: Panel, targets: Targets) -> Ints:
    """Give, for each locus, what turns a position in the panel into one in its contig."""
    return np.array([locus.start for locus in targets.loci], np.int64) - panel.starts
