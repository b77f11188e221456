"""Calls reads on one thread, and prints the CPU seconds of what threads cannot do side by side.

The clock is the thread's own, so other work on the machine does not count. The first line is the
whole pass over the reads, and the others are parts of it, which overlap.
"""

import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

from numba.extending import is_jitted

import bisulfy
from bisulfy.core.threads import work_through
from bisulfy.formats.reads.raw_fastq import _Buffer
from bisulfy.pipeline import job
from bisulfy.pipeline.stages import Stages, Totals


class Timer:
    """Adds up the time spent in its `with` blocks. On one thread it can stand in for a lock."""

    seconds = 0.0

    def __enter__(self) -> None:
        self._start = time.thread_time()

    def __exit__(self, *error: object) -> None:
        self.seconds += time.thread_time() - self._start

    def around(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*arguments: Any) -> Any:
            with self:
                return function(*arguments)

        return timed


def serial_seconds(reference: str, *reads: str) -> dict[str, float]:
    """Time the second of two runs. The first imports the modules and loads their kernels."""
    bisulfy.call(reference, reads, threads=1)
    whole, drawing, reading, kernels = Timer(), Timer(), Timer(), Timer()
    locks: dict[str, Timer] = defaultdict(Timer)
    new_totals = Stages.new_totals

    def timed_totals(self: Stages) -> Totals:
        totals = new_totals(self)
        vars(totals.tally)["_locks"] = {part: locks[part] for part in totals.tally._locks}
        return totals

    def timed_work(items: Iterator[Any], work: Callable[[Any], object], threads: int) -> None:
        with ExitStack() as stack:
            for module, name, kernel in _kernels():
                stack.enter_context(patch.object(module, name, kernels.around(kernel)))
            with whole:
                work_through(iter(drawing.around(lambda: next(items, None)), None), work, threads)

    with (
        patch.object(job, "work_through", timed_work),
        patch.object(Stages, "new_totals", timed_totals),
        patch.object(_Buffer, "_fill", reading.around(_Buffer._fill)),
    ):
        bisulfy.call(reference, reads, threads=1)
    return {
        "the pass over the reads": whole.seconds,
        "drawing the next chunk": drawing.seconds,
        "of that, reading the files": reading.seconds,
        **{f"the lock on {part}": timer.seconds for part, timer in locks.items()},
        "Python and numpy: the GIL at most": whole.seconds - kernels.seconds - reading.seconds,
    }


def _kernels() -> list[tuple[object, str, Callable[..., Any]]]:
    return [
        (module, name, value)
        for module_name, module in list(sys.modules.items())
        if module_name.startswith("bisulfy.")
        for name, value in vars(module).items()
        if is_jitted(value) and value.targetoptions.get("nogil")
    ]


if __name__ == "__main__":
    for part, seconds in serial_seconds(*sys.argv[1:]).items():
        print(part, seconds, sep="\t")
