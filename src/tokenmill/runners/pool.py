"""A pool of worker processes on this machine. `worker_process.py` is the other side.

It uses subprocess because multiprocessing would import the user's script again, or fork a process that has threads.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, Self, TypeVar

import cloudpickle

from tokenmill.errors import TokenmillError
from tokenmill.runners.progress import Progress, Report
from tokenmill.storage import credentials

Item = TypeVar("Item")
Result = TypeVar("Result")

SMALL_JOB_BYTES = 2_000_000
"""Less input than this is done before a worker could start."""
# On Linux one process loads the tokenizer and forks the others. Elsewhere system libraries make forking unsafe.
FORKS = sys.platform == "linux"
EXIT_WAIT_SECONDS = 2


class WorkerError(TokenmillError):
    """A worker process ended without a result."""


class Pool:
    """A context manager, which no worker outlives. The workers start when there is enough work for them."""

    def __init__(self, workers: int, progress: Progress) -> None:
        self._workers, self._progress = workers, progress
        self._connections: list[Connection[Any, Any]] = []
        self._processes: list[subprocess.Popen[bytes]] = []
        self._compilers: list[subprocess.Popen[bytes]] = []
        self._compiler_commands: list[list[str]] = []
        self._has_announced = self._has_forked = False

    def __enter__(self) -> Self:
        return self

    def start(self, modules: Sequence[str] = ()) -> None:
        """Start the workers now, so that they import their libraries, and `modules`, while the caller plans."""
        if self._workers > 1 and not self._processes:
            pipes = [Pipe() for _ in range(self._workers)]
            self._connections = [ours for ours, _ in pipes]
            fds = [theirs.fileno() for _, theirs in pipes]
            self._processes = [_start(group, modules) for group in ([fds] if FORKS else [[fd] for fd in fds])]
            for _, theirs in pipes:
                theirs.close()

    def when_compiling(self, module: str, argument_lists: list[list[str]]) -> None:
        """If it turns out that kernels must be compiled, run `module` once with each of these, to share that work."""
        if self._workers > 1:
            code = f"{_set_path()}; import runpy; runpy.run_module({module!r}, run_name='__main__')"
            self._compiler_commands = [[sys.executable, "-c", code, *arguments] for arguments in argument_lists]

    def compiling(self, message: str) -> None:
        """A worker, or this process, needs a kernel that is not stored."""
        if not self._has_announced:
            self._has_announced = True
            self._progress.note(message)
            # They only save time: a worker compiles whatever they fail to, and reports any error itself.
            quiet = subprocess.DEVNULL
            self._compilers = [
                subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet)
                for command in self._compiler_commands
            ]

    def map(
        self, task: Callable[[Item, Report], Result], items: Sequence[Item], *, sizes: Sequence[int], label: str
    ) -> list[Result]:
        """Return `task(item, report)` for each item, in order, or raise the first error of a task.

        The task is pickled once for each worker, and its `prepare()`, if it has one, is called before its first item.
        """
        if len(items) > 1 and sum(sizes) > SMALL_JOB_BYTES:
            self.start()
        # Largest first, so that no core waits long at the end.
        order = sorted(range(len(items)), key=lambda index: -sizes[index])
        self._progress.start(label, sum(sizes))
        try:
            if self._processes:
                results = dict(self._share_out(task, [(index, items[index]) for index in order]))
            else:
                results = {index: task(items[index], self._progress.advance) for index in order}
        finally:
            self._progress.finish()
        return [results[index] for index in range(len(items))]

    def _share_out(self, task: object, items: list[tuple[int, Any]]) -> Iterator[tuple[int, Any]]:
        # cloudpickle can carry a class from the caller's script or notebook. Secrets travel only down this pipe.
        pickled = cloudpickle.dumps(task)
        waiting, first = iter(items), (credentials.held(), pickled)
        running: dict[Any, int] = {}

        def hand_over(connection: "Connection[Any, Any]", new_task: object) -> None:
            if item := next(waiting, None):
                running[connection] = item[0]
                _checked(connection.send, (new_task, item[1]))

        # Workers that are yet to be forked inherit the task, and sending it to them would block until they exist.
        for number, connection in enumerate(self._connections):
            hand_over(connection, None if number and FORKS and not self._has_forked else first)
        self._has_forked |= bool(items)
        while running:
            ready: Any
            for ready in wait(running):
                kind, value = _checked(ready.recv)
                if kind == "error":
                    raise value
                if kind == "result":
                    yield running.pop(ready), value
                    hand_over(ready, None)
                else:
                    (self.compiling if kind == "compiling" else self._progress.advance)(*value)

    def __exit__(self, *error: object) -> None:
        for process in self._compilers:
            process.kill()
            process.wait()
        for process in self._processes:
            if process.stdin is not None:
                process.stdin.close()
        for process in self._processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(EXIT_WAIT_SECONDS)
            if process.returncode != 0:  # stuck in a library call, or killed before it could end its forks
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        for connection in self._connections:
            connection.close()


def _set_path() -> str:
    return f"import sys; sys.path[:] = {[str(folder) for folder in sys.path]!r}"


def _start(fds: list[int], modules: Sequence[str]) -> "subprocess.Popen[bytes]":
    # A worker ends when its stdin closes, as it does however the driver ends. Its own group keeps Ctrl-C from it.
    command = [
        sys.executable,
        "-c",
        f"{_set_path()}; from tokenmill.runners.worker_process import main; main({fds!r}, {list(modules)!r})",
    ]
    return subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=fds, process_group=0)


def _checked(call: Callable[..., Any], *arguments: object) -> Any:
    try:
        return call(*arguments)
    except (EOFError, OSError):
        raise WorkerError(
            "a worker process died, perhaps killed for lack of memory; run the command again, with fewer --workers"
            " if it recurs"
        ) from None
