"""Shares a stream of work among threads."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")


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
    with ThreadPoolExecutor(threads) as pool:
        try:
            others = [pool.submit(keep_working) for _ in range(threads - 1)]
            keep_working()
        finally:
            stop.set()
    for other in others:
        other.result()
