"""Pools whose barcodes follow an adapter and a flank. All reads are simulated."""

import gzip
import logging
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from molecules import as_reads, between_primers, converted, random_dna, write_fasta, write_fastq

import bisulfy
from bisulfy.core.dna import reverse_complement
from bisulfy.core.samples import Member
from bisulfy.prepare.demultiplex import AMBIGUOUS_BARCODE, NO_BARCODE, Demultiplexer
from bisulfy.prepare.nanopore import find_kit_barcodes, learn_kit

BARCODES = [random_dna(24, seed).encode() for seed in range(96)]
GENE = between_primers(random_dna(250, 100))
UNMETHYLATED, METHYLATED = (converted(GENE, state).encode() for state in (False, True))
LEAD = b"CAGTTACGTATTGCTAAGGTTAA"


@pytest.fixture
def pool_reads(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    from benchmarks.nanopore import pool_reads

    return lambda *design: pool_reads(np.random.default_rng(1), *design)


def batch(texts):
    return as_reads([text.decode() for text in texts])


def splitter(texts, listed=BARCODES, errors=1):
    """Give a pool's splitter, once it has seen `texts`, and whether it found an adapter."""
    members = [Member(n, *barcodes.decode().split()) for n, barcodes in enumerate(listed)]
    demultiplexer = Demultiplexer(members, errors, [f"s{n}" for n in range(len(listed))])
    return demultiplexer, demultiplexer.look_for_adapter(batch(texts))


def samples_of(texts, listed=BARCODES, errors=1):
    return splitter(texts, listed, errors)[0].split(batch(texts))[1]


def at_both_ends(samples, insert=UNMETHYLATED):
    return [(BARCODES[sample], insert, BARCODES[sample]) for sample in samples]


@pytest.mark.parametrize("kit", ["native", "pcr"])
@pytest.mark.parametrize(("error_rate", "least"), [(0.05, 0.99), (0.1, 0.96)])
def test_nearly_all_reads_are_assigned_and_none_wrongly(pool_reads, kit, error_rate, least):
    truth = np.arange(3000) % 96
    texts = pool_reads(kit, at_both_ends(truth), error_rate)
    # The sheet lacks a third of the barcodes, and lists every other one the wrong way round.
    listed = [reverse_complement(b) if n % 2 else b for n, b in enumerate(BARCODES[:64])]
    samples = samples_of(texts, listed)
    assert ((samples == truth) | (samples < 0)).all()
    assert (samples == truth)[truth < 64].mean() > least


def test_each_end_counts_and_two_samples_make_a_chimera(pool_reads):
    a, b, c, d = BARCODES[:4]
    ends = [(a, b""), (b"", a), (b, c), (c, b), (b, d), (b"", b"")]
    texts = [LEAD + x + UNMETHYLATED + reverse_complement(LEAD + y) for x, y in ends]
    expected = [0, 0, 1, 1, AMBIGUOUS_BARCODE, NO_BARCODE]
    assert samples_of(texts, [a, b + b" " + c, d]).tolist() == expected


@pytest.mark.parametrize("insert", [UNMETHYLATED, UNMETHYLATED[:60]], ids=["long", "short"])
def test_the_barcodes_and_all_beyond_them_are_cut_off(insert):
    texts = [LEAD[n:] + b + insert + reverse_complement(LEAD + b) for n, b in enumerate(BARCODES)]
    demultiplexer, _ = splitter(texts[:12])
    reads, samples = demultiplexer.split(batch([text.lower() for text in texts]))
    assert samples.tolist() == list(range(96))
    spans = zip(reads.starts, reads.ends, strict=True)
    assert {reads.bases[start:end].tobytes() for start, end in spans} == {insert.lower()}


def test_methylation_has_no_say_even_where_the_amplicon_resembles_a_barcode(pool_reads):
    # Only the unmethylated amplicon comes within three errors of the last barcode.
    place = next(at for at in range(30, 60) if GENE[at : at + 24].count("CG") >= 2)
    lookalike = bytearray(UNMETHYLATED[place : place + 24])
    for at in [at for at in range(24) if GENE[place + at] == "A"][:3]:
        lookalike[at] = ord("C")
    listed = [*BARCODES[:12], bytes(lookalike)]
    ends = [
        (BARCODES[n % 12], BARCODES[n % 12] * (n % 3 > 0))[:: n % 2 * 2 - 1] for n in range(900)
    ]
    unmethylated, methylated = (
        samples_of(pool_reads("native", [(x, insert, y) for x, y in ends], 0), listed)
        for insert in (UNMETHYLATED, METHYLATED)
    )
    assert (unmethylated == methylated).all()
    assert not np.isin(unmethylated, [12, AMBIGUOUS_BARCODE]).any()


def distance(barcode, text):
    """The least edit distance of a barcode from any stretch of `text`."""
    row = np.zeros(len(text) + 1, int)
    places = np.arange(len(row))
    for number, letter in enumerate(barcode, start=1):
        diagonal = row[:-1] + (np.frombuffer(text, np.uint8) != letter)
        row = np.append(number, np.minimum(diagonal, row[1:] + 1))
        row = np.minimum.accumulate(row - places) + places
    return row.min()


def test_the_search_agrees_with_aligning_every_barcode(pool_reads):
    texts = pool_reads("native", at_both_ends(np.arange(150) % 6), 0.1)
    reads = batch([*texts, b"", b"N", b"N" * 400, BARCODES[0][:9]])
    index = learn_kit(BARCODES[:6], reads, exact=False)
    hits = find_kit_barcodes(index, reads.bases, reads.starts, reads.ends, backward=False)
    assert (hits.barcodes[len(texts) :] == NO_BARCODE).all()
    for text, found, errors in zip(texts, hits.barcodes, hits.errors, strict=False):
        distances = [distance(barcode, text[:150]) for barcode in BARCODES[:6]]
        if found >= 0 or min(distances) <= 2:
            assert (found, errors) == (np.argmin(distances), min(distances))


def test_two_barcodes_that_are_nearly_as_near_make_a_tie():
    first = BARCODES[0]
    second = first[:18] + reverse_complement(first[18:21])[::-1] + first[21:]
    between = second[:19] + first[19:]
    texts = [LEAD + barcode + UNMETHYLATED for barcode in (first, second, between)]
    assert samples_of(texts, [first, second]).tolist() == [0, 1, AMBIGUOUS_BARCODE]


def test_no_barcode_errors_means_none_here_too():
    texts = [LEAD + b + UNMETHYLATED for b in (*BARCODES[:3], b"N" + BARCODES[0][1:])]
    assert samples_of(texts).tolist() == [0, 1, 2, 0]
    assert samples_of(texts, errors=0).tolist() == [0, 1, 2, NO_BARCODE]


@pytest.mark.parametrize("before", [b"", b"TCAG", b"GT"])
def test_a_pool_with_barcodes_at_the_start_is_split_as_ever(before):
    # Most reads have no barcode, and a few have one further in.
    texts = [before + barcode + UNMETHYLATED for barcode in BARCODES] + [UNMETHYLATED] * 400
    texts += [LEAD + barcode + UNMETHYLATED for barcode in BARCODES[:20]]
    demultiplexer, has_adapter = splitter(texts)
    assert not has_adapter
    assert demultiplexer.split(batch(texts))[1].tolist() == [*range(96), *[NO_BARCODE] * 420]


@pytest.mark.parametrize("kit", ["native", "pcr"])
def test_call_needs_only_the_barcodes(pool_reads, tmp_path, caplog, kit):
    levels = [0.1, 0.5, 0.9]
    molecules = [
        (BARCODES[sample], METHYLATED if n < 300 * level else UNMETHYLATED, BARCODES[sample])
        for n in range(300)
        for sample, level in enumerate(levels)
    ]
    texts = [text.decode() for text in pool_reads(kit, molecules, 0.05)]
    # As a sequencer leaves them: several files, of which the first has next to nothing.
    files = [write_fastq(tmp_path / "pass_0.fastq", [GENE]), tmp_path / "pass_1.fastq.gz"]
    files[1].write_bytes(gzip.compress(write_fastq(tmp_path / "plain", texts).read_bytes()))
    sheet = pd.DataFrame(
        [(f"s{n}", str(file), BARCODES[n].decode()) for n in range(3) for file in files],
        columns=["sample", "reads", "barcode"],
    )
    reference = write_fasta(tmp_path / "ref.fa", gene=GENE)
    with caplog.at_level(logging.INFO, "bisulfy"):
        result = bisulfy.call(reference, samples=sheet)
    assert "as in nanopore reads" in caplog.text
    assert (result.samples.used > 285).all()
    assert result.amplicons.level.to_numpy() == pytest.approx(levels, abs=0.025)
    assert result.sites["flags"].isna().all()
    again = bisulfy.call(reference, samples=sheet, options=bisulfy.CallOptions(batch_size=37))
    assert again.sites.equals(result.sites)
