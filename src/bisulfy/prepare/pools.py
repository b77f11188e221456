"""Finds the pools that read groups make, and readies the splitting of every pool."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from bisulfy.core.arrays import Ints
from bisulfy.core.batches import NO_STRINGS, Alignments, Reads
from bisulfy.core.dna import as_array
from bisulfy.core.errors import InputError
from bisulfy.core.messages import name_some
from bisulfy.core.samples import Member, Run, Sample, Source
from bisulfy.formats.bam.dialects import samples_of_read_groups
from bisulfy.formats.keys import Vocabulary
from bisulfy.formats.reads.batching import read_chunks
from bisulfy.formats.reads.sources import HTS_KINDS, ReadsSource, reading_ahead
from bisulfy.prepare.demultiplex import NO_BARCODE, Demultiplexer

# Takes a batch of reads or alignments, and gives it back with each fragment's sample.
Splitter = Callable[[Any], tuple[Reads | Alignments, Ints]]

# The start of a pool that is searched for unlisted barcodes, however the run is cut into batches.
_SAMPLED_BATCHES = 5
_SAMPLED_BATCH_SIZE = 10_000
# So many reads of a pool tell whether its barcodes follow an adapter.
_GLANCE_READS = 2_000

log = logging.getLogger(__name__)


def split_by_read_groups(run: Run) -> Run:
    """Make a pool of each file whose read groups name several samples.

    Such files share the samples that they name alike, as lanes do. Any other file keeps the name
    that it has, since a lone SM is often a default that every file of a study bears.
    """
    numbers: dict[str, int] = {}
    is_from_groups: dict[str, bool] = {}
    sources = []
    for source in run.sources:
        groups = _samples_within(source)
        own_name = run.samples[source.members[0].sample].name
        names: list[tuple[str | None, str]] = [*groups.items()] or [(None, own_name)]
        for _, name in names:
            numbers.setdefault(name, len(numbers))
            if is_from_groups.setdefault(name, bool(groups)) != bool(groups):
                problem = f"{name!r} would be the sample of both a file and a read group"
                raise InputError(source.path, f"{problem}; rename the file, or leave one out")
        members = (Member(numbers[name], read_group=group) for group, name in names)
        sources.append(replace(source, members=tuple(members)))
    return Run([Sample(name) for name in numbers], sources)


def _samples_within(source: Source) -> dict[str, str]:
    if ReadsSource(source.path).kind not in HTS_KINDS:
        return {}
    groups = samples_of_read_groups(source.path)
    if len(names := list(dict.fromkeys(groups.values()))) < 2:
        return {}
    message = "The read groups of %s are %d samples: %s. To make them one, give --samples."
    log.info(message, source.path, len(names), name_some(names))
    return groups


def pool_splitters(run: Run, barcode_errors: int) -> dict[tuple[Member, ...], Splitter]:
    """Give a splitter for each pool, by its members. The lanes of a pool share theirs."""
    names = [sample.name for sample in run.samples]
    splitters: dict[tuple[Member, ...], Splitter] = {}
    for members in dict.fromkeys(source.members for source in run.sources if source.pooled):
        if groups := {member.read_group: member.sample for member in members if member.read_group}:
            splitters[members] = partial(_split_groups, Vocabulary(groups, NO_BARCODE))
            continue
        demultiplexer = Demultiplexer(members, barcode_errors, names)
        lanes = [source for source in run.sources if source.members == members]
        with reading_ahead():
            if not _follows_adapter(demultiplexer, lanes) and barcode_errors:
                demultiplexer.look_for_unlisted(
                    _heads(lanes, _SAMPLED_BATCHES, _SAMPLED_BATCH_SIZE)
                )
        splitters[members] = demultiplexer.split
    return splitters


def _follows_adapter(demultiplexer: Demultiplexer, lanes: Sequence[Source]) -> bool:
    if not demultiplexer.could_be_nanopore or any(lane.mate_path for lane in lanes):
        return False
    # A nanopore run comes as many files, of which the first may be nearly empty.
    texts: list[bytes] = []
    for reads in _heads(lanes, 1, _GLANCE_READS):
        if reads.mates > 1:
            return False
        spans = zip(reads.starts.tolist(), reads.ends.tolist(), strict=True)
        texts += (reads.bases[start:end].tobytes() for start, end in spans)
        if len(texts) >= _GLANCE_READS:
            break
    bases, edges = as_array(b"".join(texts)), np.cumsum([0, *map(len, texts)])
    return demultiplexer.look_for_adapter(Reads(bases, bases, edges[:-1], edges[1:], 1))


def _heads(lanes: Sequence[Source], batches: int, size: int) -> Iterator[Reads]:
    for lane in lanes:
        chunks = read_chunks(lane.path, lane.mate_path, size, pooled=True)
        with closing(chunks):
            yield from (chunk.parse() for chunk in islice(chunks, batches))


def _split_groups(
    samples: Vocabulary, batch: Reads | Alignments
) -> tuple[Reads | Alignments, Ints]:
    """Split by RG tags. A read of no listed group is no one's, like one without a barcode."""
    if isinstance(batch, Alignments):
        return batch._replace(read_groups=None), samples.look_up(batch.read_groups or NO_STRINGS)
    # The tag ends each unaligned read's name, after a tab.
    text, _, ends = batch.names
    tabs = np.flatnonzero(text == ord("\t"))
    starts = tabs[tabs.searchsorted(ends) - 1] + len("\tRG:Z:")
    return batch, samples.look_up(batch.names._replace(starts=starts))
