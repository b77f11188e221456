import subprocess
import sys
from pathlib import Path

import pytest

import bisulfy

SCRIPTS = Path(__file__).parents[2] / "scripts"


def test_a_given_workload_is_called_and_scored(tmp_path):
    options = bisulfy.SimulateOptions(reads=1000, targets=2, error_rate=0, gzip=True)
    given = tmp_path / "given"
    bisulfy.simulate(output=given, options=options)
    (given / "sample1.fastq.gz").rename(given / "pyro.fastq.gz")
    (given / "truth.tsv").rename(given / "pyro.truth.tsv")
    command = [sys.executable, SCRIPTS / "benchmark.py", "pyro-tenfold", "--workloads", given]
    command += ["--peer", "none", "--repeats", "1", "--skip", "bisulfy,"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    names, _, ours, floor = ([cell.strip() for cell in line.split("|")] for line in lines)
    ours, floor = (dict(zip(names, row, strict=True)) for row in (ours, floor))
    assert float(ours["RMSE"]) < 0.5
    assert float(ours["Calls kept"].rstrip("%")) == pytest.approx(100, abs=1)
    assert float(floor["Memory ratio"]) < 0.5


def test_peak_memory_is_the_commands_own(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    from benchmarks.measuring import CommandError, execute

    idle, busy = (
        execute([sys.executable, "-c", f"b'x' * ({megabytes} << 20)"], tmp_path).memory
        for megabytes in (0, 50)
    )
    assert busy - idle == pytest.approx(50, abs=5)
    with pytest.raises(CommandError, match="no good"):
        execute([sys.executable, "-c", "exit('no good')"], tmp_path)


def test_each_serial_step_is_found_and_given_its_share():
    command = [sys.executable, SCRIPTS / "benchmark.py", "serial-share", "--scale", "0.004"]
    done = subprocess.run([*command, "--repeats", "1"], capture_output=True, text=True, check=True)
    rows = [[cell.strip() for cell in line.split("|")] for line in done.stdout.splitlines()[3:]]
    shares = {row[2]: float(row[6].rstrip("%")) for row in rows}
    assert shares.pop("the pass over the reads") == 100
    assert {"drawing the next chunk", "the lock on sites"} < set(shares)
    assert max(shares.values()) < 100
