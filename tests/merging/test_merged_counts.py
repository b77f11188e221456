"""Other tools' tables of counts, merged by themselves and beside folders."""

import random
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pytest
from molecules import between_primers, cpgs, random_dna, reverse_complement, write_fasta
from studies import call_each, simulated

import bisulfy
from bisulfy import InputError
from bisulfy.labels.excerpt import CytosineMap
from bisulfy.targets.reference import Contig

COUNTS = ["methylated", "unmethylated", "methylated_minus", "unmethylated_minus"]


def write_cov(path, rows):
    lines = (f"{c}\t{p}\t{p}\t{100 * m / (m + u)}\t{m}\t{u}\n" for c, p, m, u in rows)
    path.write_text("".join(lines))
    return path


def test_a_sheet_names_bismarks_files_by_their_samples(tmp_path):
    gene = between_primers(random_dna(200, 1))
    reference, place = write_fasta(tmp_path / "ref.fa", x=gene), gene.index("CG", 50) + 1
    names = "liver_S1_L001_R1_001_val_1_bismark_bt2_pe.deduplicated", "m_1_trimmed_bismark_bt2"
    names += ("m_2_bismark_bt2",)
    files = [
        write_cov(tmp_path / f"{name}.bismark.cov", [("x", place, count, 9)])
        for count, name in enumerate(names, 1)
    ]
    sheet = pd.DataFrame({"sample": ["m_2", "liver", "m_1"]})
    sums = bisulfy.merge(reference, files, samples=sheet).sites.groupby("sample").methylated.sum()
    assert sums.to_dict() == {"liver": 1, "m_1": 2, "m_2": 3}


def test_exported_counts_come_back_as_they_were_called(tmp_path):
    genes = {name: between_primers(random_dna(200, seed)) for seed, name in enumerate("xy")}
    reference = write_fasta(tmp_path / "ref.fa", **genes)
    _, files = simulated(
        tmp_path / "in", reference, samples=4, platform="illumina", read_length=250
    )
    called = bisulfy.call(reference, [p for (p,) in files.values()], output=tmp_path / "whole")
    bisulfy.export(tmp_path / "whole", "cpg-report", output=tmp_path / "reports")
    tables = sorted((tmp_path / "reports").iterdir())  # run.json is the first
    sheet = pd.DataFrame({"sample": list(files), "group": list("aabb")})
    (folder,) = call_each(reference, {"sample1": files["sample1"]}, tmp_path)
    for name, inputs in {"alone": tables, "mixed": [*tables[2:], folder]}.items():
        out = tmp_path / name
        merged = bisulfy.merge(reference, inputs, samples=sheet, output=out)
        for view, columns in {
            "sites": called.sites.columns.drop("background"),
            "amplicons": ["sample", "amplicon", "start", "end", "cpgs", "methylated", "level"],
            "samples": ["sample", "status", "median_depth", "mean_depth", "cpgs_covered"],
            "distributions": ["sample", "measure", "value", "count"],
        }.items():
            ours, theirs = (getattr(result, view)[columns] for result in (merged, called))
            pd.testing.assert_frame_equal(ours, theirs, check_dtype=False, check_exact=True)
        assert merged.samples[["reads", "conversion"]][1:].isna().all(axis=None)
        assert len(bisulfy.label(reference, out, output=out).labels) == len(called.sites)
        assert bisulfy.compare(out).comparison.p.notna().any()
        bisulfy.export(out, "cov")
        assert "sample4" in bisulfy.report(out).read_text()


def test_counts_are_laid_on_amplicons(tmp_path):
    product = "GATTAGGATACGGAGTTAGATGGTA" + between_primers("TTCGAATTCGAA" * 5)[25:]
    genome = "TACGAT" * 20 + product + "TACGAT" * 20
    reference = write_fasta(tmp_path / "ref.fa", chr1=genome)
    primers = {"forward": product[:25], "reverse": reverse_complement(product[-25:])}
    primers["reverse"] = primers["reverse"].replace("G", "A")
    amplicons = pd.DataFrame([{"amplicon": "x", **primers}])
    primed, first, *rest = (at for at in cpgs(genome) if 120 < at < 120 + len(product))
    rows = [("1", at, 9, 1) for at in (3, primed, first)] + [("1", first + 1, 2, 8)]
    merged = bisulfy.merge(reference, write_cov(tmp_path / "s.cov", rows), amplicons=amplicons)
    assert merged.sites.set_index("pos")[COUNTS].T.to_dict("list") == {
        **{at: [0, 0, 0, 0] for at in (primed, *rest)},
        first: [11, 9, 2, 8],
    }
    assert merged.amplicons[["cpgs", "depth", "level"]].to_numpy().tolist() == [[10, 20, 0.55]]


def test_a_genome_is_read_in_stretches(tmp_path, small_pieces, monkeypatch):
    sequences = {"chr2": random_dna(1_000_001, 5), "chr1": random_dna(30_003, 6)}
    reference = write_fasta(tmp_path / "genome.fa", **sequences)
    draw, rows, expected = random.Random(7), [], Counter()
    for contig, bases in sequences.items():
        for at in cpgs(bases)[::9]:
            for strand in draw.choice([(0,), (1,), (0, 1)]):
                rows.append((contig, at + strand, draw.randrange(9), draw.randrange(1, 9)))
                expected[contig, at] += np.array(
                    [*rows[-1][2:], *(n * strand for n in rows[-1][2:])]
                )
    draw.shuffle(rows)
    small_pieces(rows=4000, block_bytes=100_000)
    monkeypatch.setattr("bisulfy.labels.positions.STRETCH_ROWS", 2000)
    monkeypatch.setattr("bisulfy.labels.positions.STRETCH_WINDOW", 37_003)
    merged = bisulfy.merge(reference, write_cov(tmp_path / "s.cov", rows))
    assert merged.sites[["contig", "pos", *COUNTS]].to_numpy().tolist() == [
        [*site, *counts] for site, counts in expected.items()
    ]
    assert list(merged.amplicons.cpgs) == [bases.count("CG") for bases in sequences.values()]
    assert merged.amplicons.methylated.sum() == sum(row[2] for row in rows)

    shifted = write_cov(tmp_path / "t.cov", [(c, p + 1, m, u) for c, p, m, u in rows])
    with pytest.raises(InputError, match="shift them by -1"):
        bisulfy.merge(reference, shifted)


def test_an_empty_table_is_an_empty_sample(tmp_path):
    bases = random_dna(300, 8)
    full = write_cov(tmp_path / "full.cov", [("a", at, 30, 30) for at in cpgs(bases)])
    inputs = [full, write_cov(tmp_path / "empty.cov", [])]
    samples = bisulfy.merge(write_fasta(tmp_path / "ref.fa", a=bases), inputs).samples
    assert list(samples.status) == ["pass", "fail"]


def test_the_map_of_cytosines_holds_every_base(monkeypatch):
    monkeypatch.setattr("bisulfy.labels.excerpt._PACKED_AT_ONCE", 8)
    sequences = {str(length): random_dna(length, length) for length in range(1, 30)}
    cytosines = CytosineMap(Contig(name, bases.encode()) for name, bases in sequences.items())
    for name, bases in sequences.items():
        (start,) = cytosines.places(pl.DataFrame({"contig": [name], "pos": [0]}))
        found = cytosines.bases_at(np.arange(start - 2, start + len(bases) + 2)).tobytes().decode()
        assert found == f"NN{bases}NN".replace("A", "N").replace("T", "N")
