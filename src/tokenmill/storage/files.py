"""Files on the local disk or behind a URL, for input and output alike.

Every failure is a `StorageError` that names the file and holds no credentials.
"""

import errno
import glob
import io
import os
import re
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, BinaryIO, NamedTuple

from tokenmill.errors import InputError, OutputError, TokenmillError
from tokenmill.storage.options import protocol, redact, url_secrets
from tokenmill.storage.remote import RangedReader, Remote, temporary_name, version_of

TEMPORARY_NAME = re.compile(r"\..+\.[0-9a-f]{32}\.tmp")


class StorageError(OutputError):
    """A file that cannot be listed, read or written. Work on a job's input is wrapped in `as_input_errors`."""


class MissingFileError(StorageError):
    """A file that is not there."""


@contextmanager
def as_input_errors() -> Iterator[None]:
    try:
        yield
    except StorageError as error:
        raise InputError(str(error)) from None


class StoredFile(NamedTuple):
    """A file as it was when listed. `version` is its modification time or ETag."""

    url: str
    size: int
    version: str

    @property
    def name(self) -> str:
        """The URL without credentials: the only form to show or record."""
        # A name need not be UTF-8, and one that is must read the same in an ASCII locale.
        return redact(self.url).encode(errors="surrogateescape").decode(errors="backslashreplace")

    def __repr__(self) -> str:
        return f"StoredFile({self.name!r}, {self.size}, {self.version!r})"


def is_local(url: str) -> bool:
    return protocol(url) == "file"


def absolute(url: str | os.PathLike[str]) -> str:
    """A form of `url` that means the same in any working folder. Local files become plain paths."""
    url = os.fspath(url)
    return os.path.abspath(os.path.expanduser(url.removeprefix("file://"))) if is_local(url) else url.rstrip("/")


def join(folder: str, *names: str) -> str:
    return "/".join((folder.rstrip("/"), *names))


@dataclass(frozen=True)
class Storage:
    """`settings` are the `KEY=VALUE` texts of `StorageOptions`. URLs are as `absolute` gives them."""

    settings: tuple[str, ...] = field(default=(), repr=False)
    durable: bool = True
    """If not, writing a local file saves the wait for the disk, and it may hold anything after a power cut."""

    def info(self, url: str) -> StoredFile | None:
        """The file at `url` as it is now, or None if there is nothing or a folder."""
        with suppress(MissingFileError), self.reporting("read", url):
            if is_local(url):
                return None if os.path.isdir(url) else _local_file(url)
            details = self._remote(url).request("info")
            return _remote_file(url, details) if details["type"] == "file" else None
        return None

    def files(self, folder: str) -> list[StoredFile]:
        """Every file at any depth below `folder`, in name order; none if there is no such folder."""
        with self.reporting("list", folder):
            if is_local(folder):
                return sorted(_walk(folder, frozenset())) if os.path.isdir(folder) else []
            found, _ = self._listed(folder, "find")
            return [file for file in found if file.url != folder]

    def glob(self, pattern: str) -> tuple[list[StoredFile], list[str]]:
        """The files and the folders that `pattern` matches, in name order; `**` matches any depth."""
        with self.reporting("list", pattern):
            if not is_local(pattern):
                return self._listed(pattern, "glob")
            paths = sorted(glob.iglob(pattern, recursive=True))
            folders = dict.fromkeys(filter(os.path.isdir, paths))
            return [_local_file(path) for path in paths if path not in folders], list(folders)

    def open(self, url: str, size: int | None = None) -> BinaryIO:
        """Open a file to read and seek in. Giving the `size` of a remote file saves a request."""
        with self.reporting("read", url):
            if is_local(url):
                return open(url, "rb")
            if size is None:
                size = self._remote(url).request("size")
            return io.BufferedReader(RangedReader(partial(self._read_range, url), size), 1 << 16)

    def read(self, url: str) -> bytes:
        with self.reporting("read", url):
            if not is_local(url):
                return bytes(self._remote(url).request("cat_file"))
            with open(url, "rb") as file:
                return file.read()

    @contextmanager
    def create(self, url: str) -> Iterator[BinaryIO]:
        """Write a file that appears whole when the block ends, replacing any other, or not at all.

        Missing folders are made. A killed process can leave a file that `TEMPORARY_NAME` matches.
        """
        # A remote file is gathered on the local disk, so that its upload can be repeated. No other user may read it.
        draft = temporary_name(url if is_local(url) else join(tempfile.gettempdir(), "tokenmill"))
        opener = partial(os.open, mode=0o666 if is_local(url) else 0o600)
        try:
            with self.reporting("write", url, OSError):
                os.makedirs(os.path.dirname(draft) or ".", exist_ok=True)
                with open(draft, "wb", opener=opener) as file:
                    yield file
            with self.reporting("write", url):
                if not is_local(url):
                    self._remote(url).upload(draft)
                elif self.durable:
                    _sync(draft)
                    os.replace(draft, url)
                    _sync(os.path.dirname(url))
                else:
                    os.replace(draft, url)
        finally:
            with suppress(OSError):
                os.unlink(draft)

    def write(self, url: str, content: bytes) -> None:
        with self.create(url) as file:
            file.write(content)

    def move(self, source: str, target: str) -> None:
        """Give a file another name on the same filesystem, replacing any file of that name."""
        with self.reporting("move", source):
            if is_local(source):
                os.makedirs(os.path.dirname(target), exist_ok=True)
                os.replace(source, target)
                _sync(os.path.dirname(target))
                return
            # Copied and removed apart, since each step can be repeated and a whole move cannot.
            self._remote(source).copy_to(self._remote(target))
        self.remove(source)

    def remove(self, url: str) -> None:
        """Remove a file, if it is there."""
        with suppress(MissingFileError), self.reporting("remove", url):
            if is_local(url):
                os.unlink(url)
            else:
                self._remote(url).request("rm_file")

    @contextmanager
    def reporting(self, action: str, url: str, caught: type[Exception] = Exception) -> Iterator[None]:
        """Turn a failure into a `StorageError`. Each remote filesystem has exception types of its own."""
        try:
            yield
        except TokenmillError:
            raise
        except caught as error:
            missing = isinstance(error, FileNotFoundError | NotADirectoryError)
            cause = getattr(error, "strerror", None) or ("not found" if missing else str(error) or type(error).__name__)
            message = f"cannot {action} {redact(url)}: {self._without_secrets(str(cause), url)}"
            # The original is dropped, since a traceback would print its text.
            raise (MissingFileError if missing else StorageError)(message) from None

    def _without_secrets(self, text: str, url: str) -> str:
        secrets = url_secrets(url)
        for key, _, value in (setting.partition("=") for setting in self.settings):
            if key.endswith("endpoint_url"):
                secrets += url_secrets(value)
            else:
                secrets += [value, *re.findall(r':\s*"((?:[^"\\]|\\.)+)"', value)]
        text = redact(text)
        for secret in sorted(secrets, key=len, reverse=True):
            text = text.replace(secret, "***") if len(secret) > 3 else text
        return text

    def _remote(self, url: str) -> Remote:
        return Remote(url, self.settings)

    def _read_range(self, url: str, start: int, end: int) -> bytes:
        with self.reporting("read", url):
            content = bytes(self._remote(url).request("cat_file", start=start, end=end))
        if len(content) != end - start:
            raise StorageError(f"cannot read {redact(url)}: it changed, or its server ignores byte ranges")
        return content

    def _listed(self, url: str, method: str) -> tuple[list[StoredFile], list[str]]:
        found = self._remote(url).listing(method)
        # A key that ends in a slash only marks a folder.
        files = {name for name, details in found.items() if details["type"] == "file" and not name.endswith("/")}
        return sorted(_remote_file(name, found[name]) for name in files), sorted(found.keys() - files)


def _sync(path: str) -> None:
    """Wait until a file's bytes, or a folder's names, are on the disk, where the filesystem can promise that."""
    try:
        fd = os.open(path or ".", os.O_RDONLY)
        try:
            os.fsync(fd)
        finally:
            os.close(fd)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP):
            raise


def _local_file(path: str) -> StoredFile:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise StorageError(f"cannot read {path}: it is a pipe or a device; save its content as a file first")
    return StoredFile(path, status.st_size, str(status.st_mtime_ns))


def _remote_file(url: str, details: dict[str, Any]) -> StoredFile:
    if details.get("size") is None:
        raise StorageError(f"cannot read {redact(url)}: its server does not give its size; download it first")
    return StoredFile(url, details["size"], version_of(details))


def _walk(folder: str, above: frozenset[str]) -> Iterator[StoredFile]:
    """fsspec's walk would pass over linked and unreadable folders in silence."""
    if (real := os.path.realpath(folder)) in above:
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            try:
                yield from _walk(entry.path, above | {real}) if entry.is_dir() else [_local_file(entry.path)]
            except FileNotFoundError:
                # A file may be renamed while we list, but a broken link stands for missing data.
                if entry.is_symlink() and not entry.name.startswith("."):
                    raise MissingFileError(f"cannot read {entry.path}: it is a broken link") from None
            except PermissionError as error:
                raise StorageError(f"cannot list {error.filename}: {error.strerror}") from None
