"""Work that is done in threads ahead of its use, and given out in order."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import repeat
from typing import TypeVar

T = TypeVar("T")

_MOST_THREADS = 8  # one thread takes in all rows, and cannot keep up with more


def useful_threads() -> int:
    return min(usable_cores(), _MOST_THREADS)


def run_ahead(tasks: Iterable[Callable[[], T]], threads: int) -> Iterator[T]:
    """The tasks' results in order, with no more started than the threads can work on."""
    if not threads:
        yield from (task() for task in tasks)
        return
    started: deque[Future[T]] = deque()
    with ThreadPoolExecutor(threads, thread_name_prefix="tokenmill") as pool:
        for task in tasks:
            started.append(pool.submit(task))
            if len(started) > threads:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()


def in_background(items: Iterator[T]) -> Iterator[T]:
    """The same items, none of them None, each made in another thread while the one before it is used."""
    for item in run_ahead(repeat(lambda: next(items, None)), threads=1):
        if item is None:
            return
        yield item


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
