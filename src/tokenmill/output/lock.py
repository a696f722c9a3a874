"""One job at a time in an output folder. A job that was killed leaves no lock to clear by hand."""

import errno
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from tokenmill.errors import OutputError
from tokenmill.output import metadata
from tokenmill.storage.files import Storage, StorageError, is_local, join
from tokenmill.storage.options import redact

LOCKS = f"{metadata.META}/locks"
LEASE_SECONDS = 180.0

_NO_FILE_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@contextmanager
def locked(folder: str, storage: Storage) -> Iterator[Callable[[], None]]:
    """Hold the folder, or raise `OutputError`. Gives a function that raises if the hold has since been lost."""
    is_new = is_local(folder) and not os.path.lexists(join(folder, metadata.META))
    made = [LOCKS, metadata.META, *[""] * (not os.path.lexists(folder))] if is_new else []
    fd = _lock_file(folder, storage) if is_local(folder) and os.name == "posix" else None
    if fd is None:
        with _Lease(folder, storage).held() as check:
            yield check
    else:
        try:
            yield lambda: None
        finally:
            with suppress(OSError):  # a job that was refused leaves nothing behind
                if made and os.listdir(join(folder, metadata.META)) == [LOCKS.rpartition("/")[2]]:
                    os.unlink(join(folder, LOCKS, "lock"))
                    for name in made:
                        os.rmdir(join(folder, name))
            os.close(fd)


def _lock_file(folder: str, storage: Storage) -> int | None:
    """The kernel's lock, which ends with the process; None on a filesystem that has no locks."""
    import fcntl

    path = join(folder, LOCKS, "lock")
    with storage.reporting("write", path, OSError):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            os.close(fd)
            if error.errno in _NO_FILE_LOCKS:
                return None
            if isinstance(error, BlockingIOError):
                raise OutputError(f"another job is writing to {folder}; wait for it, or choose another") from None
            raise
    return fd


class _Claim(metadata.Versioned, frozen=True):
    host: str
    pid: int
    expires: float

    def is_live(self) -> bool:
        if self.host == _host() and os.name == "posix":  # elsewhere, any signal ends the process
            try:
                os.kill(self.pid, 0)
            except ProcessLookupError:
                return False
            except PermissionError:
                pass
        return time.time() < self.expires


class _Lease:
    """Each job writes its claim and then looks for others, so of two that start at once at least one backs off."""

    def __init__(self, folder: str, storage: Storage) -> None:
        self._folder, self._storage = folder, storage
        self._url = join(folder, LOCKS, f"{uuid.uuid4().hex}.json")
        self._released = threading.Event()

    @contextmanager
    def held(self) -> Iterator[Callable[[], None]]:
        renewal = threading.Thread(target=self._keep_renewing, daemon=True)
        self._claim()
        renewal.start()
        try:
            self._give_way_to_others()
            yield self._check
        finally:
            self._released.set()
            renewal.join()
            with suppress(StorageError):
                self._storage.remove(self._url)

    def _claim(self) -> None:
        claim = _Claim(metadata.FORMAT_VERSION, _host(), os.getpid(), time.time() + LEASE_SECONDS)
        metadata.save(self._storage, self._url, claim)

    def _give_way_to_others(self) -> None:
        for file in self._storage.files(join(self._folder, LOCKS)):
            if file.url.endswith(".json") and not self._url.endswith(file.url.rpartition("/")[2]):
                claim = metadata.load(self._storage, file.url, _Claim)
                if claim and claim.is_live():
                    raise OutputError(
                        f"another job (process {claim.pid} on {claim.host.partition(' ')[0]}) is writing to "
                        f"{redact(self._folder)}; if it was killed, its hold ends within {LEASE_SECONDS:.0f} seconds"
                    )
                self._storage.remove(file.url)

    def _check(self) -> None:
        if self._storage.info(self._url) is None:
            raise OutputError(f"another job took over {redact(self._folder)} while this one was stalled")

    def _keep_renewing(self) -> None:
        with suppress(OutputError):
            while not self._released.wait(LEASE_SECONDS / 6):
                with suppress(StorageError):
                    self._check()
                    self._claim()


def _host() -> str:
    """Names the set of processes whose ids we can see. Containers may share a host name and not their ids."""
    with suppress(OSError):
        return f"{socket.gethostname()} {os.readlink('/proc/self/ns/pid')}"
    return socket.gethostname()
