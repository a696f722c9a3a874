"""The driver's side of the worker processes. `worker_process.py` is the other side.

They are not multiprocessing's, which would run the caller's script again, or fork a process that has threads.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any

import cloudpickle

from tokenmill.errors import TokenmillError
from tokenmill.runners.progress import Progress

# On Linux one process loads the tokenizer and forks the others. Elsewhere system libraries make forking unsafe.
FORKS = sys.platform == "linux"
EXIT_WAIT_SECONDS = 2

_BOOT = "import sys; sys.path[:] = {path!r}; from tokenmill.runners.worker_process import main; main({fds!r})"


class WorkerError(TokenmillError):
    """A worker process ended without a result."""


class WorkerPool:
    def __init__(self, size: int) -> None:
        pipes = [Pipe() for _ in range(size)]
        self._connections = [ours for ours, _ in pipes]
        fds = [theirs.fileno() for _, theirs in pipes]
        self._processes = [_start(group) for group in ([fds] if FORKS else [[fd] for fd in fds])]
        for _, theirs in pipes:
            theirs.close()

    def load(self, task: object, progress: Progress) -> list[Callable[[Any], Any]]:
        """For each worker, a function that runs `task` on a chunk there."""
        pickled = cloudpickle.dumps(task)  # which can carry a class from the caller's script or notebook
        return [_Worker(connection, pickled, progress).run for connection in self._connections]

    def kill(self) -> None:
        """Ask the workers to end now, whatever they are doing."""
        for process in self._processes:
            if process.stdin is not None:
                process.stdin.close()

    def close(self) -> None:
        self.kill()
        for process in self._processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(EXIT_WAIT_SECONDS)
            if process.returncode != 0:  # stuck in a library call, or killed before it could end its forks
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        for connection in self._connections:
            connection.close()


def _start(fds: list[int]) -> "subprocess.Popen[bytes]":
    # A worker ends when its stdin closes, as it does however the driver ends. Its own group keeps Ctrl-C from it.
    command = [sys.executable, "-c", _BOOT.format(path=[str(folder) for folder in sys.path], fds=fds)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=fds, process_group=0)


class _Worker:
    def __init__(self, connection: "Connection[Any, Any]", pickled_task: bytes, progress: Progress) -> None:
        self._connection = connection
        self._unsent_task: bytes | None = pickled_task
        self._progress = progress

    def run(self, chunk: object) -> Any:
        try:
            self._connection.send((self._unsent_task, chunk))
            self._unsent_task = None
            kind, value = self._connection.recv()
            while kind in ("advance", "note"):
                getattr(self._progress, kind)(*value)
                kind, value = self._connection.recv()
        except (EOFError, OSError):
            raise WorkerError(
                "a worker process died, perhaps killed for lack of memory; run the command again, with fewer --workers"
                " if it recurs"
            ) from None
        if kind == "error":
            raise value
        return value
