"""A worker process: runs the driver's tasks on the chunks it is sent. It never imports Beam."""

import os
import pickle
import signal
import sys
import threading
import traceback
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from tokenmill.runners import startup
from tokenmill.runners.progress import announce_compiling
from tokenmill.storage import credentials


def main(fds: list[int], modules: list[str]) -> NoReturn:
    """Serve the first connection, and fork a process for each other one once the first task is prepared.

    `modules` are imported while there is no task yet.
    """
    startup.own_process()
    worker = _Worker(fds)
    with suppress(EOFError, ConnectionError), announce_compiling(worker.compiling):
        worker.serve(modules)
    worker.end()


class _Worker:
    def __init__(self, fds: list[int]) -> None:
        self._connection: Connection[Any, Any] = Connection(fds[0])
        self._unserved = fds[1:]
        self._forks: list[int] = []
        self._pickled_task = b""
        self._task: Any = None
        self._watch_driver()

    def serve(self, modules: list[str]) -> None:
        startup.preload()
        if not self._connection.poll():  # the driver is still planning, and most tasks will need Numba
            import_module("tokenmill.kernels.jit").load_runtime()
        for module in modules:
            if not self._connection.poll():
                import_module(module)
        while True:
            new_task, chunk = self._connection.recv()
            try:
                if new_task is not None:
                    self._load(*new_task)
                if self._fork():
                    continue  # this chunk is the parent's
                self._connection.send(("result", self._task(chunk, self._report)))
            except Exception as error:
                self._connection.send(("error", _portable(error)))

    def compiling(self, message: str) -> None:
        self._connection.send(("compiling", (message,)))

    def end(self) -> NoReturn:
        with self._ending:  # both threads may notice that the driver is gone, and a reaped id must not be signalled
            try:
                for pid in self._forks:
                    os.kill(pid, signal.SIGKILL)
                for pid in self._forks:
                    os.waitpid(pid, 0)
            finally:
                os._exit(0)

    def _report(self, input_bytes: int, tokens: int) -> None:
        self._connection.send(("advance", (input_bytes, tokens)))

    def _load(self, secrets: dict[str, str], pickled_task: bytes) -> None:
        if pickled_task == self._pickled_task:
            return
        credentials.adopt(secrets)
        self._task = pickle.loads(pickled_task)
        if hasattr(self._task, "prepare"):
            self._task.prepare()
        self._pickled_task = pickled_task

    def _fork(self) -> bool:
        """Start a process for each connection that has none. True in those processes."""
        while self._unserved:
            fd = self._unserved.pop()
            pid = os.fork()
            if pid == 0:
                # The driver learns of a death by the end of its connection, so only one process may hold each.
                for other in self._unserved:
                    os.close(other)
                self._connection.close()
                self._connection, self._unserved, self._forks = Connection(fd), [], []
                self._watch_driver()
                return True
            os.close(fd)
            self._forks.append(pid)
        return False

    def _watch_driver(self) -> None:
        def end_with_driver() -> None:
            os.read(sys.stdin.fileno(), 1)
            self.end()

        self._ending = threading.Lock()
        threading.Thread(target=end_with_driver, daemon=True).start()


def _portable(error: Exception) -> Exception:
    """The error with its traceback as a note, or a stand-in when it would not survive pickling."""
    trace = "".join(traceback.format_exception(error))
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    error.add_note(f"In the worker process:\n{trace}")
    return error
