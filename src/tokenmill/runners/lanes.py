"""Lanes share out a step's chunks: each takes the next one when it is free.

Beam's in-memory runner deals its elements out once and never rebalances, so its elements are lanes, not chunks.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any


class Lanes:
    """Lane `i` runs chunks with `workers[i]`. The first failure calls `stop` and ends every lane."""

    def __init__(
        self, workers: Sequence[Callable[[Any], Any]], chunks: Sequence[Any], stop: Callable[[], None]
    ) -> None:
        self._workers = workers
        self._chunks = chunks
        self._stop = stop
        self._waiting = deque(range(len(chunks)))
        self._results: dict[int, Any] = {}
        self._errors: list[BaseException] = []
        self._early: dict[int, tuple[threading.Thread, threading.Event]] = {}

    def __len__(self) -> int:
        return len(self._workers)

    def start_early(self) -> None:
        """Keep the workers busy while Beam is imported. Each lane carries on in `run` once the pipeline is up."""
        for lane in range(len(self)):
            handed_over = threading.Event()
            thread = threading.Thread(target=self._run_until, args=(lane, handed_over), daemon=True)
            self._early[lane] = thread, handed_over
            thread.start()

    def run(self, lane: int) -> None:
        """Work until no chunk is left. An error is kept for `results`, since Beam would bury it in its own."""
        if lane in self._early:
            thread, handed_over = self._early[lane]
            handed_over.set()
            thread.join()
        self._run_until(lane, threading.Event())

    def fail(self, error: BaseException) -> None:
        self._errors.append(error)
        self._waiting.clear()
        self._stop()

    def results(self) -> list[Any]:
        if self._errors:
            raise self._errors[0]
        return [self._results[index] for index in range(len(self._chunks))]

    def _run_until(self, lane: int, handed_over: threading.Event) -> None:
        try:
            for index in self._claim(handed_over):
                self._results[index] = self._workers[lane](self._chunks[index])
        except BaseException as error:
            self.fail(error)

    def _claim(self, handed_over: threading.Event) -> Iterator[int]:
        while not handed_over.is_set():
            try:
                yield self._waiting.popleft()
            except IndexError:
                return
