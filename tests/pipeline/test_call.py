import gzip
import json
import subprocess
import sys

import pandas as pd
import pytest
from molecules import converted, random_dna, reverse_complement, write_fasta, write_fastq

import bisulfy

GENE = random_dna(200, 51)


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    options = bisulfy.SimulateOptions(
        reads=700, samples=3, targets=4, barcodes=1, off_target=0.1, unconverted=0.01
    )
    return bisulfy.simulate(output=tmp_path_factory.mktemp("pool"), options=options)


@pytest.fixture
def reference(tmp_path):
    return write_fasta(tmp_path / "ref.fa", gene=GENE)


@pytest.fixture
def reads(tmp_path):
    return write_fastq(tmp_path / "a.fastq", [converted(GENE)] * 20)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != "run.json")
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


@pytest.mark.parametrize(("threads", "batch_size"), [(2, 10_000), (1, 7), (4, 33)])
def test_the_same_bytes_however_the_work_is_cut(cli, pool, tmp_path, threads, batch_size):
    command = ["call", pool.reference, "--samples", pool.sheet, "--bam", "-o"]
    assert cli(*command, tmp_path / "a", "-t", 1).status == 0
    assert cli(*command, tmp_path / "b", "-t", threads, "--batch-size", batch_size).status == 0
    assert len(contents(tmp_path / "a")) == 17
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    assert (tmp_path / "a/run.json").read_text() == (tmp_path / "b/run.json").read_text()


def test_the_function_gives_the_tables_that_the_command_writes(pool, tmp_path):
    result = bisulfy.call(pool.reference, samples=pool.sheet, output=tmp_path)
    for name in ("sites", "samples", "amplicons", "patterns", "cycles", "pools"):
        written = pd.read_table(tmp_path / f"{name}.tsv").dropna(axis=1, how="all")
        pd.testing.assert_frame_equal(
            getattr(result, name)[written.columns], written, check_dtype=False
        )
    assert result.pools.reads.sum() == 2_100
    assert result.pools.assigned.sum() == result.samples.reads.sum()


def test_run_json_records_how_the_results_were_made(cli, reference, reads, tmp_path):
    cli("call", reference, reads, "-o", tmp_path / "out", "--min-identity", 0.85)
    record = json.loads((tmp_path / "out/run.json").read_text())
    step = record["steps"]["call"]
    assert record["format_version"] == 1
    assert step["inputs"] == [str(reference), str(reads)]
    assert step["options"]["min_identity"] == 0.85
    assert step["versions"]["bisulfy"] == bisulfy.__version__


@pytest.mark.parametrize(
    "content", [b"", gzip.compress(b""), b"\n"], ids=["plain", "gzip", "blank"]
)
def test_a_file_without_reads_is_a_failed_sample(cli, reference, reads, tmp_path, content):
    (tmp_path / "empty.fastq").write_bytes(content)
    outcome = cli("run", reference, reads, tmp_path / "empty.fastq", "-o", tmp_path / "out")
    assert outcome.status == 0
    assert "No models were scored" in outcome.out
    samples = pd.read_table(tmp_path / "out/samples.tsv", index_col="sample")
    assert samples.status.to_dict() == {"a": "pass", "empty": "fail"}
    labels = pd.read_table(tmp_path / "out/labels.tsv").groupby("sample").label.unique()
    assert labels.map(list).to_dict() == {"a": ["susceptible"], "empty": ["undetermined"]}


def test_a_reference_without_cpgs_gives_empty_tables(cli, tmp_path):
    gene = GENE.replace("CG", "CA")
    reference = write_fasta(tmp_path / "ref.fa", gene=gene)
    reads = write_fastq(tmp_path / "a.fastq", [converted(gene)] * 20)
    assert cli("run", reference, reads, "-o", tmp_path / "out").status == 0
    assert pd.read_table(tmp_path / "out/sites.tsv").empty
    assert pd.read_table(tmp_path / "out/samples.tsv").used.tolist() == [20]


DAMAGE = {
    "missing": None,
    "cut in a record": lambda whole: whole[:-50],
    "cut gzip": lambda whole: gzip.compress(whole)[:100],
    "gzip without its trailer": lambda whole: gzip.compress(whole)[:-8],
    "malformed": lambda whole: whole.replace(b"@r9\n", b"r9\n"),
    "not reads": lambda whole: bytes(range(256)),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_bad_file_gets_one_line_and_leaves_nothing(cli, reference, reads, tmp_path, damage):
    bad = tmp_path / "bad.fastq"
    if DAMAGE[damage]:
        bad.write_bytes(DAMAGE[damage](reads.read_bytes()))
    outcome = cli("call", reference, reads, bad, "-o", tmp_path / "new/out", "--batch-size", 4)
    assert "bad.fastq" in outcome.error
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("content", ["", ">gene\n"])
def test_an_empty_reference_is_refused(cli, reference, reads, tmp_path, content):
    reference.write_text(content)
    assert "ref.fa" in cli("call", reference, reads, "-o", tmp_path / "out").error
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--min-identity", "90"], "--min-identity must be at most 1"),
        (["--threads", "0"], "--threads must be at least 1"),
        (["--conversion-control", "lambda"], "lambda"),
        (["--samples", "sheet.tsv"], "not both"),
        (["--nonsense"], "bisulfy call --help"),
    ],
)
def test_a_bad_option_gets_one_line(cli, reference, reads, tmp_path, options, said):
    assert said in cli("call", reference, reads, "-o", tmp_path / "out", *options).error


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [("['--help']", "numpy"), ("['call', *sys.argv[1:]]", "pandas sklearn Bio vl_convert")],
)
def test_commands_import_only_what_they_need(reference, reads, tmp_path, arguments, unwanted):
    code = (
        f"import sys; from bisulfy.cli.main import invoke; assert invoke({arguments}) == 0; "
        f"assert not set(sys.modules) & set({unwanted.split()})"
    )
    command = [sys.executable, "-c", code, reference, reads, "-o", tmp_path / "out"]
    subprocess.run(command, check=True, capture_output=True)


def test_every_read_of_a_pool_is_assigned_or_counted_under_its_reason(reference, tmp_path):
    one, two, molecule = "ACGAGTGCGT", "TCTCTATGCG", converted(GENE)
    mixed = one + molecule + reverse_complement(two)
    reads = [one + molecule, *[two + molecule] * 2, *[molecule] * 4, *[mixed] * 5]
    pool = write_fastq(tmp_path / "pool.fastq", reads)
    sheet = pd.DataFrame({"sample": ["a", "b"], "reads": str(pool), "barcode": [one, two]})
    result = bisulfy.call(reference, samples=sheet)
    reasons = ["reads", "assigned", "no_barcode", "ambiguous_barcode"]
    assert result.pools[reasons].values.tolist() == [[12, 3, 4, 5]]
    assert result.samples.used.tolist() == [1, 2]
