"""Counts a job on a Dask cluster whose workers see the same files as we do.

Where there are sources enough to busy every thread, workers read whole ones. Otherwise, and for
a pipe, we read the source once and leave it in parcels in the scratch folder. A parcel stays until
its counts have come back, so that another worker can take it if one is lost.

    source    |  first parcel  | 2nd | 3rd |  4th  |   5th   |
              gives the profile, which the others are sent with
"""

import logging
import pickle
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from bisulfy.core.errors import BisulfyError, MissingExtraError
from bisulfy.core.profile import Profile
from bisulfy.core.threads import ThreadPool
from bisulfy.formats.bam.header import Provenance
from bisulfy.libraries.profiling import suffice_for_profile
from bisulfy.pipeline.job import Job
from bisulfy.pipeline.totals import PackedTotals, Totals

_SECONDS_TO_CONNECT = 10
_SECONDS_BETWEEN_LOOKS = 0.05
# Time enough for Dask to restart a worker that ran out of memory.
_SECONDS_WITHOUT_WORKERS = 60
# More tasks than threads even out the load, and lose less when a worker dies.
_TASKS_PER_THREAD = 4
# These bound the disk that parcels take: one that is being counted, and one that waits.
_PARCELS_PER_THREAD, _MOST_PARCEL_BYTES = 2, 1 << 27
# This protocol of pickle keeps arrays read-only, as the kernels were compiled for.
_PROTOCOL = 5

Value = TypeVar("Value")

log = logging.getLogger(__name__)


class _Parcel(NamedTuple):
    """A file of some batches of a source, which are this `share` of it."""

    source: int
    provenance: Provenance
    path: Path
    share: float


def count_on_cluster(
    job: Job, address: str, threads: int, advance: Callable[[float], None]
) -> Totals:
    """Gather the whole job. Our own `threads` read the sources that workers share."""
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
            return _Dispatcher(client, job, advance).gather(threads)
        except distributed.KilledWorker as error:
            raise BisulfyError("workers keep dying on this run; give them more memory") from error
        except Exception as error:
            is_lost = isinstance(error, CancelledError | distributed.comm.CommClosedError)
            if is_lost or client.status != "running":
                problem = f"the Dask scheduler at {address} has stopped; start it and run again"
                raise BisulfyError(problem) from error
            raise


class _Dispatcher:
    """Hands out tasks and adds up their results. Dask gives those of a lost worker to another."""

    def __init__(self, client: Any, job: Job, advance: Callable[[float], None]) -> None:
        if not client.nthreads():
            log.info("Waiting for a worker to join the cluster.")
            client.wait_for_workers(1)
        self._client, self._job, self._advance = client, job, advance
        self._totals = job.stages.new_totals()
        # The job holds the reference, which may be too large to send through the scheduler.
        path = job.stages.scratch / "job.part"
        with path.open("wb") as file:
            pickle.dump(job, file, _PROTOCOL)
        self._shared = client.submit(_load_job, path, pure=False)
        # Each task, and what to do once its result is in.
        self._pending: dict[Any, Callable[[], None]] = {}
        # A source's parcels are ready to be cut, or being cut, or await the result of the first.
        self._ready: deque[Iterator[_Parcel]] = deque()
        self._cutting: dict[Future[_Parcel | None], Iterator[_Parcel]] = {}
        self._last_alive = time.monotonic()

    def gather(self, threads: int) -> Totals:
        width = max(self._count_threads(), 1)
        sources = range(len(self._job.aligned))
        whole = [s for s in sources if len(sources) >= width and not self._job.pipes(s)]
        tasks = min(len(whole), _TASKS_PER_THREAD * width)
        for some in (whole[task::tasks] for task in range(tasks)):
            self._submit(_count_sources, some, then=partial(self._advance, len(some)))
        with ExitStack() as stack:
            for source in sorted({*sources} - {*whole}):
                self._ready.append(stack.enter_context(closing(_cut(self._job, source, width))))
            pool = stack.enter_context(ThreadPool(threads))
            while self._pending or self._ready or self._cutting:
                self._cut_more(pool, threads)
                if self._cutting:
                    wait(self._cutting, _SECONDS_BETWEEN_LOOKS, FIRST_COMPLETED)
                else:
                    time.sleep(_SECONDS_BETWEEN_LOOKS)
                self._send_parcels()
                self._collect()
        return self._totals

    def _submit(self, task: Any, *arguments: object, then: Callable[[], None]) -> None:
        self._pending[self._client.submit(task, self._shared, *arguments, pure=False)] = then

    def _count_threads(self) -> int:
        """Count the workers' threads. Dask alone would wait for ever once there is none."""
        if threads := sum(self._client.nthreads().values()):
            self._last_alive = time.monotonic()
        elif time.monotonic() - self._last_alive > _SECONDS_WITHOUT_WORKERS:
            raise BisulfyError("the cluster has lost its last worker; start more and run again")
        return int(threads)

    def _cut_more(self, pool: ThreadPool, threads: int) -> None:
        room = min(threads, _PARCELS_PER_THREAD * self._count_threads() - len(self._pending))
        while self._ready and len(self._cutting) < room:
            parcels = self._ready.popleft()
            self._cutting[pool.submit(partial(next, parcels, None))] = parcels

    def _send_parcels(self) -> None:
        for future in [future for future in self._cutting if future.done()]:
            parcels = self._cutting.pop(future)
            if parcel := future.result():
                profile = self._totals.tally.profiles.get(parcel.source)
                then = partial(self._counted, parcel, None if profile else parcels)
                self._submit(_count_parcel, parcel, profile, then=then)
                if profile:
                    self._ready.appendleft(parcels)

    def _counted(self, parcel: _Parcel, waiting: Iterator[_Parcel] | None) -> None:
        parcel.path.unlink()
        self._advance(parcel.share)
        if waiting:
            self._ready.appendleft(waiting)

    def _collect(self) -> None:
        for future in [future for future in self._pending if future.done()]:
            # A result may be lost with its worker before we fetch it. Then it is computed again.
            try:
                packed = future.result(timeout=_SECONDS_TO_CONNECT)
            except TimeoutError:
                if future.status == "error":
                    raise
                continue
            self._totals.absorb(packed)
            self._pending.pop(future)()


def _cut(job: Job, source: int, width: int) -> Generator[_Parcel, None, None]:
    """Write a source's parcels, one batch in memory at a time, for a cluster of `width` threads.

    They grow with what went before, so that a small source has many, and a large one few.
    """
    shares: list[float] = []
    provenance, written, bases = job.provenance(source), 0, 0
    # Parcels come and go, so they lie apart from the files whose growth is forecast.
    folder = job.stages.scratch / "parcels"
    folder.mkdir(exist_ok=True)
    with closing(job.batches(source, shares.append)) as batches:
        for first in batches:
            path = folder / f"parcel-{source}-{first.first}.part"
            enough = min(written // (_TASKS_PER_THREAD * width), _MOST_PARCEL_BYTES)
            with path.open("wb") as file:
                for batch in chain([first], batches):
                    content = batch.load()
                    loaded = replace(batch, load=partial(_identity, content))
                    pickle.dump(loaded, file, _PROTOCOL)
                    bases += int((content.ends - content.starts).sum())
                    if file.tell() >= enough and suffice_for_profile(batch.end, bases):
                        break
                written += file.tell()
            yield _Parcel(source, provenance, path, sum(shares))
            shares.clear()


def _identity(value: Value) -> Value:
    return value


def _load_job(path: Path) -> Job:
    with path.open("rb") as file:
        job: Job = pickle.load(file)
    return job


def _count_sources(job: Job, sources: Sequence[int]) -> PackedTotals:
    return job.gather(sources, threads=1, advance=lambda _: None).pack()


def _count_parcel(job: Job, parcel: _Parcel, profile: Profile | None) -> PackedTotals:
    job.build_index([parcel.source], threads=1)
    totals = job.stages.new_totals()
    profiler = job.profiler(parcel.source, parcel.provenance, profile)
    with parcel.path.open("rb") as file:
        while file.peek(1):
            job.stages.process(pickle.load(file), profiler, totals)
    return totals.pack()
