"""Turns a reference and a list of amplicons into the targets that reads are aligned to."""

import sys
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from bisulfy.align.placing import Placed, fit_to_primers, place_regions
from bisulfy.arrays import StrPath
from bisulfy.errors import InputError
from bisulfy.formats.amplicons import read_amplicons
from bisulfy.formats.contigs import Excerpts, contig_key, match_contigs
from bisulfy.formats.reference import read_contigs
from bisulfy.formats.regions import Span, is_longer, read_regions
from bisulfy.formats.tables import TableSource, row_error, source_name
from bisulfy.targets import Amplicon, Locus, Targets

MAX_TARGET_BASES = 100_000_000
# Reads may overhang their amplicon by this much and still align.
PADDING = 150
# Primers may lie this far outside the coordinates that come with them.
PRIMER_REACH = 300


def load_targets(
    reference: StrPath,
    amplicons: "TableSource | None" = None,
    *,
    limit: int | None = MAX_TARGET_BASES,
    whole: Collection[str] = (),
) -> Targets:
    """Read the targets: the listed amplicons, or without a list each sequence of the reference.

    Contigs in `whole`, such as a spike-in, are targets even if the list has nothing on them.
    """
    if amplicons is None:
        targets = _whole_sequences(reference, limit)
        match_contigs(whole, targets.contig_lengths, reference)
        return targets
    regions = place_regions(reference, read_amplicons(amplicons), amplicons)
    if limit is not None:
        _check_size(regions, limit, amplicons)
    lengths, windows = _read_around(reference, regions, whole)
    if moved := _moved_to_excerpts(regions, lengths):
        regions = moved
        lengths, windows = _read_around(reference, regions, whole)
    regions = _on_reference(regions, lengths, amplicons)
    listed = {region.contig for region in regions}
    regions += [
        Placed(name, name, 0, lengths[name])
        for name in match_contigs(whole, lengths, reference).values()
        if name not in listed
    ]
    regions = [
        fit_to_primers(region, windows.cut(region.contig, *_reach(region)), amplicons)
        if any(region.primers)
        else region
        for region in regions
    ]
    return _targets(regions, windows, lengths)


class _Windows:
    """Stretches of the reference, from which smaller ones are cut."""

    def __init__(self, loci: Iterable[Locus]) -> None:
        self._loci = {(locus.contig, locus.start): locus for locus in loci}
        self._keys = sorted(self._loci)

    def cut(self, contig: str, start: int, end: int) -> Locus:
        """Give a span, or as much of it as the contig has."""
        start = max(start, 0)
        locus = self._loci[self._keys[bisect_right(self._keys, (contig, start)) - 1]]
        bases = locus.bases[start - locus.start : end - locus.start]
        return Locus(contig, start, bases, locus.converted)


def _whole_sequences(reference: StrPath, limit: int | None) -> Targets:
    if limit is not None and is_longer(reference, limit):
        raise InputError(
            reference,
            f"has over {limit:,} bases, too many to align to; give the regions that you sequenced "
            "as a BED file with --amplicons, or give reads that are already aligned, as a BAM file",
        )
    loci = [Locus(found.name, 0, found.bases, found.converted) for found in read_contigs(reference)]
    lengths = {locus.contig: len(locus.bases) for locus in loci}
    amplicons = [
        Amplicon(name, number, 0, length, 0, length)
        for number, (name, length) in enumerate(lengths.items())
    ]
    return Targets(loci, amplicons, lengths)


def _check_size(regions: list[Placed], limit: int, source: TableSource) -> None:
    if sum(region.end - region.start for region in regions) <= limit:
        return
    spans = _merged((region.contig, region.start, region.end) for region in regions)
    total = sum(end - start for merged in spans.values() for start, end in merged)
    if total > limit:
        raise InputError(
            source_name(source),
            f"covers {total:,} bases, over the limit of {limit:,}; list fewer regions, or give "
            "reads that are already aligned, as a BAM file",
        )


def _reach(region: Placed) -> Span:
    reach = PRIMER_REACH if any(region.primers) else 0
    return region.start - reach, region.end + reach


def _read_around(
    reference: StrPath, regions: list[Placed], whole: Collection[str]
) -> tuple[dict[str, int], _Windows]:
    """Read all that the regions may need, under any spelling of their contigs, in one pass."""
    padded = [(contig_key(region.contig), *_padded(*_reach(region))) for region in regions]
    spans = _merged(padded + [(contig_key(name), 0, sys.maxsize) for name in whole])
    lengths, loci = read_regions(reference, lambda name: spans.get(contig_key(name), []))
    return lengths, _Windows(loci)


def _moved_to_excerpts(regions: list[Placed], lengths: Mapping[str, int]) -> list[Placed] | None:
    """Restate genome positions for a reference whose sequences were cut from that genome."""
    excerpts = Excerpts(lengths)
    if not excerpts:
        return None

    def move(region: Placed) -> Placed:
        overlaps = [
            (max(start, region.start) - min(end, region.end), end - start, name, start)
            for name, start, end in excerpts.on(region.contig)
            if start < region.end and end > region.start
        ]
        if region.contig in lengths or not overlaps:
            return region
        *_, name, offset = min(overlaps)
        end = min(region.end - offset, lengths[name])
        return region._replace(contig=name, start=max(region.start - offset, 0), end=end)

    return [move(region) for region in regions]


def _on_reference(
    regions: list[Placed], lengths: Mapping[str, int], source: TableSource
) -> list[Placed]:
    names = match_contigs((region.contig for region in regions), lengths, source_name(source))
    for region in regions:
        if region.end > (length := lengths[names[region.contig]]):
            problem = f"{region.name!r} ends at {region.end:,}, but {region.contig} at {length:,}"
            raise row_error(source, region.line, f"{problem}; check the genome build")
    if all(name == known for name, known in names.items()):
        return regions
    return [region._replace(contig=names[region.contig]) for region in regions]


def _targets(regions: list[Placed], windows: _Windows, lengths: dict[str, int]) -> Targets:
    order = {name: number for number, name in enumerate(lengths)}
    regions = sorted(regions, key=lambda region: (order[region.contig], region.start, region.end))
    spans = _merged((region.contig, *_padded(region.start, region.end)) for region in regions)
    loci = [windows.cut(contig, *span) for contig, merged in spans.items() for span in merged]
    starts = [(order[locus.contig], locus.start) for locus in loci]
    amplicons = []
    for name, contig, start, end, _, _, insert in regions:
        locus = bisect_right(starts, (order[contig], start)) - 1
        amplicons.append(Amplicon(name, locus, start, end, *(insert or (start, end))))
    return Targets(loci, amplicons, lengths)


def _padded(start: int, end: int) -> Span:
    return max(start - PADDING, 0), end + PADDING


def _merged(spans: Iterable[tuple[str, int, int]]) -> dict[str, list[Span]]:
    """Join the spans of each contig where they overlap or touch."""
    by_contig = defaultdict(list)
    for contig, start, end in spans:
        by_contig[contig].append((start, end))
    merged: dict[str, list[Span]] = {}
    for contig, own in by_contig.items():
        joined = merged[contig] = []
        for start, end in sorted(own):
            if joined and start <= joined[-1][1]:
                joined[-1] = joined[-1][0], max(joined[-1][1], end)
            else:
                joined.append((start, end))
    return merged
