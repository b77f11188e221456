"""Tables in many small pieces must give the bytes that they give whole."""

import random
import re
import shutil

import numpy as np
import polars as pl
import pytest
from molecules import write_fasta, write_fastq

import bisulfy
from bisulfy.comparison.coverage import count_depths, sparse_depths
from bisulfy.labels.sampling import sample_windows
from bisulfy.options.counts import FORMATS
from bisulfy.results.folder import open_results
from bisulfy.results.tables import AMPLICONS, SAMPLES, SITES


def complete(table, rows):
    absent = {name: kind for name, kind in table.columns.items() if name not in rows[0]}
    return pl.DataFrame(rows, infer_schema_length=None).with_columns(
        pl.lit(0 if kind is int else None, pl.Schema(absent)[name]).alias(name)
        for name, kind in absent.items()
    )


@pytest.fixture
def folder(tmp_path):
    """Five samples, one of them failed, with gaps and flags, on three contigs."""
    rng = random.Random(0)
    contigs = {name: "".join(rng.choices("ACGT", k=700)) for name in ("chr2", "chr10", "chr1")}
    reference = write_fasta(tmp_path / "ref.fa", **contigs)
    groups = {"n1": "normal", "t1": "tumour", "bad": "tumour", "n2": "normal", "t2": "tumour"}
    sites, amplicons, samples = [], [], []
    for sample, group in groups.items():
        status = "fail" if sample == "bad" else "pass"
        samples.append({"sample": sample, "group": group, "status": status, "reads": 9, "used": 9})
        for contig, bases in contigs.items():
            cpgs = [match.start() for match in re.finditer("CG", bases)]
            spans = {contig: (0, 700)} | ({"inner": (200, 400)} if contig == "chr1" else {})
            for name, (start, end) in spans.items():
                place = {"amplicon": name, "contig": contig, "start": start, "end": end}
                amplicons.append({"sample": sample, **place, "depth": 50, "level": 0.5})
            for pos in (pos for pos in cpgs if rng.random() < 0.85):
                depth = rng.choice([1, 30, 60, 900])
                level = rng.choice([0, 1]) if pos % 5 == 0 else (0, 0.95, rng.random())[pos % 3]
                methylated = round(depth * level)
                flag = "variant" if pos % 17 == 0 else rng.choice([None] * 20 + ["lost_reads"])
                sites.append(
                    {"sample": sample, "contig": contig, "pos": pos, "methylated": methylated}
                    | {"unmethylated": depth - methylated, "methylated_minus": methylated // 2}
                    | {"flags": "failed_sample" if status == "fail" else flag}
                )
    tables = {SITES: sites, AMPLICONS: amplicons, SAMPLES: samples}
    with open_results(tmp_path / "whole" / "out", ["call"], force=False) as results:
        results.describe("call", {}, [reference])
        results.write("call", {table: complete(table, rows) for table, rows in tables.items()})
    return results.path


def finish(folder, reference):
    summaries = [bisulfy.label(reference, folder, output=folder), bisulfy.compare(folder)]
    summaries += [bisulfy.export(folder, format) for format in FORMATS]
    bisulfy.report(folder)
    files = [path for path in folder.rglob("*.*") if path.name != "run.json"]
    said = "\n".join(map(str, summaries)).replace(str(folder), "")
    return said, {path.relative_to(folder): path.read_bytes() for path in files}


def test_small_pieces_give_the_same_files(folder, tmp_path, small_pieces):
    copy = shutil.copytree(folder, tmp_path / "pieces" / "out")
    said, files = finish(folder, tmp_path / "ref.fa")
    small_pieces(rows=40, block_bytes=2000)
    assert "with a conflict" in said
    assert (said, files) == finish(copy, tmp_path / "ref.fa")


@pytest.mark.parametrize("separator", ["\t", " "])
@pytest.mark.parametrize("line", range(2, 12))
@pytest.mark.parametrize("cell", ["x", '"3', "-1", "3 4"])
def test_a_fault_in_any_block_is_named_by_its_line(tmp_path, small_pieces, line, cell, separator):
    reference = write_fasta(tmp_path / "ref.fa", c="ACGTC" * 20)
    rows = [f"c {5 * n + 2} {5 * n + 2} 50 3 3" for n in range(12)]
    rows[line - 1] = f"c {5 * line - 3} {5 * line - 3} 50 3 {cell}"
    # Blank lines count too, also at the start of a block.
    text = "".join(f"{row}\n" + "\n" * (n % 3) for n, row in enumerate(["#", *rows]))
    (path := tmp_path / "s.cov").write_text(text.replace(" ", separator))
    small_pieces(block_bytes=40)
    number = text.splitlines().index(rows[line - 1]) + 1
    with pytest.raises(bisulfy.InputError, match=f"line {number}:"):
        bisulfy.label(reference, path)


def test_a_repeated_row_is_found_across_pieces(folder, small_pieces):
    lines = (folder / "sites.tsv").read_text().splitlines(keepends=True)
    (folder / "sites.tsv").write_text("".join([*lines, lines[1]]))
    small_pieces(rows=40, block_bytes=2000)
    with pytest.raises(bisulfy.InputError, match="repeated rows"):
        bisulfy.export(folder, "cov")


def test_counted_depths_give_the_plain_quantile():
    rng = np.random.default_rng(0)
    amplicons = np.repeat(np.arange(60), np.arange(1, 61))
    depths = rng.integers(0, 190, (len(amplicons), 2)).astype(float)
    counted = pl.concat(count_depths(amplicons[n::3], depths[n::3]) for n in range(3))
    rows = pl.DataFrame({"amplicon": amplicons, "depth": depths.mean(axis=1)})
    plain = rows.group_by("amplicon", maintain_order=True).agg(pl.col("depth").quantile(0.95))
    assert sparse_depths(counted, 60).tolist() == (0.05 * plain["depth"].to_numpy()).tolist()


@pytest.mark.parametrize("placed", [True, False])
def test_a_sample_is_of_whole_windows_and_depends_on_the_seed_alone(small_pieces, placed):
    flanks = pl.DataFrame({"contig": "c", "pos": range(0, 200_000, 100), "flank": range(2000)})
    if not placed:
        flanks = flanks.with_columns(contig=pl.lit(None, pl.String), pos=pl.lit(None, pl.Int64))
    sample = sample_windows(flanks, 205, seed=1)
    assert len(sample) == 205
    assert sample["flank"].is_sorted()
    assert sample["flank"].max() - sample["flank"].min() > 1000
    if placed:
        assert sorted((sample["pos"] // 1000).unique_counts()) == [5] + [10] * 20
    assert not sample.equals(sample_windows(flanks, 205, seed=2))
    small_pieces(rows=333)
    assert sample.equals(sample_windows(flanks, 205, seed=1))


@pytest.fixture(scope="module")
def genome(tmp_path_factory):
    """A genome whose first 6 kb are read 12 deep, methylated in every other kilobase."""
    folder, rng = tmp_path_factory.mktemp("genome"), random.Random(1)
    bases, spike_in = ("".join(rng.choices("ACGT", k=k)) for k in (1_100_000, 600))

    def read(sequence, start, methylated):
        piece = sequence[start : start + 101]
        return re.sub("C(?!G)" if methylated else "C", "T", piece)[:100]

    reads = [read(bases, start, start // 1000 % 2) for start in range(0, 6000, 8)]
    reads += [read(spike_in, start, False) for start in range(0, 500, 8)]
    return (
        write_fasta(folder / "ref.fa", chr1=bases, Lambda=spike_in),
        write_fastq(folder / "deep.fastq", reads),
        write_fastq(folder / "shallow.fastq", reads[::6]),
    )


def test_run_finishes_a_genome(genome, tmp_path):
    evaluation = bisulfy.EvaluateOptions(model=("bayes",), max_sites=250, folds=2)
    result = bisulfy.run(*genome[:2], output=tmp_path / "out", evaluation=evaluation)
    assert "labelled by Lu's rule" in str(result)
    assert f"Scoring 250 of {len(result.flanks)} sites" in str(result)
    inner = result.flanks.query("contig == 'chr1' and 110 < pos % 1000 < 990")
    assert len(inner) > 200
    assert ((inner["label"] == "susceptible") == (inner["pos"] // 1000 % 2 == 1)).all()
    page = (tmp_path / "out" / "report.html").read_text()
    sections = re.findall("<h2>(.*)</h2>", page)
    assert {"Coverage", "Spike-ins", "Read position", "Methylation"} <= set(sections)
    assert "Depth" not in sections
    assert "250 sites, those of a random sample" in page
    assert bisulfy.report(tmp_path / "out").read_text() == page


def test_a_rule_that_is_asked_for_holds_on_a_genome(genome):
    result = bisulfy.run(*genome[:2], labelling=bisulfy.LabelOptions(rule="subsample"))
    assert "Lu's rule" not in str(result)
    assert result.labels["p_exact"].notna().all()


def test_a_shallow_genome_finishes_and_says_why_it_has_no_labels(genome):
    result = bisulfy.run(genome[0], genome[2])
    assert result.flanks.empty
    assert 'the commonest reason is "fewer than 10 reads"' in str(result)
