"""Times whole processes."""

import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeAlias

from bisulfy.simulation.scoring import Score

Command: TypeAlias = Sequence[str | int | Path]

BISULFY: Command = (sys.executable, "-m", "bisulfy")
LONG_RUN_SECONDS = 10
_STOPWATCH = Path(__file__).with_name("stopwatch.py")
_COMPILE_NOTICE = "Compiling for this machine"


class CommandError(Exception):
    """A command that ended badly, with the end of its output."""


@dataclass(frozen=True)
class Entry:
    """One row of the table: commands that run in turn in an empty folder.

    `score` judges what they leave there. A `self_timed` command prints its own seconds last.
    Only an entry that `compiles` is charged for the first run's compilation. An `itemized`
    one prints a name, a tab and CPU seconds for some work and then for each part, to be rows too.
    """

    name: str
    commands: Sequence[Command]
    score: Callable[[Path], Score] | None = None
    self_timed: bool = False
    compiles: bool = False
    itemized: bool = False


@dataclass(frozen=True)
class Measurement:
    """Seconds, and the peak resident megabytes of the largest single process."""

    wall: float
    cpu: float | None
    memory: float
    output: str
    score: Score | None = None


def measure(entry: Entry, repeats: int, scratch: Path) -> Measurement:
    """Give the quickest of `repeats` runs. A long run is not repeated."""
    runs = [_run_once(entry, scratch)]
    if _COMPILE_NOTICE in runs[0].output and not entry.compiles:
        runs = [_run_once(entry, scratch)]
    if runs[0].wall < LONG_RUN_SECONDS and not entry.self_timed:
        runs += [_run_once(replace(entry, score=None), scratch) for _ in range(repeats - 1)]
    return replace(min(runs, key=lambda run: run.wall), score=runs[0].score)


def execute(command: Command, folder: Path) -> Measurement:
    """Run one command in a folder."""
    words = [str(word) for word in command]
    watched = [sys.executable, "-I", "-S", str(_STOPWATCH), *words]
    done = subprocess.run(watched, cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode or not done.stdout.startswith("0 "):
        raise CommandError(f"{' '.join(words)}\n{done.stderr[-2000:]}")
    _, wall, cpu, kilobytes = map(float, done.stdout.split())
    return Measurement(wall, cpu, kilobytes / 1024, done.stderr)


def _run_once(entry: Entry, scratch: Path) -> Measurement:
    with TemporaryDirectory(dir=scratch) as name:
        steps = [execute(command, Path(name)) for command in entry.commands]
        score = entry.score(Path(name)) if entry.score else None
    output, memory = "".join(step.output for step in steps), max(step.memory for step in steps)
    if entry.self_timed:
        return Measurement(float(output.split()[-1]), None, memory, output)
    wall, cpu = sum(step.wall for step in steps), sum(step.cpu or 0 for step in steps)
    return Measurement(wall, cpu, memory, output, score)
