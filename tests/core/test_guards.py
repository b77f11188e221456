import inspect
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
from molecules import converted, random_dna, write_fasta, write_fastq

import bisulfy
from bisulfy.core import guards
from bisulfy.formats.text import open_binary

GENE = random_dna(200, 61)


@pytest.fixture
def inputs(tmp_path):
    write_fasta(tmp_path / "ref.fa", gene=GENE)
    write_fastq(tmp_path / "a.fastq", [converted(GENE)] * 30)
    (tmp_path / "sheet.tsv").write_text("sample\treads\na\ta.fastq\n")
    (tmp_path / "amplicons.bed").write_text("gene\t0\t200\n")
    return tmp_path


def empty(path):
    path.write_bytes(b"")


def replace_by_as_much(path):
    other = path.with_name("other")
    other.write_bytes(path.read_bytes().swapcase())
    other.replace(path)


def after(monkeypatch, module, function, action):
    """Have `action` happen in the middle of a command."""
    original = getattr(sys.modules[module], function)

    def then_act(*arguments, **keywords):
        result = original(*arguments, **keywords)
        action()
        return result

    monkeypatch.setattr(sys.modules[module], function, then_act)


@pytest.mark.parametrize("output", [None, "out"])
@pytest.mark.parametrize("change", [empty, replace_by_as_much])
@pytest.mark.parametrize("name", ["ref.fa", "a.fastq", "sheet.tsv", "amplicons.bed"])
def test_an_input_that_changes_is_an_error(inputs, monkeypatch, name, change, output):
    after(monkeypatch, bisulfy.run.__module__, "call_inputs", lambda: change(inputs / name))
    with pytest.raises(bisulfy.InputError, match=f"{name}: changed while"):
        bisulfy.run(
            inputs / "ref.fa",
            samples=inputs / "sheet.tsv",
            amplicons=inputs / "amplicons.bed",
            output=output and inputs / output,
        )
    assert not (inputs / "out").exists()


@pytest.mark.parametrize("output", [None, "levels.tsv"])
def test_so_is_a_result_table_that_changes(inputs, monkeypatch, output):
    out = inputs / "out"
    bisulfy.call(inputs / "ref.fa", inputs / "a.fastq", output=out)
    before = set(inputs.rglob("*"))
    after(monkeypatch, bisulfy.export.__module__, "FolderCounts", lambda: empty(out / "sites.tsv"))
    with pytest.raises(bisulfy.InputError, match=r"sites\.tsv: changed while"):
        bisulfy.export(out, "matrix", output=output and inputs / output)
    assert set(inputs.rglob("*")) == before


def test_a_file_emptied_while_any_thread_reads_it_is_an_error(inputs):
    with pytest.raises(bisulfy.InputError, match="changed"), open_binary(inputs / "a.fastq"):
        empty(inputs / "a.fastq")


def test_an_input_may_be_linked_to_meanwhile(inputs, monkeypatch):
    reads = inputs / "a.fastq"
    after(
        monkeypatch,
        bisulfy.run.__module__,
        "call_inputs",
        lambda: (inputs / "b").hardlink_to(reads),
    )
    assert bisulfy.run(inputs / "ref.fa", reads).samples.reads.tolist() == [30]


def test_every_command_is_guarded():
    public = {name: getattr(bisulfy, name) for name in bisulfy.__all__}
    files = {
        name: value.__code__.co_filename
        for name, value in public.items()
        if inspect.isfunction(value) and value.__module__.startswith("bisulfy.pipeline.")
    }
    assert "call" in files
    assert files == dict.fromkeys(files, guards.__file__)


def test_a_fork_works_before_the_first_command_and_is_refused_after_it(inputs):
    program = """
import multiprocessing
from bisulfy import BisulfyError, call

def count():
    return call("ref.fa", "a.fastq").samples.reads.sum()

def count_in_a_fork():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(count).get(120)

print(count_in_a_fork(), count())
try:
    count_in_a_fork()
except BisulfyError as error:
    print(error)
"""
    ran = subprocess.run([sys.executable, "-c", program], cwd=inputs, capture_output=True)
    assert ran.stdout.startswith(b"30 30\n"), ran.stderr
    assert b"spawn" in ran.stdout


def test_a_stray_end_of_file_is_not_ctrl_c(cli, inputs, monkeypatch):
    def fail():
        raise EOFError("Ran out of input")

    after(monkeypatch, bisulfy.run.__module__, "call_inputs", fail)
    outcome = cli("run", inputs / "ref.fa", inputs / "a.fastq", "-o", inputs / "out")
    assert (outcome.status, "Ran out of input" in outcome.error) == (1, True)


def leave_free(monkeypatch, size):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=size))


def write_batches(scratch, count):
    """Write 1 MB, as a hole, for each of the first batches of a source of 10,000."""
    forecast = guards.DiskForecast(scratch, "reads.fastq")
    for batch in range(count):
        with (scratch / f"{batch}.part").open("wb") as file:
            file.truncate(1_000_000)
        forecast.advance(1 / 10_000)


def test_a_source_that_will_not_fit_on_disk_is_refused_early(tmp_path, monkeypatch):
    leave_free(monkeypatch, 9e9)
    with pytest.raises(bisulfy.OutputError, match=r"about 9\.9 GB more .* there are 9\.0"):
        write_batches(tmp_path, 128)


def test_files_that_were_there_before_are_no_growth(tmp_path, monkeypatch):
    leave_free(monkeypatch, 10e9)
    with (tmp_path / "earlier.part").open("wb") as file:
        file.truncate(1_000_000_000)
    write_batches(tmp_path, 256)
    leave_free(monkeypatch, 9e9)
    for part in tmp_path.glob("[0-9]*"):
        part.unlink()
    with pytest.raises(bisulfy.OutputError, match=r"about 9\.9 GB"):
        write_batches(tmp_path, 128)


def test_a_call_without_disk_for_its_bam_leaves_no_result(inputs, monkeypatch):
    reads = write_fastq(inputs / "many.fastq", [converted(GENE)] * 100_000)
    leave_free(monkeypatch, 1000)
    options = bisulfy.CallOptions(bam=True, batch_size=400, ignore_5p=0, ignore_3p=0)
    with pytest.raises(bisulfy.OutputError, match="more of disk"):
        bisulfy.call(inputs / "ref.fa", reads, output=inputs / "out", options=options, threads=1)
    assert not list(inputs.glob("out/*.tsv"))
