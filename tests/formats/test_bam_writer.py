import random
import re

import numpy as np
import pysam

from bisulfy.align.foreign import is_ours
from bisulfy.core.batches import NO_QUALITY
from bisulfy.formats.bam.writer import BamRows, finish_bams, write_part
from bisulfy.formats.names import safe_file_names
from bisulfy.targets.panel import Locus, Targets

GENOME = {name: "".join(random.Random(name).choices("ACGT", k=17000)) for name in ("b", "a")}
PLACES = [("b", 0, 300), ("b", 16300, 16500), ("a", 50, 200)]
TARGETS = Targets(
    [Locus(name, start, GENOME[name][start:end].encode()) for name, start, end in PLACES],
    [],
    {name: len(bases) for name, bases in GENOME.items()},
)
SAMPLES = ["007", "../x", "empty"]


def as_rows(molecules):
    """From tuples of bases, quality, locus, start, strand, reverse, sample and number."""
    bases = [molecule[0] for molecule in molecules]
    lengths = np.array([len(text) for text in bases], np.int64)
    numbers = np.array([molecule[1:] for molecule in molecules], np.int64).reshape(-1, 7).T.copy()
    quality, loci, starts, strands, reverse, samples, ordinals = numbers
    places = [(TARGETS.loci[locus], start) for locus, start in zip(loci, starts, strict=True)]
    reference = [at.bases[start:][:size] for (at, start), size in zip(places, lengths, strict=True)]
    return BamRows(
        np.frombuffer("".join(bases).encode(), np.uint8).copy(),
        quality.repeat(lengths).astype(np.uint8),
        np.frombuffer(b"".join(reference), np.uint8).copy(),
        np.full(lengths.sum(), ord("."), np.uint8),
        *(lengths.cumsum() - lengths, lengths.cumsum()),
        np.array([list(GENOME).index(at.contig) for at, _ in places], np.int64),
        np.array([at.start + start for at, start in places], np.int64),
        *(strands, reverse, samples, ordinals),
    )


def write_bams(folder, molecules, batch_size=1000):
    (folder / "bam").mkdir(parents=True)
    parts = []
    for start in range(0, len(molecules) + batch_size, batch_size):
        parts.append(folder / f"{start}.part")
        write_part(as_rows(molecules[start : start + batch_size]), parts[-1])
    finish_bams(parts, TARGETS.contig_lengths, SAMPLES, lambda name: folder / name, folder)
    return {path.name: path for path in (folder / "bam").iterdir()}


def random_molecules():
    rng = random.Random(1)
    molecules = []
    for number in range(400):
        locus, start = rng.randrange(3), rng.choice([0, 1, 2, 70])
        plain = TARGETS.loci[locus].bases[start : start + rng.randrange(200)].decode()
        bases = "".join(rng.choice("ACGTN---") if rng.random() < 0.3 else base for base in plain)
        choices = [rng.randrange(2) for _ in range(3)]
        molecules.append((bases, rng.choice([33, 70, NO_QUALITY]), locus, start, *choices, number))
    return molecules


def test_records_agree_with_the_molecules_and_with_samtools(tmp_path):
    molecules = random_molecules()
    files = write_bams(tmp_path, molecules)
    assert sorted(files) == [f"{n}.bam{s}" for n in ("007", "_._x", "empty") for s in ("", ".bai")]
    reference = tmp_path / "genome.fa"
    reference.write_text("".join(f">{name}\n{bases}\n" for name, bases in GENOME.items()))
    for sample, name in enumerate(["007.bam", "_._x.bam", "empty.bam"]):
        pysam.quickcheck(str(files[name]))
        assert is_ours(files[name])
        with pysam.AlignmentFile(files[name]) as file:
            records = [record for contig in GENOME for record in file.fetch(contig)]
        assert sorted(int(record.query_name) - 1 for record in records) == [
            molecule[-1]
            for molecule in molecules
            if molecule[-2] == sample and molecule[0].strip("-")
        ]
        for record in records:
            bases, quality, locus, start, strand, reverse, _, _ = molecules[
                int(record.query_name) - 1
            ]
            contig, origin, _ = PLACES[locus]
            assert (record.reference_name, record.flag) == (contig, 16 * strand)
            assert record.query_sequence == bases.replace("-", "")
            assert record.get_reference_positions() == [
                origin + start + column for column, base in enumerate(bases) if base != "-"
            ]
            assert re.fullmatch(r"\d+M(\d+D\d+M)*", record.cigarstring)
            assert set(record.query_qualities or [NO_QUALITY - 33]) == {quality - 33}
            assert [tag for tag, _ in record.tags] == ["NM", "MD", "XM", "XR", "XG"]
            assert record.get_tag("XG") == ["CT", "GA"][strand]
            assert (record.get_tag("XR") != record.get_tag("XG")) == reverse

        pysam.view(
            "-b",
            "-x",
            "NM,MD",
            "-o",
            str(tmp_path / "bare.bam"),
            str(files[name]),
            catch_stdout=False,
        )
        redone = tmp_path / "redone.sam"
        redone.write_text(pysam.calmd(str(tmp_path / "bare.bam"), str(reference)))
        with pysam.AlignmentFile(redone) as file:
            assert [(dict(r.tags), r.bin) for r in file] == [(dict(r.tags), r.bin) for r in records]


def test_the_bytes_do_not_depend_on_the_batch_size(tmp_path):
    one, many = (write_bams(tmp_path / str(size), random_molecules(), size) for size in (1000, 7))
    assert all(one[name].read_bytes() == many[name].read_bytes() for name in one)


def test_file_names_are_safe_and_differ_even_without_case():
    names = ["a/b", "a_b", "A_B", "..", "", "-rf", "Zoë 1.5", "x" * 300, "x" * 301]
    assert list(safe_file_names(names).values()) == [
        *("a_b~3", "a_b", "A_B~2", "__", "_", "_rf", "Zoë 1.5", "x" * 200, "x" * 200 + "~2")
    ]
