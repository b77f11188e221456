"""Lays out a run from its options: the samples, their levels and their barcodes."""

from collections.abc import Iterator
from itertools import combinations, islice

import numpy as np

from bisulfy.core.dna import BASES
from bisulfy.core.errors import OptionError
from bisulfy.core.samples import Sample
from bisulfy.options.simulate import SimulateOptions
from bisulfy.simulation.library import SimulatedLibrary
from bisulfy.simulation.panel import panel_of, random_lengths, random_levels, random_panel
from bisulfy.targets.panel import Targets

BARCODE_LENGTH = 14
BARCODE_DISTANCE = 4
MAX_TRUTH_ROWS = 50_000_000


def design_run(options: SimulateOptions, targets: Targets | None = None) -> list[SimulatedLibrary]:
    """Give each sample's library, on `targets` or else on random ones."""
    rng = np.random.default_rng(options.seed)
    if targets is None:
        panel = random_panel(rng, random_lengths(rng, options.targets, options.target_length))
    else:
        panel = panel_of(rng, targets)
    if options.samples * len(panel.cpgs) > MAX_TRUTH_ROWS:
        raise OptionError(
            f"{options.samples:,} samples by {len(panel.cpgs):,} CpGs is over the limit of "
            f"{MAX_TRUTH_ROWS:,} known answers; simulate fewer samples or a smaller panel"
        )
    levels = random_levels(rng, panel, options.samples)
    if options.level is not None:
        levels[:] = options.level
    barcodes = random_barcodes(rng)
    return [
        SimulatedLibrary(
            Sample(f"sample{number:0{len(str(options.samples))}}"),
            panel,
            own_levels,
            options,
            barcodes=tuple(islice(barcodes, options.barcodes)),
        )
        for number, own_levels in enumerate(levels, 1)
    ]


def random_barcodes(rng: np.random.Generator) -> Iterator[str]:
    """Give barcodes that lie at least `BARCODE_DISTANCE` edits from one another."""
    taken: set[tuple[str, ...]] = set()
    while True:
        barcode = "".join(rng.choice(list(BASES), BARCODE_LENGTH))
        # Two words within k edits have a common subsequence that is k letters shorter.
        subsequences = set(combinations(barcode, BARCODE_LENGTH - BARCODE_DISTANCE + 1))
        if taken.isdisjoint(subsequences):
            taken |= subsequences
            yield barcode
