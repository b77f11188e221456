"""A genome's calls go by way of the disk, and must come out as a panel's do."""

import pickle
import random

import pandas as pd
import pytest
from molecules import (
    between_primers,
    converted,
    cpgs,
    random_dna,
    reverse_complement,
    write_fasta,
    write_fastq,
)
from sheared import GENOME, misread, sequenced, sheared

import bisulfy
from bisulfy.calling import site_counts
from bisulfy.libraries import bins
from bisulfy.pipeline import call as calling
from bisulfy.pipeline import inputs
from bisulfy.results import long_table
from bisulfy.targets import sites
from bisulfy.targets.amplicons import load_targets

PRODUCT = between_primers(random_dna(150, 3))
CONTIGS = {
    "one": GENOME[:12_000],
    "unread": random_dna(5_000, 1),
    "two": GENOME[12_000:],
    "spike": random_dna(1_000, 2),
    "gene": random_dna(300, 4) + PRODUCT + random_dna(300, 5),
}
BARCODES = {"pooled": "ACGTACGTAC", "failed": "TTGCATGCAA", "empty": "GGATCCGGTT"}


@pytest.fixture
def tiny_pieces(monkeypatch):
    """Makes a genome of a small reference, and cuts all that is cut into many pieces."""
    monkeypatch.setattr(inputs, "_LONGEST_TARGET", 10_000)
    monkeypatch.setattr(site_counts, "_STRETCH_BITS", 8)
    monkeypatch.setattr(site_counts, "_RUN_KEYS", 3_000)
    monkeypatch.setattr(sites, "_PIECE_BASES", 101)
    monkeypatch.setattr(long_table, "PIECE_ROWS", 200)
    monkeypatch.setattr(bins, "_HELD_BYTES", 50_000)


@pytest.fixture
def study(tmp_path):
    """Calls a sheared sample in two files, a pool of three samples, and a PCR product."""

    def pair(name, molecules, barcodes=None):
        firsts, seconds = (misread(reads, 0.005, 1) for reads in sequenced(molecules))
        if barcodes:
            firsts = [barcode + read for barcode, read in zip(barcodes, firsts, strict=True)]
        files = [tmp_path / f"{name}_R{mate}.fastq" for mate in (1, 2)]
        return [str(write_fastq(*mate)) for mate in zip(files, (firsts, seconds), strict=True)]

    mutated = GENOME.replace("AACGT", "AACAT")
    molecules = sheared(900, 0.7, 1, mutated) + sheared(80, 0, 2, CONTIGS["spike"])
    random.Random(1).shuffle(molecules)
    unconverted = [molecule.replace("AT", "AC", 2) for molecule in sheared(150, 0.5, 4)]
    pool = pair(
        "pool",
        sheared(400, 0.2, 3) + unconverted,
        [BARCODES["pooled"]] * 400 + [BARCODES["failed"]] * 150,
    )
    rows = [
        ("sheared", *pair("first", molecules), None, None),
        *(
            (name, *pool, code, "1" if name == "failed" else None)
            for name, code in BARCODES.items()
        ),
        ("pcr", *pair("pcr", [converted(PRODUCT, n % 4 > 0) for n in range(400)]), None, None),
        ("sheared", *pair("second", molecules[:300]), None, None),
    ]
    sheet = pd.DataFrame(rows, columns=["sample", "reads", "reads2", "barcode", "expected"])
    reference, vcf = write_fasta(tmp_path / "ref.fa", **CONTIGS), tmp_path / "known.vcf"
    vcf.write_text(
        "##fileformat=VCFv4.2\n#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\n"
        f"two\t{cpgs(CONTIGS['two'])[70]}\t.\tC\tA\t.\t.\t.\n"
    )

    def run(batch_size=1_000, **arguments):
        options = bisulfy.CallOptions(conversion_control="spike", batch_size=batch_size)
        return bisulfy.call(reference, samples=sheet, variants=vcf, options=options, **arguments)

    return run


def test_a_genome_has_the_rows_of_a_panel_that_were_read(study, request):
    panel = study()
    request.getfixturevalue("tiny_pieces")
    genome = study()

    def with_calls(result):
        return result.sites.dropna(subset="level").reset_index(drop=True)

    assert set(genome.sites["sample"]) == {"sheared", "pooled", "failed", "pcr"}
    assert "unread" not in set(genome.sites.contig)
    flags = set(genome.sites["flags"].dropna().str.split(",").explode())
    assert flags >= {"variant", "spike_in", "failed_sample"}
    pd.testing.assert_frame_equal(with_calls(genome), with_calls(panel))
    for table in ("samples", "distributions", "cycles", "pools"):
        pd.testing.assert_frame_equal(getattr(genome, table), getattr(panel, table))
    columns = ["sample", "amplicon", "depth", "level"]
    pd.testing.assert_frame_equal(genome.amplicons[columns], panel.amplicons[columns])
    assert genome.patterns.empty
    assert genome.amplicons.divergent.isna().all()

    # The product's reads are not taken for copies of one molecule.
    pcr = with_calls(genome).query("sample == 'pcr'")
    assert pcr.pos.tolist() == [300 + pos for pos in cpgs(PRODUCT)]
    assert pcr.level.to_numpy() == pytest.approx(0.75, abs=0.02)
    assert (pcr.methylated > 280).all()


def test_a_panel_too_large_for_memory_still_has_every_row(study, monkeypatch):
    held = study()
    monkeypatch.setattr(site_counts, "_PANEL_CELLS", 100)
    monkeypatch.setattr(site_counts, "_STRETCH_BITS", 9)
    filed = study()
    for table in ("sites", "samples", "amplicons", "patterns", "distributions"):
        pd.testing.assert_frame_equal(getattr(filed, table), getattr(held, table))


def test_a_genome_gives_the_same_bytes_however_the_work_is_cut(
    study, tiny_pieces, tmp_path, monkeypatch
):
    def on_two_workers(job, *_):
        totals = job.stages.new_totals()
        for part in range(2):
            sources = range(part, len(job.aligned), 2)
            gathered = pickle.loads(pickle.dumps(job)).gather(sources, 1, lambda _: None)
            totals.absorb(pickle.loads(pickle.dumps(gathered.pack())))
        return totals

    def tables(name, **arguments):
        study(output=tmp_path / name, **arguments)
        return {path.name: path.read_bytes() for path in (tmp_path / name).glob("*.tsv")}

    monkeypatch.setattr(calling, "count_on_cluster", on_two_workers)
    whole = tables("whole", threads=1)
    assert tables("threads", threads=3, batch_size=70) == whole
    assert tables("workers", scheduler="stand-in", batch_size=70) == whole


def test_a_genome_without_a_read_has_an_empty_table(call, tiny_pieces):
    result = call(GENOME, [])
    assert result.sites.empty
    assert result.distributions.to_numpy().tolist() == [["s_R1", "depth", 0, len(cpgs(GENOME))]]


@pytest.mark.parametrize(("lengths", "genome"), [([1_000_001], True), ([1_000_000, 900], False)])
def test_raw_reads_are_of_a_genome_if_one_sequence_is_long(call, lengths, genome):
    first, *others = lengths
    gene = random_dna(400, 4)
    others = {f"other{n}": "AT" * (length // 2) for n, length in enumerate(others)}
    result = call({"gene": gene.ljust(first, "N"), **others}, [converted(gene)[:200]])
    assert result.sites.pos.tolist() == [pos for pos in cpgs(gene) if pos <= 200 or not genome]


def test_the_reference_is_held_once_also_by_a_worker(tmp_path, tiny_pieces):
    contigs = {**CONTIGS, "coded": "ATCRTTCGA", "reversed": reverse_complement(GENOME)}
    loaded = load_targets(write_fasta(tmp_path / "ref.fa", **contigs))
    pickled = pickle.dumps((loaded, sites.SiteIndex.of(loaded).panel))
    assert len(pickled) < 1.1 * sum(map(len, contigs.values()))
    targets, panel = pickle.loads(pickled)
    assert targets == loaded
    assert all(locus.bases.obj is panel.bases for locus in targets.loci)
    ranks, positions = panel.in_contigs(sites.SiteIndex.of(targets).cpgs)
    assert list(zip(ranks, positions + 1, strict=True)) == [
        (rank, pos)
        for rank, bases in enumerate(contigs.values())
        for pos in cpgs(bases.replace("R", "G"))
    ]
