"""Where the amplicons and their CpGs lie in the panel."""

from typing import NamedTuple, Self

import numpy as np

from bisulfy.core.arrays import Ints, Records, records
from bisulfy.core.dna import as_array, find_cpgs
from bisulfy.targets.panel import Panel, Targets

MAX_PATTERN_CPGS = 512


class SiteIndex(NamedTuple):
    """Positions here count along `panel.bases`.

    `cpgs` holds the C of every CpG within an amplicon. A site is an index into it. An
    amplicon's insert holds `cpgs` sites from `first_site` on, and so do its patterns unless
    `pattern_cpgs` is 0. Its `reach` is the furthest end of it and those before it.
    """

    panel: Panel
    cpgs: Ints
    amplicons: Records
    amplicon_starts: Ints

    @classmethod
    def of(cls, targets: Targets) -> Self:
        panel = Panel.of(targets)
        ranges = "start end insert_start insert_end"
        amplicons = records(len(targets.amplicons), f"{ranges} reach first_site cpgs pattern_cpgs")
        for name in ranges.split():
            amplicons[name] = panel.locate(targets, name)
        amplicons["reach"] = np.maximum.accumulate(amplicons["end"])

        loci = zip(targets.loci, panel.starts, strict=True)
        cpgs = np.concatenate([find_cpgs(as_array(locus.bases)) + start for locus, start in loci])
        before = np.searchsorted(amplicons["start"], cpgs, "right") - 1
        sites = cpgs[(before >= 0) & (cpgs + 2 <= amplicons["reach"][before])]

        amplicons["first_site"] = np.searchsorted(sites, amplicons["insert_start"])
        last = np.searchsorted(sites, amplicons["insert_end"] - 1)
        amplicons["cpgs"] = np.maximum(last - amplicons["first_site"], 0)
        if not targets.survey:
            amplicons["pattern_cpgs"] = amplicons["cpgs"] * (amplicons["cpgs"] <= MAX_PATTERN_CPGS)
        return cls(panel, sites, amplicons, amplicons["start"].copy())
