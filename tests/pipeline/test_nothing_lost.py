import errno
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pysam
import pytest
from molecules import converted, random_dna, write_fasta, write_fastq

import bisulfy
from bisulfy.results.folder import open_results

GENE = random_dna(200, 61)
BISULFY = [sys.executable, "-m", "bisulfy"]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.fixture
def earlier(cli, tmp_path):
    """A folder with results, and the arguments that would replace them with others."""
    reference, out = write_fasta(tmp_path / "ref.fa", gene=GENE), tmp_path / "out"
    first = write_fastq(tmp_path / "first.fastq", [converted(GENE)] * 20)
    second = write_fastq(tmp_path / "second.fastq", [converted(GENE, False)] * 20_000)
    assert cli("call", reference, first, "-o", out).status == 0
    return out, ["call", reference, second, "-o", out, "--force"]


def test_earlier_results_go_only_with_force_and_take_what_derived_from_them(cli, earlier):
    out, replace = earlier
    assert cli("label", replace[1], out / "sites.tsv", "-o", out).status == 0
    assert cli("export", out, "--format", "cov").status == 0
    (out / "notes.txt").write_text("mine")
    before = contents(out)
    assert "--force" in cli(*replace[:-1]).error
    assert contents(out) == before

    assert cli(*replace).status == 0
    assert b"second" in contents(out)["sites.tsv"]
    of_small_runs = {"molecules.tsv", "alignments.txt"}
    assert set(before) - set(contents(out)) == {"labels.tsv", "flanks.tsv", *of_small_runs}
    assert not (out / "export").exists()


def test_new_calls_do_not_join_the_labels_of_other_counts(cli, earlier, tmp_path):
    out, (_, reference, reads, *_) = earlier
    other = tmp_path / "other"
    assert cli("label", reference, out / "sites.tsv", "-o", other).status == 0
    assert "--force" in cli("call", reference, reads, "-o", other).error
    assert cli("call", reference, reads, "-o", other, "--force").status == 0
    assert not (other / "labels.tsv").exists()


def test_no_output_replaces_an_input(cli, earlier, tmp_path):
    sheet = tmp_path / "samples.tsv"
    sheet.write_text("sample\treads\na\tfirst.fastq\n")
    outcome = cli("call", tmp_path / "ref.fa", "--samples", sheet, "-o", tmp_path, "--force")
    assert "is an input" in outcome.error
    assert sheet.read_text() == "sample\treads\na\tfirst.fastq\n"
    assert not (tmp_path / "sites.tsv").exists()


def test_run_does_not_remove_the_word_set_that_it_is_given(cli, earlier):
    out, (_, *arguments) = earlier
    with open_results(out, ["words"], force=False) as folder:
        folder.describe("words", {}, [])
        folder.stage("words", "words.tsv").write_text("word\nACG\n")
    assert "is an input" in cli("run", *arguments, "--word-set", out / "words.tsv").error
    assert (out / "words.tsv").read_text() == "word\nACG\n"


def test_two_commands_do_not_share_a_folder(cli, earlier):
    out, replace = earlier
    with open_results(out, [], force=False):
        assert "another bisulfy command" in cli(*replace).error


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_leaves_earlier_results_whole(cli, earlier, stop):
    out, replace = earlier
    before = contents(out)
    slowly = [*BISULFY, *replace, "--batch-size", "1"]
    with subprocess.Popen(slowly, stderr=subprocess.PIPE, text=True, preexec_fn=hear_ctrl_c) as run:
        while run.poll() is None and not (out / ".unfinished").exists():
            time.sleep(0.01)
        time.sleep(0.5)
        run.send_signal(stop)
        message = run.communicate()[1]
    assert contents(out) == before
    if stop != signal.SIGKILL:
        assert (run.returncode, message.strip()) == (130, "bisulfy: error: interrupted")
        assert not (out / ".unfinished").exists()
    assert cli(*replace).status == 0


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stop_that_a_library_swallows_still_ends_the_run(earlier, stop):
    out, replace = earlier
    before = contents(out)
    swallow = f"""
import contextlib, signal, time
from bisulfy.cli.main import main
from bisulfy.results.folder import ResultFolder

def describe(*_):
    with contextlib.suppress(BaseException):
        signal.raise_signal({stop.value})
    for _ in range(3000):
        time.sleep(0.01)

ResultFolder.describe = describe
main()
"""
    command = [sys.executable, "-c", swallow, *replace]
    run = subprocess.run(command, capture_output=True, text=True, preexec_fn=hear_ctrl_c)
    assert (run.returncode, run.stderr.strip()) == (130, "bisulfy: error: interrupted")
    assert contents(out) == before


def hear_ctrl_c():
    # A shell starts background jobs, such as a CI run, with it ignored.
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def test_a_kill_among_the_final_moves_is_made_good(cli, earlier):
    out, replace = earlier
    die_at_second_move = (
        "import os, pathlib, sys; from bisulfy.cli.main import invoke\n"
        "moves = iter([pathlib.Path.replace, lambda *_: os._exit(9)])\n"
        "pathlib.Path.replace = lambda *paths: next(moves)(*paths)\n"
        "invoke(sys.argv[1:])"
    )
    assert subprocess.run([sys.executable, "-c", die_at_second_move, *replace]).returncode == 9
    assert "run.json" not in contents(out)
    assert not any(b"first" in content for content in contents(out).values())

    assert cli("export", out, "--format", "matrix").status == 0
    assert b"second" in contents(out)["samples.tsv"]


def test_a_full_disk_leaves_earlier_results_whole(earlier):
    out, replace = earlier
    before = contents(out)

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))

    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    outcome = subprocess.run(
        [*BISULFY, *replace], capture_output=True, preexec_fn=limit_file_size, env=environment
    )
    assert outcome.returncode == 1
    (line,) = outcome.stderr.splitlines()
    assert b"cannot be written" in line
    assert contents(out) == before


@pytest.mark.parametrize("block", [Path.touch, lambda path: path.symlink_to("nowhere")])
@pytest.mark.parametrize("name", ["bam", "export", "figures"])
def test_a_file_in_the_place_of_a_subfolder_costs_no_results(cli, earlier, name, block):
    out, replace = earlier
    block(out / name)
    before = contents(out)

    def write():
        with open_results(out, ["call"], force=True) as folder:
            folder.describe("call", {}, [])
            folder.stage("call", f"{name}/new").touch()

    with pytest.raises(bisulfy.OutputError, match=f"{name}: is in the way"):
        write()
    assert contents(out) == before
    assert cli(*replace).status == 0


def test_a_subfolder_that_has_become_a_file_is_left_alone(cli, earlier):
    out, replace = earlier
    assert cli("export", out, "--format", "cov").status == 0
    shutil.rmtree(out / "export")
    (out / "export").write_text("mine")
    assert cli(*replace).status == 0
    assert contents(out)["export"] == b"mine"


@pytest.fixture
def other_disk(earlier, tmp_path, monkeypatch):
    """The folder to which `bam` links. Nothing can be renamed into it or out of it."""
    disk = tmp_path / "disk"
    disk.mkdir()
    (earlier[0] / "bam").symlink_to(disk)

    def within_a_disk(move, *paths):
        if len({Path(path).parent.resolve() == disk for path in paths}) > 1:
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        move(*paths)

    for name in ("rename", "replace"):
        monkeypatch.setattr(os, name, partial(within_a_disk, getattr(os, name)))
    return disk


def test_a_subfolder_may_lie_on_another_disk(cli, earlier, other_disk):
    out, replace = earlier
    for _ in range(2):
        assert cli(*replace, "--bam").status == 0
        assert sorted(contents(other_disk)) == ["second.bam", "second.bam.bai"]
    assert int(pysam.view("-c", str(out / "bam/second.bam"))) == 20_000


def test_that_disk_may_be_full(cli, earlier, other_disk, monkeypatch):
    def copy_half(source, target):
        Path(target).write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(shutil, "copyfile", copy_half)
    out, replace = earlier
    before = contents(out)
    assert "No space left" in cli(*replace, "--bam").error
    assert (contents(out), contents(other_disk)) == (before, {})
