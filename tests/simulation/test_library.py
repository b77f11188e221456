"""The simulator against a plain reader of its own error-free reads, and against its options."""

import re
from collections import Counter
from itertools import combinations, groupby, islice

import numpy as np
import parasail
import polars as pl
import pytest

from bisulfy import OptionError, SimulateOptions
from bisulfy.simulation.design import BARCODE_DISTANCE, design_run, random_barcodes
from bisulfy.simulation.library import Sequencing
from bisulfy.simulation.panel import FLANK

ILLUMINA = {"platform": "illumina"}
PAIRED = {"platform": "illumina", "paired": True}


def other_strand(bases):
    return bases[::-1].translate(str.maketrans("ACGT", "TGCA"))


def sequence(**options):
    """Give a library, its fragments as tuples of mates, and its truth."""
    (library,) = design_run(SimulateOptions(**{"reads": 400, "targets": 4} | options))
    run = Sequencing(library, batch_bases=50_000)
    fragments = []
    for reads, _ in run:
        spans = zip(reads.starts, reads.ends, strict=True)
        texts = [reads.bases[start:end].tobytes().decode() for start, end in spans]
        fragments += zip(*[iter(texts)] * reads.mates, strict=True)
    return library, fragments, run.truth()


def plain_calls(read, loci):
    """Find an error-free read by text search, and give {(contig, pos): methylated}."""
    for locus in loci:
        reference = locus.bases.decode()
        for shown in (read, other_strand(read)):
            for conversion in ("CT", "GA"):
                start = reference.replace(*conversion).find(shown.replace(*conversion))
                if start >= 0:
                    cytosine = conversion[0]
                    return {
                        (locus.contig, cpg): base == cytosine
                        for cpg, base in enumerate(shown, start - (cytosine == "G"))
                        if reference.startswith("CG", cpg, len(reference) - FLANK) and cpg >= FLANK
                    }
    return {}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"platform": "long", "target_length": 900},
        ILLUMINA | {"read_length": 75},
        PAIRED,
        PAIRED | {"target_length": 100},
        PAIRED | {"fragment_length": 200, "target_length": 3000},
        PAIRED | {"barcodes": 2, "target_length": 400},
        {"off_target": 0.5},
    ],
    ids=str,
)
def test_truth_is_what_an_error_free_reader_reports(options):
    library, fragments, truth = sequence(error_rate=0, **options)
    skip = len(library.barcodes[0]) if library.barcodes else 0
    counts = Counter()
    for mates in fragments:
        calls = {}
        for read in mates:
            calls |= plain_calls(read[skip:], library.panel.targets.loci)
        counts.update(calls.items())
    expected = Counter()
    for row in truth.iter_rows(named=True):
        expected[(row["contig"], row["pos"]), True] = row["methylated"]
        expected[(row["contig"], row["pos"]), False] = row["unmethylated"]
    assert len(fragments) == 400
    assert counts.total() > 500
    assert counts == expected


@pytest.mark.parametrize("comethylation", [0, 0.8, 1])
def test_levels_are_as_planted_plus_failed_conversion(comethylation):
    *_, truth = sequence(reads=8000, platform="long", conversion=0.9, comethylation=comethylation)
    truth = truth.with_columns(depth=pl.sum_horizontal("methylated", "unmethylated"))
    called = truth.filter(pl.col("depth") > 0)
    expected = called["planted"] + 0.1 * (1 - called["planted"])
    assert (called["methylated"] / called["depth"] - expected).abs().max() < 0.05


@pytest.mark.parametrize(("comethylation", "agreement"), [(0, 0.5), (0.6, 0.8), (1, 1)])
def test_neighbours_agree_as_often_as_asked(comethylation, agreement):
    library, fragments, _ = sequence(
        platform="long", error_rate=0, conversion=1, level=0.5, comethylation=comethylation
    )
    patterns = [
        list(plain_calls(read, library.panel.targets.loci).values()) for (read,) in fragments
    ]
    same = np.concatenate([np.diff(np.array(pattern, int)) == 0 for pattern in patterns])
    assert same.mean() == pytest.approx(agreement, abs=0.03)


def test_illumina_only_substitutes():
    exact, noisy = (sequence(**ILLUMINA, error_rate=rate)[1] for rate in (0, 0.02))
    pairs = [
        pair
        for (right,), (read,) in zip(exact, noisy, strict=True)
        for pair in zip(right, read, strict=True)
    ]
    assert np.mean([right != read for right, read in pairs]) == pytest.approx(0.02, rel=0.15)


def test_454_miscounts_long_homopolymers_most():
    exact, noisy = (sequence(reads=2000, error_rate=rate)[1] for rate in (0, 0.01))
    wrong = {1: [], 3: [], 6: []}
    for pair in zip(exact, noisy, strict=True):
        right, read = ([(base, len([*run])) for base, run in groupby(text)] for (text,) in pair)
        if [base for base, _ in right] == [base for base, _ in read]:
            for (_, length), (_, counted) in zip(right, read, strict=True):
                wrong.get(length, []).append(counted != length)
    single, short, long = map(np.mean, wrong.values())
    assert 0 < single < short / 4 < long / 8


def test_short_amplicons_run_on_into_barcode_adapter_and_poly_g():
    library, fragments, _ = sequence(
        **PAIRED, error_rate=0, target_length=60, read_length=200, adapters=True, barcodes=2
    )
    for mates in fragments:
        first, second = (re.fullmatch("(.*)AGATCGGAAGAGC.{20}G+", read)[1] for read in mates)
        assert first == other_strand(second)
        assert {first[:14], second[:14]} == set(library.barcodes)
        assert [len(read) for read in mates] == [200, 200]


def test_faulty_molecules_come_in_their_shares_and_stay_out_of_the_truth():
    library, fragments, _ = sequence(
        reads=3000, platform="long", error_rate=0, dimers=0.1, unconverted=0.25
    )
    reference = " ".join(locus.bases.decode() for locus in library.panel.targets.loci)
    reference += other_strand(reference)
    whole = [read for (read,) in fragments if len(read) != 40]
    assert len(whole) / 3000 == pytest.approx(0.9, abs=0.02)
    assert np.mean([read in reference for read in whole]) == pytest.approx(0.25, abs=0.03)
    for fault in ("dimers", "unconverted", "off_target"):
        *_, truth = sequence(**{fault: 1})
        assert truth["methylated"].sum() == truth["unmethylated"].sum() == 0


def test_barcodes_are_far_apart():
    barcodes = islice(random_barcodes(np.random.default_rng(0)), 200)
    unit_costs = parasail.matrix_create("ACGT", 0, -1)
    distances = (-parasail.nw(*pair, 1, 1, unit_costs).score for pair in combinations(barcodes, 2))
    assert min(distances) >= BARCODE_DISTANCE


def test_a_target_too_long_for_an_amplicon_is_refused():
    with pytest.raises(OptionError, match="--fragment-length"):
        sequence(targets=1, target_length=300_000)
