"""Calls reads on one thread, and prints the CPU seconds of what threads cannot do side by side.

The clock is the thread's own, so other work on the machine does not count. The first line is the
whole pass over the reads, and the others are parts of it, which overlap.
"""

import ctypes
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any
from unittest.mock import patch

import numba
import numpy as np
from numba.extending import intrinsic

import bisulfy
from bisulfy.core.threads import work_through
from bisulfy.formats.reads.raw_fastq import _Buffer
from bisulfy.pipeline import job
from bisulfy.pipeline.stages import Stages
from bisulfy.pipeline.totals import Totals

# The system's clock may tick only every 4 ms, so one pass gives few samples.
_SAMPLED_PASSES = 8
_INT = numba.intc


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
    whole, drawing, reading = Timer(), Timer(), Timer()
    locks: dict[str, Timer] = defaultdict(Timer)
    new_totals = Stages.new_totals

    def timed_totals(self: Stages) -> Totals:
        totals = new_totals(self)
        vars(totals.tally)["_locks"] = {part: locks[part] for part in totals.tally._locks}
        return totals

    def timed_work(items: Iterator[Any], work: Callable[[Any], object], threads: int) -> None:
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
        "holding the GIL": whole.seconds * gil_share(reference, *reads),
    }


def gil_share(reference: str, *reads: str) -> float:
    """Interrupt the pass at even steps of CPU time, and give how often it held the GIL.

    The handler is compiled, as one in Python would run only later, and with the GIL.
    """
    samples = np.zeros(2, np.int64)
    address, holds_gil = (
        samples.ctypes.data,
        numba.types.ExternalFunction("PyGILState_Check", _INT()),
    )

    def sample(_: int) -> None:
        numba.carray(_pointer(address), 2, np.int64)[holds_gil()] += 1

    def sampled_work(*arguments: Any) -> None:
        signal.setitimer(signal.ITIMER_PROF, 0.001, 0.001)
        work_through(*arguments)
        signal.setitimer(signal.ITIMER_PROF, 0)

    handler = numba.cfunc(numba.void(_INT))(sample)
    ctypes.CDLL(None).signal(signal.SIGPROF, handler.ctypes)
    with patch.object(job, "work_through", sampled_work):
        for _ in range(_SAMPLED_PASSES):
            bisulfy.call(reference, reads, threads=1)
    return float(samples[1] / max(samples.sum(), 1))


@intrinsic  # type: ignore[untyped-decorator]
def _pointer(_: Any, address: Any) -> tuple[Any, Any]:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return numba.types.voidptr(address), generate


if __name__ == "__main__":
    for part, seconds in serial_seconds(*sys.argv[1:]).items():
        print(part, seconds, sep="\t")
