"""Hands htslib the reference that it needs to decode a CRAM file."""

from pathlib import Path

from bisulfy.formats import hts
from bisulfy.formats.contigs import contig_key
from bisulfy.formats.reference import read_records


def cram_reference(path: Path, reference: Path | None, scratch: Path) -> Path | None:
    """Give a FASTA file with the contigs of `path`, if that is CRAM.

    It is a copy, as htslib takes fewer forms than we do, and writes an index beside the file.
    """
    with hts.open_hts(path) as file:
        if not file.is_cram:
            return None
        names = set(file.references)
    spellings = {contig_key(name): name for name in sorted(names)}
    copy = scratch / "reference.fa"
    with copy.open("wb") as fasta:
        for contig in read_records(reference) if reference else ():
            theirs = spellings.get(contig_key(contig.name), contig.name)
            name = contig.name if contig.name in names else theirs
            fasta.write(f">{name}\n".encode())
            fasta.writelines(contig.pieces)
            fasta.write(b"\n")
    return copy
