"""Gives a CRAM file the user's reference and no other, and tells when that is the wrong one."""

import hashlib
import os
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from bisulfy.core.guards import file_state
from bisulfy.formats.contigs import contig_key
from bisulfy.formats.reference import read_records as read_fasta

if TYPE_CHECKING:
    from pysam import AlignmentFile

# htslib looks for a contig that its FASTA lacks at the header's UR, which may be any address. So
# such a contig is there all the same, as this.
_ABSENT_CONTIG = b"N"
# htslib's bits for a record's flag and contig, which it can decode without a reference.
_FLAG_AND_CONTIG = "required_fields=0x6"
_HASHED_BASES = 1 << 24


def copy_of_reference(reference: Path | None, contigs: Collection[str], scratch: Path) -> Path:
    """Give a FASTA file with a CRAM's `contigs`.

    It is a copy, as htslib takes fewer forms than we do, and needs an index beside the file. Files
    with the same contigs share one, which stays in `scratch`.
    """
    names = sorted(contigs)
    key = repr((names, reference and file_state(reference)))
    folder = scratch / f"reference-{hashlib.sha256(key.encode()).hexdigest()[:16]}"
    copy = folder / "reference.fa"
    if not copy.exists():
        with TemporaryDirectory(dir=scratch) as own:
            unfinished = Path(own, "unfinished")
            unfinished.mkdir()
            _copy_reference(reference, names, unfinished / copy.name)
            try:
                unfinished.rename(folder)
            except OSError:
                # Another worker may have been quicker.
                if not copy.exists():
                    raise
    return copy


def _copy_reference(reference: Path | None, names: list[str], copy: Path) -> None:
    """Write each contig on one line, under the spelling that `names` has, and index them."""
    absent, spellings = dict.fromkeys(names), {contig_key(name): name for name in names}
    with copy.open("wb") as fasta, Path(f"{copy}.fai").open("w", encoding="utf-8") as index:

        def write(name: str, pieces: Iterable[bytes]) -> None:
            fasta.write(f">{name}\n".encode())
            start = fasta.tell()
            fasta.writelines(pieces)
            length = fasta.tell() - start
            fasta.write(b"\n")
            print(name, length, start, length, length + 1, sep="\t", file=index)

        for ours, pieces in read_fasta(reference) if reference else ():
            name = ours if ours in absent else spellings.get(contig_key(ours), ours)
            absent.pop(name, None)
            write(name, pieces)
        for name in absent:
            write(name, [_ABSENT_CONTIG])


def undecodable_contig(file: "AlignmentFile") -> str | None:
    """Say which contig with reads is not as the header has it. If none, the file is damaged."""
    from pysam import AlignmentFile

    if not file.reference_filename:
        return None
    fasta, checked = os.fsdecode(file.reference_filename), {-1}
    with (
        suppress(OSError, ValueError),
        AlignmentFile(
            os.fsdecode(file.filename), reference_filename=fasta, format_options=[_FLAG_AND_CONTIG]
        ) as again,
    ):
        for record in again.fetch(until_eof=True):
            if record.reference_id not in checked:
                checked.add(record.reference_id)
                if fault := _difference(file, file.references[record.reference_id], fasta):
                    return fault
    return None


def _difference(file: "AlignmentFile", name: str, fasta: str) -> str | None:
    from pysam import FastaFile

    with FastaFile(fasta) as reference:
        length, digest = reference.get_reference_length(name), hashlib.md5(usedforsecurity=False)
        if length == len(_ABSENT_CONTIG):
            return f"it has reads on {name!r}, which the reference lacks"
        for start in range(0, length, _HASHED_BASES):
            digest.update(reference.fetch(name, start, start + _HASHED_BASES).upper().encode())
    line = rf"^@SQ(?=.*\tSN:{re.escape(name)}(?:\t|$)).*\tM5:(\w+)"
    recorded = re.search(line, str(file.header), re.MULTILINE)
    if recorded and recorded[1].lower() != digest.hexdigest():
        return f"the reference has other bases in {name!r}"
    return None
