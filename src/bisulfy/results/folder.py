"""Writes results so that they appear whole or not at all.

Files are first written under a hidden staging folder, with names that no one would take for
results. A journal then lists the moves into place, so that if the process is killed among
them, the next command to open the folder finishes them. Whatever could make a move fail is
tried before the journal is written, while the earlier results are still whole.
"""

import fcntl
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from bisulfy.core.arrays import StrPath
from bisulfy.core.errors import OutputError
from bisulfy.core.guards import confirm_inputs, watch_inputs
from bisulfy.results.long_table import Rows
from bisulfy.results.record import RECORD_NAME, StepRecord, read_steps, record_text
from bisulfy.results.tables import Table

STAGING_NAME = ".unfinished"
JOURNAL_NAME = "journal"

DERIVED_STEPS = {
    "call": ("merge", "label", "evaluate", "words", "compare", "export", "report", "demo"),
    "label": ("evaluate", "words", "export:flanks", "report"),
    "evaluate": ("report",),
    "words": ("report",),
    "compare": ("report",),
}


class ResultFolder:
    """The results that one command adds to a folder. `open_results` makes it."""

    def __init__(self, path: Path, inputs: Sequence[Path], force: bool) -> None:
        self.path = path
        # Locks may not reach across machines. Then the later command ends this one by removing
        # its staging folder, and cannot mix with it.
        self.scratch = path / STAGING_NAME / uuid.uuid4().hex
        self.steps = read_steps(path)
        self._inputs = inputs
        self._force = force
        self._staged: dict[str, str] = {}
        self._stale: list[str] = []

    def describe(self, step: str, options: Mapping[str, Any], inputs: Iterable[StrPath]) -> None:
        """Record in run.json how a step's results were made. Call this before staging them."""
        self.steps[step] = StepRecord.of(options, inputs)

    def stage(self, step: str, name: str) -> Path:
        """Give the path at which to write the result `name`, which may lie in a subfolder."""
        for other, record in list(self.steps.items()):
            if name in record.files and name not in self._staged:
                self._clear(other)
        if name not in self._stale:
            _check_replaceable(self.path / name, self._inputs, self._force)
        self.steps[step].files.append(name)
        return self._staging_path(name)

    def write(self, step: str, tables: Mapping[Table, Rows]) -> None:
        """Stage a step's tables."""
        for table, frame in tables.items():
            table.write(frame, self.stage(step, table.file_name))

    def _staging_path(self, name: str) -> Path:
        return self.scratch / self._staged.setdefault(name, f"{len(self._staged)}.part")

    def _clear(self, step: str) -> None:
        """Plan to remove a step's earlier results, and all that derived from them."""
        replaced = step in self.steps
        outdated = (step, *DERIVED_STEPS.get(step, ()))
        for other in list(self.steps):
            # A report that merely lacks a new step is still true.
            if (other != "report" or replaced) and any(
                other == name or other.startswith(f"{name}:") for name in outdated
            ):
                for name in self.steps.pop(other).files:
                    if os.path.lexists(self.path / name):
                        _check_replaceable(self.path / name, self._inputs, self._force)
                        self._stale.append(name)

    def _commit(self) -> None:
        self._staging_path(RECORD_NAME).write_text(record_text(self.steps), encoding="utf-8")
        for name, part in self._staged.items():
            # Something may have come in the way since the file was staged.
            _check_replaceable(self.path / name, self._inputs, self._force or name == RECORD_NAME)
            if (subfolder := (self.path / name).parent) != self.path and subfolder.exists():
                self._bring_to(subfolder, self.scratch / part)
        confirm_inputs()
        journal = self.scratch / f"{JOURNAL_NAME}.part"
        journal.write_text(json.dumps({"stale": self._stale, "staged": self._staged}))
        journal.rename(self.scratch / JOURNAL_NAME)

    def _bring_to(self, subfolder: Path, part: Path) -> None:
        """Hide a staged file in its subfolder, which may be on another disk, and leave a link."""
        hidden = subfolder / f"{STAGING_NAME}-{self.scratch.name}-{part.name}"
        # The link comes first, so that half a copy is found and removed.
        content = part.rename(part.with_suffix(".moving"))
        part.symlink_to(os.path.relpath(hidden, self.scratch))
        shutil.move(content, hidden, shutil.copyfile)


@contextmanager
def open_results(
    path: StrPath, steps: Sequence[str], *, force: bool, inputs: Iterable[StrPath] = ()
) -> Iterator[ResultFolder]:
    """Lock a folder for the results of `steps`, and move them in if the block succeeds."""
    path, sources = Path(path), [Path(name) for name in inputs]
    watch_inputs(sources)
    if path.exists() and not path.is_dir():
        raise OutputError(path, "is a file; give a folder for the results")
    created = [folder for folder in (path, *path.parents) if not folder.exists()]
    _followed(path).mkdir(parents=True, exist_ok=True)
    with _locked(path):
        try:
            _settle(path)
            folder = ResultFolder(path, sources, force)
            for step in steps:
                folder._clear(step)
            folder.scratch.mkdir(parents=True)
            with _blamed_on(path):
                yield folder
                folder._commit()
        finally:
            _settle(path)
            _remove_if_empty(created)


@contextmanager
def open_output(path: StrPath, *, force: bool, inputs: Iterable[StrPath] = ()) -> Iterator[Path]:
    """Give a path to write at, which becomes the single file `path` if the block succeeds."""
    path, sources = Path(path), [Path(name) for name in inputs]
    watch_inputs(sources)
    if path.is_dir():
        raise OutputError(path, "is a folder; give the name of a file")
    path = _followed(path)
    _check_replaceable(path, sources, force)
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f"{STAGING_NAME}-{os.getpid()}-{id(path)}.part")
    try:
        with _blamed_on(path):
            yield unfinished
        confirm_inputs()
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def _followed(path: Path) -> Path:
    """Give where a symbolic link leads, so that the output goes there and the link stays."""
    if not path.is_symlink():
        return path
    if (target := Path(os.path.realpath(path))).is_symlink():
        raise OutputError(path, "is a link that leads back to itself; write somewhere else")
    return target


def _check_replaceable(path: Path, inputs: Sequence[Path], force: bool) -> None:
    folder = next(parent for parent in path.parents if os.path.lexists(parent))
    if not folder.is_dir():
        raise OutputError(folder, "is in the way of a folder; move it, or write somewhere else")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise OutputError(folder, "cannot be written (Permission denied); write somewhere else")
    if not path.exists():
        return
    if any(source.exists() and source.samefile(path) for source in inputs):
        raise OutputError(path, "is an input, and would be replaced; write somewhere else")
    if not path.is_file():
        raise OutputError(path, "is in the way and is not a plain file; write somewhere else")
    if not force:
        raise OutputError(path, "exists; use --force to replace it, or write somewhere else")


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise OutputError(path, "another bisulfy command is writing here; let it end") from None
        yield
    finally:
        os.close(descriptor)


@contextmanager
def _blamed_on(path: Path) -> Iterator[None]:
    """Name the output in errors that name no file, such as that of a full disk."""
    try:
        yield
    except OSError as error:
        if error.filename is not None and STAGING_NAME not in str(error.filename):
            raise
        problem = f"cannot be written ({error.strerror or error}); make room or write elsewhere"
        raise OutputError(path, problem) from error


def _settle(path: Path) -> None:
    """Carry out the journal, if one was completed, and remove all that is still staged."""
    for journal_path in (path / STAGING_NAME).glob(f"*/{JOURNAL_NAME}"):
        staging, journal = journal_path.parent, json.loads(journal_path.read_text())
        # All that is old goes first and run.json comes last, so old and new are never mixed.
        for name in [RECORD_NAME, *journal["stale"]]:
            if name not in journal["staged"] or (staging / journal["staged"][name]).exists():
                (path / name).unlink(missing_ok=True)
                _remove_if_empty(path / folder for folder in Path(name).parents[:-1])
        for name, staged in journal["staged"].items():
            if (part := staging / staged).exists():
                (path / name).parent.mkdir(parents=True, exist_ok=True)
                (part.resolve() if _is_link_to_hidden(part) else part).replace(path / name)
    for part in (path / STAGING_NAME).glob("*/*.part"):
        if _is_link_to_hidden(part):
            part.resolve().unlink(missing_ok=True)
    # The workers of a cluster that we have lost may still be adding files under the old name.
    for staging in list((path / STAGING_NAME).glob("*")):
        with suppress(OSError):
            staging.rename(staging.with_name(uuid.uuid4().hex))
    shutil.rmtree(path / STAGING_NAME, ignore_errors=True)


def _is_link_to_hidden(part: Path) -> bool:
    return part.is_symlink() and part.resolve().name.startswith(STAGING_NAME)


def _remove_if_empty(folders: Iterable[Path]) -> None:
    with suppress(OSError):
        for folder in folders:
            folder.rmdir()
