"""Adds the targets' copies in a genome to the loci, so that the copies take their own reads."""

import hashlib
import json
import logging
from itertools import accumulate
from pathlib import Path

from bisulfy.core.arrays import StrPath
from bisulfy.core.cache import cached, content_digest
from bisulfy.core.dna import Strand
from bisulfy.core.guards import file_state, refuse_if_changed
from bisulfy.core.messages import progress
from bisulfy.targets import copies
from bisulfy.targets.amplicons import PADDING, merge_spans, padded
from bisulfy.targets.panel import Locus, Targets
from bisulfy.targets.reference import read_regions

# A smaller reference is searched in about the time that it takes to read.
MIN_CACHED_BASES = 20_000_000
MAX_DECOY_BASES = 20_000_000

log = logging.getLogger(__name__)


def add_decoys(targets: Targets, reference: StrPath) -> Targets:
    """Give each copy a locus without amplicons, or widen the locus that it touches."""
    genome = sum(targets.contig_lengths.values())
    if genome == sum(len(locus.bases) for locus in targets.loci):
        return targets
    if genome < MIN_CACHED_BASES:
        return targets.with_loci(_loci_with_copies(targets, reference))

    def search() -> bytes:
        log.info(
            "Searching the genome for copies of the targets. The result is kept for next time."
        )
        return _dump(_loci_with_copies(targets, reference))

    return targets.with_loci(_load(cached("decoys", _key(targets, reference), search)))


def _loci_with_copies(targets: Targets, reference: StrPath) -> list[Locus]:
    state = file_state(reference)
    with progress("Finding copies", sum(targets.contig_lengths.values())) as advance:
        found = copies.find_copies(targets, reference, advance)
    if not found:
        return targets.loci
    totals = accumulate(copy.end - copy.start + 2 * PADDING for copy in found)
    kept = [copy for copy, total in zip(found, totals, strict=True) if total <= MAX_DECOY_BASES]
    spans = merge_spans(
        [(locus.contig, locus.start, locus.end) for locus in targets.loci]
        + [(copy.contig, *padded(copy.start, copy.end)) for copy in kept]
    )
    _, loci = read_regions(reference, lambda name: spans.get(name, []))
    refuse_if_changed(reference, state)
    return loci


def _key(targets: Targets, reference: StrPath) -> bytes:
    """Sum up all that the result depends on: the genome, the panel, and our way to search."""
    code = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    loci = [(locus.contig, locus.start, locus.end) for locus in targets.loci]
    amplicons = [(amplicon.locus, amplicon.start, amplicon.end) for amplicon in targets.amplicons]
    panel = json.dumps([loci, amplicons]).encode()
    return content_digest(reference) + hashlib.sha256(code).digest() + panel


def _dump(loci: list[Locus]) -> bytes:
    rows = [
        (at.contig, at.start, str(at.bases, "ascii"), at.converted, at.coded_cpgs) for at in loci
    ]
    return json.dumps(rows).encode()


def _load(stored: bytes) -> list[Locus]:
    return [
        Locus(
            contig, start, bases.encode(), None if strand is None else Strand(strand), tuple(cpgs)
        )
        for contig, start, bases, strand, cpgs in json.loads(stored)
    ]
