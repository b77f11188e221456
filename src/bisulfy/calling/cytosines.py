"""The table of cytosines outside CpG: their contexts, their counts, and what makes one unfit."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from bisulfy.calling.cytosine_counts import Stretch
from bisulfy.calling.footprints import find_footprinted
from bisulfy.calling.sites import (
    NOT_A_LEVEL,
    Flag,
    are_many,
    level_of,
    names,
    spelt_flags,
    under_primer,
)
from bisulfy.calling.tally import Tally
from bisulfy.core.arrays import Bools, Bytes, Ints, Records
from bisulfy.core.dna import G
from bisulfy.options.call import CONTEXTS, CallOptions
from bisulfy.results.long_table import LongTable
from bisulfy.targets.contexts import IN_GCH, context_bits, find_contexts
from bisulfy.targets.panel import Targets

# Bits of what is known of a position: it is listed on the top or the bottom strand, even without
# calls; it lies in an amplicon; and in a spike-in.
_ON_TOP, _ON_BOTTOM, _TARGETED, _IN_SPIKE_IN = 1, 2, 4, 8
_CALLS = ("methylated", "unmethylated")


class Cytosines(NamedTuple):
    """The `rows` of the table, if there is one, and each sample's `levels` in CHG and CHH.

    Some samples are listed `with_gpcs`. `unfit` has the flagged cells of a panel, in order, as
    `sample * bases + position`.
    """

    rows: LongTable | None
    levels: pl.DataFrame
    with_gpcs: Bools
    unfit: Ints


def tabulate_cytosines(
    tally: Tally,
    targets: Targets,
    options: CallOptions,
    variants: Mapping[str, Ints],
    spike_in: Bools,
    footprinted: Bools,
    disk: Path,
) -> Cytosines:
    """List the contexts that were asked for and, of the `footprinted` samples, the GpCs too."""
    samples = names([sample.name for sample in tally.run.samples])
    has_gpcs = footprinted & (tally.counts.lacking_gpcs == 0)
    wanted = context_bits(options.contexts) | IN_GCH * has_gpcs
    table, unfit = LongTable(disk), [np.empty(0, np.int64)]
    calls = np.zeros((len(_CALLS), len(samples), len(CONTEXTS)))
    if wanted.any():
        lister = _Lister(tally, targets, variants, spike_in)
        tally.cytosines.pack()
    for sample in np.flatnonzero(wanted).tolist():
        for stretch in tally.cytosines.stretches(sample):
            rows, positions = lister.rows(stretch, int(wanted[sample]))
            table.append(samples[sample], rows)
            flags, contexts = rows["flags"].to_numpy(), rows["context"].to_numpy()
            for own, name in zip(calls[:, sample], _CALLS, strict=True):
                own += np.bincount(contexts, rows[name].to_numpy() * (flags == 0), len(own))
            if not targets.survey:
                unfit.append(positions[flags & int(NOT_A_LEVEL) != 0] + sample * lister.bases)
    with np.errstate(invalid="ignore"):
        chg, chh, _ = (calls[0] / calls.sum(axis=0)).T
    return Cytosines(
        table.changed(partial(_complete, samples)) if wanted.any() else None,
        pl.DataFrame({"chg_level": chg, "chh_level": chh}, nan_to_null=True),
        wanted & IN_GCH != 0,
        np.concatenate(unfit),
    )


class _Lister:
    """Gives a stretch its rows, in a form that is small to keep."""

    def __init__(
        self, tally: Tally, targets: Targets, variants: Mapping[str, Ints], spike_in: Bools
    ) -> None:
        self._panel, self._amplicons = tally.index.panel, tally.index.amplicons
        self.bases, self._survey = len(self._panel.bases), targets.survey
        depths = tally.counts.amplicons
        listed = _ON_TOP * (depths["top"] > 0) | _ON_BOTTOM * (depths["bottom"] > 0)
        self._marks = listed * (not self._survey) | _TARGETED | _IN_SPIKE_IN * spike_in
        self._contigs = names(list(targets.contig_lengths))
        self._variants = {
            rank: np.sort(variants[name], axis=0).T.copy()
            for rank, name in enumerate(targets.contig_lengths)
            if name in variants
        }

    def rows(self, stretch: Stretch, wanted: int) -> tuple[pl.DataFrame, Ints]:
        """Give the rows of the `wanted` contexts, and their positions in the panel."""
        bases, marks = self._panel.bases, self._marks_in(stretch)
        places, counts = stretch.places, stretch.counts
        if not self._survey:
            places = np.flatnonzero(marks)
            counts = np.zeros(len(marks), counts.dtype)
            counts[stretch.places] = stretch.counts
            counts = counts[places]
        positions, marks = places + stretch.start, marks[places]
        contexts, strands = find_contexts(bases, positions, wanted), bases[positions] == G
        read = (counts["methylated"] | counts["unmethylated"] | counts["altered"]) != 0
        chosen = np.flatnonzero((contexts != 0) & (read | (marks >> strands & 1 != 0)))
        positions, contexts, strands = positions[chosen], contexts[chosen], strands[chosen]
        methylated, unmethylated, flags = _judge(counts.take(chosen))
        flags |= np.uint8(Flag.SPIKE_IN) * (marks[chosen] & _IN_SPIKE_IN != 0)
        contigs, in_contigs = self._panel.in_contigs(positions)
        flags |= np.uint8(Flag.VARIANT) * self._at_variants(contigs, in_contigs, strands, contexts)
        rows = pl.DataFrame(
            {
                "sample": np.full(len(chosen), stretch.sample, np.uint32),
                "contig": self._contigs.gather(contigs),
                "pos": in_contigs,
                "strand": strands.view(np.uint8),
                "context": contexts >> 1,
                "methylated": methylated,
                "unmethylated": unmethylated,
                "flags": flags,
            }
        )
        return rows, positions

    def _marks_in(self, stretch: Stretch) -> Bytes:
        marks, amplicons = np.zeros(stretch.end - stretch.start, np.uint8), self._amplicons
        first = amplicons["reach"].searchsorted(stretch.start, "right")
        for number in range(first, amplicons["start"].searchsorted(stretch.end)):
            own, mark = amplicons[number], np.uint8(self._marks[stretch.sample, number])
            start, end, left, right = (
                max(own[name] - stretch.start, 0)
                for name in ("start", "end", "insert_start", "insert_end")
            )
            marks[start:end] |= mark & (_TARGETED | _IN_SPIKE_IN)
            marks[left:right] |= mark
        return marks

    def _at_variants(self, contigs: Ints, positions: Ints, bottom: Bools, contexts: Bytes) -> Bools:
        """Tell which cytosines have a known variant among the three bases of their context."""
        touched = np.zeros(len(positions), bool)
        spanned = range(contigs[0], contigs[-1] + 1) if len(contigs) else ()
        for contig in filter(self._variants.__contains__, spanned):
            own = slice(*contigs.searchsorted([contig, contig + 1]))
            firsts = positions[own] - np.where(contexts[own] == IN_GCH, 1, 2 * bottom[own])
            starts, ends = self._variants[contig]
            touched[own] = starts.searchsorted(firsts + 3) > ends.searchsorted(firsts, "right")
        return touched


def _judge(counts: Records) -> tuple[Records, Records, Bytes]:
    """Give the calls that stand, and the flags. Few cytosines have any evidence against them."""
    calls = [counts[name].copy() for name in _CALLS]
    flags = np.zeros(len(counts), np.uint8)
    doubted = np.flatnonzero(counts["altered"] | counts["facing_t"] | counts["under_primer"])
    own = counts[doubted]
    depth = own["methylated"] + own["unmethylated"]
    near_ends = own["end_methylated"] + own["end_unmethylated"]
    primed, read_within = under_primer(depth, near_ends, own["under_primer"])
    # Only the other strand can tell a T from a converted C.
    misled = are_many(own["facing_t"], own["facing"], own["facing"])
    altered = are_many(own["altered"], depth + own["altered"], depth)
    flags[doubted] = Flag.VARIANT * (misled | altered) | Flag.PRIMER * (primed & ~read_within)
    for column, name in zip(calls, _CALLS, strict=True):
        column[doubted] = (own[name] - own[f"end_{name}"] * read_within) * ~misled
    return calls[0], calls[1], flags


def _complete(samples: pl.Series, rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(
        pl.col(_CALLS).cast(pl.Int64),
        sample=samples.gather(rows["sample"]),
        strand=names(["+", "-"]).gather(rows["strand"]),
        context=names(CONTEXTS).gather(rows["context"]),
        flags=spelt_flags().gather(rows["flags"]),
    ).with_columns(level=level_of())


def lacks_gpcs(tally: Tally, targets: Targets, options: CallOptions) -> bool:
    """Tell whether a sample has proved footprinted, though its first reads did not show it."""
    # Reads that may be of either strand give no GpCs.
    if any(profile.either_strand for profile in tally.profiles.values()):
        return False
    spike_in = np.zeros(len(targets.amplicons), bool)
    for name in options.spike_ins.values():
        spike_in |= targets.named(name)
    footprinted = find_footprinted(tally.counts.amplicons, ~spike_in)
    return bool(tally.counts.lacking_gpcs[footprinted].any())
