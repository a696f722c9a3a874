"""Which files in a watched folder are whole."""

import fcntl
import os
import re
import signal
import sys
from collections.abc import Sequence

from tokenmill.storage.files import StoredFile, is_local

# What browsers, downloaders, editors and Hadoop call a file that they will rename.
_UNFINISHED = re.compile(r"(\.(tmp|temp|part|partial|filepart|crdownload|incomplete|inprogress|_COPYING_)|~)$", re.I)


class SettledFiles:
    """A file is whole once it has stayed the same for `settle_seconds`, and no process has it open to write.

    The wait is timed here, since a copy can carry an old modification time, and a server has its own clock.
    """

    def __init__(self, settle_seconds: float) -> None:
        self._settle_seconds = settle_seconds
        self._first_seen: dict[StoredFile, float] = {}
        self._whole: set[StoredFile] = set()

    def sort(self, listed: Sequence[StoredFile], now: float) -> tuple[list[StoredFile], list[StoredFile]]:
        """The files that are whole, and those that may not be yet. A file with a temporary name is in neither."""
        files = [file for file in listed if not _UNFINISHED.search(file.url)]
        self._first_seen = {file: self._first_seen.get(file, now) for file in files}
        self._whole = {file for file in files if file in self._whole or self._has_settled(file, now)}
        return [file for file in files if file in self._whole], [file for file in files if file not in self._whole]

    def _has_settled(self, file: StoredFile, now: float) -> bool:
        return now - self._first_seen[file] >= self._settle_seconds and not _is_being_written(file.url)


def _is_being_written(url: str) -> bool:
    """Linux refuses a read lease on a file that is open for writing. It tells only the file's owner, or root."""
    if sys.platform != "linux" or not is_local(url):
        return False
    try:
        fd = os.open(url, os.O_RDONLY | os.O_NONBLOCK)
        try:
            # A writer that comes just now would send SIGIO, which ends a process; SIGURG is ignored.
            fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        finally:
            os.close(fd)
    except BlockingIOError:
        return not _is_network_mount(url)
    except OSError:
        pass
    return False


def _is_network_mount(path: str) -> bool:
    """These refuse a lease whenever their server has not granted one, writer or not."""
    device = os.stat(path).st_dev
    with open("/proc/self/mountinfo") as mounts:
        kinds = {line.split()[2]: line.partition(" - ")[2].split()[0] for line in mounts}
    return kinds.get(f"{os.major(device)}:{os.minor(device)}", "").startswith(("nfs", "cifs", "smb"))
