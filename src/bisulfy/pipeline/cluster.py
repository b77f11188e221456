"""Counts a job on a Dask cluster whose workers see the same files as we do."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from typing import Any

from bisulfy.core.errors import BisulfyError, MissingExtraError
from bisulfy.pipeline.job import Job, Share
from bisulfy.pipeline.stages import PackedTotals, Totals

_SECONDS_TO_CONNECT = 10
_SECONDS_BETWEEN_LOOKS = 0.05
# Time enough for Dask to restart a worker that ran out of memory.
_SECONDS_WITHOUT_WORKERS = 60
# More tasks than threads even out the load, and lose less when a worker dies.
_TASKS_PER_THREAD = 4

log = logging.getLogger(__name__)


def count_on_cluster(job: Job, address: str, advance: Callable[[float], None]) -> Totals:
    """Gather the whole job. Dask gives the tasks of a lost worker to another."""
    try:
        import distributed
    except ImportError:
        raise MissingExtraError("cluster") from None
    try:
        client = distributed.Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise BisulfyError(f"no Dask scheduler answers at {address}; check --scheduler") from error

    # Dask logs tracebacks while it tries to reach a scheduler that has died.
    with distributed.utils.silence_logging_cmgr(logging.CRITICAL), client:
        try:
            return _count_with(client, job, advance)
        except distributed.KilledWorker as error:
            raise BisulfyError("workers keep dying on this run; give them more memory") from error
        except Exception as error:
            is_lost = isinstance(error, CancelledError | distributed.comm.CommClosedError)
            if is_lost or client.status != "running":
                problem = f"the Dask scheduler at {address} has stopped; start it and run again"
                raise BisulfyError(problem) from error
            raise


def _count_with(client: Any, job: Job, advance: Callable[[float], None]) -> Totals:
    if not client.nthreads():
        log.info("Waiting for a worker to join the cluster.")
        client.wait_for_workers(1)
    tasks = _divide(len(job.aligned), max(sum(client.nthreads().values()), 1))
    # As a task, unlike scattered data, the job outlives the worker that first holds it.
    shared = client.submit(_identity, job, pure=False)
    totals = job.stages.new_totals()
    for packed in _results(client, client.map(_count, tasks, job=shared, pure=False)):
        totals.absorb(packed)
        advance(len(job.aligned) / len(tasks))
    return totals


def _results(client: Any, futures: list[Any]) -> Iterator[PackedTotals]:
    """Give results as they come. Dask alone would wait for ever once it has no worker."""
    pending, last_alive = set(futures), time.monotonic()
    while pending:
        for future in [future for future in pending if future.done()]:
            # A result may be lost with its worker before we fetch it. Then it is computed again.
            try:
                packed = future.result(timeout=_SECONDS_TO_CONNECT)
            except TimeoutError:
                if future.status == "error":
                    raise
                continue
            pending.remove(future)
            yield packed
        time.sleep(_SECONDS_BETWEEN_LOOKS)
        if not pending or client.nthreads():
            last_alive = time.monotonic()
        elif time.monotonic() - last_alive > _SECONDS_WITHOUT_WORKERS:
            raise BisulfyError("the cluster has lost its last worker; start more and run again")


def _divide(sources: int, threads: int) -> list[list[Share]]:
    """Split sources only as far as needed to busy every thread, as each part reads it all."""
    parts = math.ceil(threads / sources)
    shares = [Share(source, part, parts) for source in range(sources) for part in range(parts)]
    tasks = min(len(shares), _TASKS_PER_THREAD * threads)
    return [shares[task::tasks] for task in range(tasks)]


def _identity(job: Job) -> Job:
    return job


def _count(shares: Sequence[Share], job: Job) -> PackedTotals:
    return job.gather(shares, threads=1, advance=lambda _: None).pack()
