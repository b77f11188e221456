"""What commands guard against: changing inputs, a forked process, too little memory or disk."""

import functools
import os
import shutil
import stat
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple, ParamSpec, TypeVar

from bisulfy.core.arrays import StrPath
from bisulfy.core.errors import BisulfyError, FileError, InputError, OutputError

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")


class FileState(NamedTuple):
    """What differs once a file is written to or replaced, but not once it is linked or read."""

    inode: int
    size: int
    modified: int


# The inputs of the command that this thread is running, as they were when it first met them.
_inputs: ContextVar[dict[Path, FileState]] = ContextVar("inputs")
_cleanups: ContextVar[ExitStack] = ContextVar("cleanups")
# The process that ran the first command. A fork inherits the number, and a spawn does not.
_first_process = functools.cache(os.getpid)
# The batch by which files grow at a steady rate. Smaller sources need too little disk to matter.
_FIRST_FORECAST = 64


def guarded(command: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """Make a public function fail if an input changes while it runs, or if it would hang."""

    @functools.wraps(command)
    def run(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Returned:
        if _first_process() != os.getpid():
            # polars would wait for ever for its threads, which a fork does not copy.
            raise BisulfyError(
                "bisulfy cannot run in a fork of a process that has used it; "
                'start workers with multiprocessing.get_context("spawn")'
            )
        with ExitStack() as cleanups:
            cleanups.callback(_inputs.reset, _inputs.set({}))
            cleanups.callback(_cleanups.reset, _cleanups.set(cleanups))
            try:
                result = command(*arguments, **keywords)
            except Exception as error:
                # A changed input explains any error that it led to.
                confirm_inputs()
                if isinstance(error, OSError) and error.filename is not None:
                    raise FileError(error.filename, _unusable_path(error)) from error
                raise
            confirm_inputs()
            return result

    return run


def _unusable_path(error: OSError) -> str:
    if isinstance(error, NotADirectoryError):
        return "has a file where its path needs a folder; check the path"
    return f"cannot be used ({error.strerror}); check the path"


def after_command(cleanup: Callable[..., object], *arguments: object) -> None:
    """Have a function called when the running command ends, however it does."""
    _cleanups.get().callback(cleanup, *arguments)


def usable_memory() -> int:
    """Give the bytes of the machine's memory, or the fewer that a container or a job may use."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with suppress(OSError):
        group = Path(Path("/proc/self/cgroup").read_text().rpartition("::/")[2].strip())
        files = [Path("/sys/fs/cgroup", part, "memory.max") for part in (group, *group.parents)]
        texts = [file.read_text().strip() for file in files if file.exists()]
        limits += [int(text) for text in texts if text.isdigit()]
    return min(limits)


class DiskForecast:
    """Refuses a source early if, at the rate so far, what waits in `scratch` will not fit.

    The rate is measured, since it depends on the library, the reads' length and the options.
    """

    def __init__(self, scratch: Path, source: Path) -> None:
        self._scratch, self._source = scratch, source
        self._batches, self._done = 0, 0.0
        self._start: tuple[float, int] | None = None

    def advance(self, share: float) -> None:
        """Hear of a batch that was this share of the source. A pipe's share is always 0."""
        self._batches += 1
        self._done += share
        # Only at each doubling, so that listing the files takes no more than linear time.
        if self._batches < _FIRST_FORECAST or self._batches.bit_count() > 1:
            return
        states = map(file_state, self._scratch.iterdir())
        held = sum(state.size for state in states if state)
        began, before = self._start = self._start or (self._done, held)
        if self._done <= began:
            return
        needed = (held - before) * (1 - self._done) / (self._done - began)
        if needed > (free := shutil.disk_usage(self._scratch).free):
            raise OutputError(
                self._source,
                f"needs about {needed / 1e9:.1f} GB more of disk while it is counted, and there "
                f"are {free / 1e9:.1f}; free some, or put the output on a larger disk",
            )


def watch_inputs(paths: Iterable[StrPath]) -> None:
    """Note the state of files that the running command reads, unless it is noted already."""
    inputs = _inputs.get({})
    for path in paths:
        if state := file_state(path):
            inputs.setdefault(Path(path).absolute(), state)


def confirm_inputs() -> None:
    """Refuse any watched input that has changed, and end the watch: results may now be kept."""
    inputs = _inputs.get({})
    for path, state in inputs.items():
        refuse_if_changed(path, state)
    inputs.clear()


def file_state(path: StrPath) -> FileState | None:
    """Give the state of a plain file, and None for anything else."""
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return None
    is_plain = stat.S_ISREG(status.st_mode)
    return FileState(status.st_ino, status.st_size, status.st_mtime_ns) if is_plain else None


def refuse_if_changed(path: StrPath, earlier: FileState | None) -> None:
    """Raise an error if a file is no longer as it was.

    One that is gone, as temporary files are, misleads nobody: to open it again would fail.
    """
    if file_state(path) not in (earlier, None):
        raise InputError(path, "changed while bisulfy was running; run again once it is complete")
