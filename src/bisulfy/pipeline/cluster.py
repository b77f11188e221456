"""Counts a job on a Dask cluster whose workers see the same files as we do."""

import logging
import math
from collections.abc import Callable, Sequence

from bisulfy.calling.tally import PackedTally, Tally
from bisulfy.core.errors import BisulfyError, MissingExtraError
from bisulfy.pipeline.job import Job, Share

_SECONDS_TO_CONNECT = 10
# More tasks than threads even out the load, and lose less when a worker dies.
_TASKS_PER_THREAD = 4

log = logging.getLogger(__name__)


def count_on_cluster(job: Job, address: str, advance: Callable[[float], None]) -> Tally:
    """Tally the whole job. Dask gives the tasks of a lost worker to another."""
    try:
        import distributed
    except ImportError:
        raise MissingExtraError("cluster") from None
    try:
        client = distributed.Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise BisulfyError(f"no Dask scheduler answers at {address}; check --scheduler") from error

    tally = job.new_tally()
    with client:
        if not client.nthreads():
            log.info("Waiting for a worker to join the cluster.")
            client.wait_for_workers(1)
        tasks = _divide(len(job.aligned), sum(client.nthreads().values()))
        # As a task, unlike scattered data, the job outlives the worker that first holds it.
        shared = client.submit(_identity, job, pure=False)
        futures = client.map(_count, tasks, job=shared, pure=False)
        try:
            for _, packed in distributed.as_completed(futures, with_results=True, loop=client.loop):
                tally.absorb(packed)
                advance(len(job.aligned) / len(tasks))
        except distributed.KilledWorker as error:
            raise BisulfyError("workers keep dying on this run; give them more memory") from error
    return tally


def _divide(sources: int, threads: int) -> list[list[Share]]:
    """Split sources only as far as needed to busy every thread, as each part reads it all."""
    parts = math.ceil(threads / sources)
    shares = [Share(source, part, parts) for source in range(sources) for part in range(parts)]
    tasks = min(len(shares), _TASKS_PER_THREAD * threads)
    return [shares[task::tasks] for task in range(tasks)]


def _identity(job: Job) -> Job:
    return job


def _count(shares: Sequence[Share], job: Job) -> PackedTally:
    return job.count(shares, threads=1, advance=lambda _: None).pack()
