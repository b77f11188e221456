"""One sample's library, from its molecules to batches of reads and their known answer."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
import polars as pl

from bisulfy.core.arrays import Bools, Bytes, Floats, Ints
from bisulfy.core.batches import Reads
from bisulfy.core.dna import as_array, reverse_complement
from bisulfy.core.errors import OptionError
from bisulfy.core.samples import Sample
from bisulfy.options.simulate import MAX_FRAGMENT_LENGTH, SimulateOptions
from bisulfy.simulation.instruments import draw_lengths, instrument_for, read_templates
from bisulfy.simulation.molecules import PRIMER_LENGTH, Ends, Fragments, Methylome, make_templates
from bisulfy.simulation.panel import DECOY_LENGTH, SimulatedPanel

BATCH_BASES = 4_000_000
_ILLUMINA_ADAPTERS = (b"AGATCGGAAGAGCACACGTCTGAACTCCAGTCA", b"AGATCGGAAGAGCGTCGTGTAGGGAAAGAGTGT")
_ROCHE_ADAPTERS = (b"CTGAGCGGGCTGGCAAGGCGCATAG",)
_FRAGMENT_SPREAD = 0.2


@dataclass(frozen=True, eq=False)
class SimulatedLibrary:
    """A sample, ready to be sequenced. `levels` lies beside `panel.cpgs`.

    `yields` weighs the amplicons, which otherwise get equal depth. The first of `barcodes` is on
    the forward primer and the last on the reverse primer. The reads depend on the sample's name.
    """

    sample: Sample
    panel: SimulatedPanel
    levels: Floats
    options: SimulateOptions
    yields: Floats | None = None
    barcodes: tuple[str, ...] = ()


class SimulatedBatch(NamedTuple):
    """Reads, and where they came from."""

    reads: Reads
    fragments: Fragments


class Sequencing:
    """Gives a library's reads in batches, and counts what an error-free reader would report."""

    def __init__(self, library: SimulatedLibrary, batch_bases: int = BATCH_BASES) -> None:
        self.library = library
        options, panel = library.options, library.panel
        self._rng = np.random.default_rng([options.seed, *library.sample.name.encode()])
        self._instrument = instrument_for(options)
        self._ends = _ends_of(library)
        self._methylome = Methylome(
            panel.bases,
            panel.cpgs,
            np.asarray(library.levels, np.float64),
            float(options.comethylation),
            float(options.conversion),
        )
        if self._methylome.levels.shape != panel.cpgs.shape:
            raise OptionError(f"the panel needs {len(panel.cpgs)} levels, one for each CpG")
        self._longest = _longest_molecule(library)
        runs_on = self._instrument.read_length if _reads_past_adapter(options) else 0
        self._batch_size = max(1, batch_bases // max(self._longest, runs_on))
        self._counts = np.zeros((len(panel.cpgs), 2), np.int64)

    def __iter__(self) -> Iterator[SimulatedBatch]:
        for left in range(self.library.options.reads, 0, -self._batch_size):
            fragments = self._draw_fragments(min(left, self._batch_size))
            yield SimulatedBatch(self._read(fragments), fragments)

    def truth(self) -> pl.DataFrame:
        """Give the calls in the reads so far, and the planted level, for each CpG."""
        return self.library.panel.sites.with_columns(
            sample=pl.lit(self.library.sample.name),
            methylated=self._counts[:, 1],
            unmethylated=self._counts[:, 0],
            planted=self._methylome.levels,
        )

    def _draw_fragments(self, count: int) -> Fragments:
        rng, options = self._rng, self.library.options
        spans, strands, flipped = _place(rng, self.library, count)
        starts, ends, insert_starts, insert_ends = spans.T
        sizes = ends - starts
        kind = rng.random(count)
        off_target, dimers = kind < options.off_target, kind >= 1 - options.dimers
        unconverted = rng.random(count) < options.unconverted
        in_decoy = len(self.library.panel.bases) - rng.integers(sizes, DECOY_LENGTH)
        starts = np.where(off_target, in_decoy, starts)
        ends = starts + sizes

        lengths = self._read_lengths(np.where(dimers, np.minimum(sizes, 2 * PRIMER_LENGTH), sizes))
        reach = lengths - self._ends.heads.shape[1]
        from_right = (strands ^ flipped)[:, None] != np.arange(options.mates)
        lefts = np.where(from_right, ends[:, None] - reach, starts[:, None])
        windows = np.stack([lefts, lefts + reach], axis=-1)
        # Only a CpG that lies wholly within the insert counts, whichever base is its cytosine.
        first, end = insert_starts + strands, insert_ends + strands - 1
        windows = windows.clip(first[:, None, None], end[:, None, None])
        windows[off_target | dimers | unconverted] = 0
        return Fragments(starts, ends, strands, flipped, unconverted, dimers, lengths, windows)

    def _read_lengths(self, sizes: Ints) -> Ints:
        options, ends = self.library.options, self._ends
        lengths = draw_lengths(self._rng, self._instrument, len(sizes))
        if not _reads_past_adapter(options):
            lengths = np.minimum(lengths, sizes + sum(part.shape[1] for part in ends))
        return np.repeat(lengths[:, None], options.mates, axis=1)

    def _read(self, fragments: Fragments) -> Reads:
        lengths = fragments.lengths.flatten()
        rows, width = len(lengths), int(lengths.max())
        seeds = self._rng.integers(2**32, size=2).tolist()
        molecule, templates = np.empty(self._longest, np.uint8), np.empty((rows, width), np.uint8)
        make_templates(
            fragments, self._methylome, self._ends, seeds[0], molecule, templates, self._counts
        )
        bases, qualities = np.zeros((2, rows, 2 * width), np.uint8)
        read_templates(templates, self._instrument, seeds[1], lengths, bases, qualities)
        starts = np.arange(rows) * 2 * width
        bases.flags.writeable = qualities.flags.writeable = False
        mates = self.library.options.mates
        return Reads(bases.ravel(), qualities.ravel(), starts, starts + lengths, mates)


def _place(
    rng: np.random.Generator, library: SimulatedLibrary, count: int
) -> tuple[Ints, Ints, Bools]:
    """Give the spans, as in `panel.spans`, the strands and the directions of some molecules."""
    panel, mean = library.panel, library.options.fragment_length
    sizes = panel.spans[:, 1] - panel.spans[:, 0]
    weights = (np.ones(len(sizes)) if library.yields is None else library.yields) * (
        1 if mean is None else sizes
    )
    chosen = rng.choice(len(sizes), count, p=weights / weights.sum())
    spans, coins = panel.spans[chosen], rng.integers(2, size=count)
    strands = np.array(panel.strands, np.int64)[chosen]
    if mean is None:
        return spans, strands, coins == 1

    # A capture library holds both strands, and is always read along the converted one.
    lengths = rng.normal(mean, _FRAGMENT_SPREAD * mean, count).clip(mean / 2, 2 * mean)
    lengths = np.minimum(lengths.astype(np.int64), sizes[chosen])
    starts = rng.integers(spans[:, 0], spans[:, 1] - lengths, endpoint=True)
    spans[:, 0], spans[:, 1] = starts, starts + lengths
    return spans, np.where(panel.one_stranded[chosen], strands, coins), np.zeros(count, np.bool_)


def _reads_past_adapter(options: SimulateOptions) -> bool:
    return options.adapters and options.platform == "illumina"


def _longest_molecule(library: SimulatedLibrary) -> int:
    if library.options.fragment_length is not None:
        return 2 * library.options.fragment_length
    longest = max(amplicon.end - amplicon.start for amplicon in library.panel.targets.amplicons)
    if longest > MAX_FRAGMENT_LENGTH:
        raise OptionError(
            f"a target of {longest:,} bases is too long to be an amplicon; "
            "give --fragment-length to simulate capture"
        )
    return longest


def _ends_of(library: SimulatedLibrary) -> Ends:
    options, barcodes = library.options, library.barcodes or ("",)
    forward, reverse = barcodes[0].encode(), barcodes[-1].encode()
    adapters = _ILLUMINA_ADAPTERS if options.platform == "illumina" else _ROCHE_ADAPTERS
    return Ends(
        heads=_rows(forward, reverse),
        tails=_rows(reverse_complement(reverse), reverse_complement(forward)),
        adapters=_rows(*adapters) if options.adapters else _rows(b"", b""),
    )


def _rows(*sequences: bytes) -> Bytes:
    return np.stack([as_array(sequence) for sequence in sequences])


def pool(
    rng: np.random.Generator, libraries: Iterable[Iterable[SimulatedBatch]]
) -> Iterator[Reads]:
    """Take a batch from each library in turn, and give them shuffled together."""
    for batches in zip_longest(*libraries):
        parts = [batch.reads for batch in batches if batch is not None]
        yield parts[0] if len(parts) == 1 else _shuffled(rng, parts)


def _shuffled(rng: np.random.Generator, parts: Sequence[Reads]) -> Reads:
    mates = parts[0].mates
    offsets = np.cumsum([0, *(len(part.bases) for part in parts[:-1])])
    shifts = np.repeat(offsets, [len(part.starts) for part in parts])
    order = rng.permutation(np.arange(len(shifts)).reshape(-1, mates)).ravel()
    return Reads(
        as_array(b"".join(part.bases.data for part in parts)),
        as_array(b"".join(part.qualities.data for part in parts)),
        (np.concatenate([part.starts for part in parts]) + shifts)[order],
        (np.concatenate([part.ends for part in parts]) + shifts)[order],
        mates,
    )
