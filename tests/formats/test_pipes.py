import bz2
import gzip
import lzma
import os
import subprocess
import sys
import threading
from contextlib import suppress
from itertools import chain

import pysam
import pytest

import bisulfy
from bisulfy.formats import pipes
from bisulfy.formats.reads import raw_fastq

TABLES = "sites", "samples", "amplicons", "patterns", "cycles"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    options = bisulfy.SimulateOptions(reads=3_000, targets=3, platform="illumina", paired=True)
    return bisulfy.simulate(output=tmp_path_factory.mktemp("in"), options=options)


@pytest.fixture
def mates(run):
    """The records of each mate."""
    files = (path.read_bytes().splitlines(keepends=True) for path in run.reads)
    return [[b"".join(lines[at : at + 4]) for at in range(0, len(lines), 4)] for lines in files]


@pytest.fixture
def forgetful(monkeypatch):
    """Has pipes keep so little that these files' ends cannot be reached twice."""
    monkeypatch.setattr(pipes, "BLOCK_BYTES", 1 << 14)
    monkeypatch.setattr(pipes, "KEPT_BLOCKS", 40)
    monkeypatch.setattr(raw_fastq, "LONGEST_RECORD_BYTES", 1 << 12)


def feed(paths, *pieces):
    """Have one writer send each pipe its pieces, in turn."""

    def write():
        with suppress(BrokenPipeError):
            files = [os.open(path, os.O_WRONLY) for path in paths]
            try:
                for row in zip(*pieces, strict=True):
                    for file, piece in zip(files, row, strict=True):
                        os.write(file, piece)
            finally:
                for file in files:
                    os.close(file)

    for path in paths:
        os.mkfifo(path)
    threading.Thread(target=write, daemon=True).start()
    return paths


def outcome(reference, paths, **keywords):
    try:
        result = bisulfy.call(
            reference, paths, options=bisulfy.CallOptions(batch_size=100), **keywords
        )
    except bisulfy.InputError as error:
        return error.place, error.problem
    return [getattr(result, table).to_csv() for table in TABLES]


def piped_as_from_files(reference, folder, *pieces):
    paths = [folder / name for name in ("s_1", "s_2")[: len(pieces)]]
    for path, content in zip(paths, pieces, strict=True):
        path.write_bytes(b"".join(content))
    expected = outcome(reference, paths)
    for path in paths:
        path.unlink()
    assert outcome(reference, feed(paths, *pieces)) == expected
    return expected


@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress, lzma.compress])
def test_a_pipe_of_interleaved_pairs_is_read_as_a_file_is(run, mates, tmp_path, compress):
    content = compress(b"".join(chain.from_iterable(zip(*mates, strict=True))).rstrip())
    # The first byte alone does not tell the compression.
    assert len(piped_as_from_files(run.reference, tmp_path, [content[:1], content[1:]])) == 5


def test_one_program_may_feed_both_mates(run, mates, tmp_path, forgetful):
    tables = piped_as_from_files(run.reference, tmp_path, *mates)
    assert tables[1].count("\n") == 2


def wrapped(record):
    name, bases, plus, scores = record.splitlines()
    return b"\n".join([name, bases[:50], bases[50:], plus, scores[:50], scores[50:], b""])


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (wrapped, None),
        (lambda record: b"\n" + record, None),
        (lambda record: b"@other" + record[1:], "out of step"),
        (lambda record: record[:200] + b"\n", "not valid FASTQ"),
    ],
)
def test_a_late_irregular_record_is_met_as_in_a_file(
    run, mates, tmp_path, forgetful, change, problem
):
    regular = outcome(run.reference, run.reads)
    mates[1][2_900] = change(mates[1][2_900])
    found = piped_as_from_files(run.reference, tmp_path, *mates)
    if problem:
        assert (found[0], problem in found[1]) == ("read 2901", True)
    else:
        assert found[0] == regular[0].replace(",sample1,", ",s,")


def test_a_pool_is_searched_for_unlisted_barcodes_and_then_counted(tmp_path):
    options = bisulfy.SimulateOptions(reads=500, samples=3, targets=2, barcodes=1)
    pool = bisulfy.simulate(output=tmp_path, options=options)
    expected = outcome(pool.reference, (), samples=pool.sheet)
    content = pool.reads[0].read_bytes()
    pool.reads[0].unlink()
    feed(pool.reads, [content])
    assert outcome(pool.reference, (), samples=pool.sheet) == expected


@pytest.mark.parametrize("kind", ["bam", "sam", "unaligned", "cut", "cram"])
def test_alignments_may_be_piped(run, tmp_path, kind):
    bisulfy.call(run.reference, run.reads, output=tmp_path, options=bisulfy.CallOptions(bam=True))
    path = next(tmp_path.glob("bam/*.bam"))
    if kind in ("unaligned", "cram"):
        path = tmp_path / f"unaligned.{'cram' if kind == 'cram' else 'bam'}"
        pysam.fqimport("-1", str(run.reads[0]), "-2", str(run.reads[1]), "-o", str(path))
    content = pysam.view("-h", str(path)).encode() if kind == "sam" else path.read_bytes()
    if kind == "cram":
        assert "cannot be piped" in outcome(run.reference, feed([tmp_path / "s"], [content]))[1]
    elif kind == "cut":
        assert "cut short" in piped_as_from_files(run.reference, tmp_path, [content[:-28]])[1]
    else:
        assert len(piped_as_from_files(run.reference, tmp_path, [content])) == 5


def test_an_empty_pipe_is_refused_and_nothing_is_left_running(run, tmp_path):
    (empty,), unfed = feed([tmp_path / "a"], [b""]), tmp_path / "b"
    os.mkfifo(unfed)
    assert "empty pipe" in outcome(run.reference, [empty, unfed])[1]
    assert pipes.pipe_at(unfed) is None
    with pytest.raises(OSError, match=r"No such device|not configured"):
        os.open(unfed, os.O_WRONLY | os.O_NONBLOCK)


def test_a_start_that_is_no_longer_kept_is_refused(run, mates, tmp_path, forgetful, monkeypatch):
    monkeypatch.setattr(pipes, "KEPT_BLOCKS", 1)
    assert "read twice" in outcome(run.reference, feed([tmp_path / "s"], mates[0]))[1]


def test_a_shell_s_pipes_are_paired_by_their_reads_and_named(run, tmp_path):
    line = 'tail -n 400 "$2" | "$0" -m bisulfy call "$1" - <(gzip <"$2") <(cat "$3") -o "$4"'
    subprocess.run(["bash", "-c", line, sys.executable, run.reference, *run.reads, tmp_path])
    rows = [row.split("\t") for row in (tmp_path / "samples.tsv").read_text().splitlines()]
    reads = rows[0].index("reads")
    assert [(row[0], row[reads]) for row in rows[1:]] == [("stdin", "100"), ("pipe1", "3000")]
