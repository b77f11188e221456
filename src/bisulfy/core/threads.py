"""The one thread pool, and the two ways in which work is shared out on it."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from functools import partial
from queue import SimpleQueue
from typing import Any, Self, TypeVar

Item = TypeVar("Item")
Value = TypeVar("Value")

_POLL_SECONDS = 0.2


class ThreadPool:
    """Threads that last for a `with` block. Jobs that have not begun by its end are dropped.

    The block's end waits for running jobs, unless `wait` is false. They then do not hold up the
    end of the process either, as they would in a `ThreadPoolExecutor`. Each thread first calls
    `prepare`.
    """

    def __init__(
        self, threads: int, *, wait: bool = True, prepare: Callable[[], object] = lambda: None
    ) -> None:
        self._wait, self._prepare, self._closed = wait, prepare, False
        self._jobs: SimpleQueue[tuple[Callable[[], Any], futures.Future[Any]] | None]
        self._jobs = SimpleQueue()
        self._threads = [threading.Thread(target=self._serve, daemon=True) for _ in range(threads)]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._closed = True
        for _ in self._threads:
            self._jobs.put(None)
        if self._wait:
            for thread in self._threads:
                thread.join()

    def submit(self, job: Callable[[], Value]) -> futures.Future[Value]:
        future: futures.Future[Value] = futures.Future()
        self._jobs.put((job, future))
        return future

    def map(
        self, work: Callable[[Item], Value], items: Iterable[Item], ahead: int | None = None
    ) -> Iterator[Value]:
        """Give the results in order, drawing at most `ahead` items beyond the one awaited."""
        pending: deque[futures.Future[Value]] = deque()
        for item in items:
            pending.append(self.submit(partial(work, item)))
            if ahead is not None and len(pending) > ahead:
                yield _result(pending.popleft())
        yield from map(_result, pending)

    def _serve(self) -> None:
        self._prepare()
        for job, future in iter(self._jobs.get, None):
            if self._closed:
                return
            try:
                future.set_result(job())
            except BaseException as error:
                future.set_exception(error)


def _result(future: futures.Future[Value]) -> Value:
    # Once polars is loaded, Ctrl-C does not end a wait that has no timeout.
    while not future.done():
        futures.wait([future], _POLL_SECONDS)
    return future.result()


def work_through(items: Iterator[Item], work: Callable[[Item], object], threads: int) -> None:
    """Do `work` on every item, in any order. Each thread draws its next item itself.

    So no more than `threads` items are in memory, and no more than `threads` cores are busy.
    """
    turn, stop = threading.Lock(), threading.Event()

    def work_on_next() -> bool:
        with turn:
            item = None if stop.is_set() else next(items, None)
        if item is not None:
            work(item)
        return item is not None

    def keep_working() -> None:
        try:
            while work_on_next():
                pass
        finally:
            stop.set()

    # The first item compiles or loads the kernels, which only this thread can be stopped in.
    if not work_on_next():
        return
    with ThreadPool(threads - 1) as pool:
        try:
            others = [pool.submit(keep_working) for _ in range(threads - 1)]
            keep_working()
        finally:
            stop.set()
        for other in others:
            _result(other)
