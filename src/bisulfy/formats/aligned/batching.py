"""Turns another aligner's records into batches like those of our own."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from bisulfy.batches import MAX_READ_LENGTH, Alignments
from bisulfy.errors import InputError
from bisulfy.formats import hts
from bisulfy.formats.aligned.collate import ABSENT, collate
from bisulfy.formats.aligned.cram import cram_reference
from bisulfy.formats.aligned.fragments import PlacedRecords
from bisulfy.formats.aligned.loci import LocusMap
from bisulfy.formats.aligned.records import DamagedError
from bisulfy.formats.aligned.stream import RecordStream
from bisulfy.targets import Targets


def read_alignments(
    path: Path,
    targets: Targets,
    *,
    reference: Path | None,
    min_mapq: int,
    batch_size: int,
    scratch: Path,
) -> Iterator[tuple[Alignments, float]]:
    """Give a file's fragments in batches, each with the share of the file that it took.

    Only CRAM needs `reference`. Batches of one file may differ in `mates`.
    """
    with (
        TemporaryDirectory(dir=scratch) as folder,
        hts.open_hts(path, cram_reference(path, reference, Path(folder))) as file,
    ):
        contigs = dict(zip(file.references, file.lengths, strict=True))
        # A file without reads is an empty sample, whatever contigs it lists.
        locus_map = None
        stream = RecordStream(file, path, Path(folder))
        done, given = 0.0, 0
        try:
            for records, fragments in collate(stream, Path(folder, "mates")):
                if records.lengths.max() > MAX_READ_LENGTH:
                    problem = f"has a read of over {MAX_READ_LENGTH:,} bases; filter such reads out"
                    raise InputError(path, problem)
                locus_map = locus_map or LocusMap(targets, contigs, path)
                placed = PlacedRecords(records, locus_map, min_mapq)
                for start in range(0, len(fragments), batch_size):
                    some = fragments[start : start + batch_size]
                    given += int(np.count_nonzero(some != ABSENT))
                    before, done = done, max(done, stream.share_of(given))
                    yield placed.batch(some), done - before
        except DamagedError as error:
            raise hts.damaged(path) from error


def is_ours(path: Path) -> bool:
    """Tell whether `call --bam` wrote these alignments, which then need no second look."""
    with hts.open_hts(path) as file:
        return f"\n@PG\tID:{hts.PROGRAM}\t" in str(file.header)
