"""The demo: the design of Kim et al. 2008, with invented sequence and methylation."""

import numpy as np

from bisulfy.core.arrays import Floats
from bisulfy.core.dna import as_array
from bisulfy.core.samples import Sample
from bisulfy.options.base import DEFAULT_SEED
from bisulfy.options.simulate import SimulateOptions
from bisulfy.simulation.files import read_demo_table
from bisulfy.simulation.library import SimulatedLibrary
from bisulfy.simulation.panel import SimulatedPanel, logistic, random_panel

# The contexts that Kim cites from Handa and Jeltsch as most and least methylated.
FAVOURED, DISFAVOURED = "CTTGCGCAAG", "TGTTCGGTGG"
# Steep enough that many CpGs are all but never methylated, as `resistant` demands.
_STEEPNESS, _OFFSET = 9.0, -2.0
_UNEXPLAINED = 0.5
_SAMPLE_SPREAD, _YIELD_SPREAD = 0.3, 0.25


def design_demo() -> list[SimulatedLibrary]:
    """Give the library of each of the demo's samples."""
    rng = np.random.default_rng(DEFAULT_SEED)
    amplicons = read_demo_table("amplicons.tsv")
    panel = random_panel(rng, dict(amplicons.select("gene", "length").iter_rows()))
    susceptibility = _susceptibility(rng, panel)
    amplicon_of_cpg = panel.sites["contig"].rle_id().to_numpy()
    libraries = []
    for name, group, reads, conversion in read_demo_table("samples.tsv").iter_rows():
        usual = amplicons[group].to_numpy()
        ceilings = logistic(rng.normal(np.log(usual / (1 - usual)), _SAMPLE_SPREAD))
        options = SimulateOptions(
            reads=reads, conversion=conversion, off_target=0.02, dimers=0.01, gzip=True
        )
        levels = susceptibility * ceilings[amplicon_of_cpg]
        yields = rng.lognormal(0, _YIELD_SPREAD, len(amplicons))
        libraries.append(SimulatedLibrary(Sample(name, group), panel, levels, options, yields))
    return libraries


def _susceptibility(rng: np.random.Generator, panel: SimulatedPanel) -> Floats:
    """Plant the preference that the models are to find: a value from 0 to 1 for each CpG."""
    offsets = np.arange(len(FAVOURED)) - (len(FAVOURED) // 2 - 1)
    contexts = panel.bases[panel.cpgs[:, None] + offsets]
    favoured, disfavoured = (
        (contexts == as_array(context.encode())).sum(axis=1) for context in (FAVOURED, DISFAVOURED)
    )
    preference = favoured - disfavoured
    noisy = rng.normal((preference - preference.mean()) / preference.std(), _UNEXPLAINED)
    return logistic(_STEEPNESS * noisy + _OFFSET)
