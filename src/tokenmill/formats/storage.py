"""Files on the local disk or behind a URL, for input and output alike.

Every failure is a `StorageError` that names the file and holds no credentials.
"""

import glob
import io
import json
import os
import re
import stat
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar

from tokenmill.errors import TokenmillError
from tokenmill.formats.storage_options import redact, url_secrets

T = TypeVar("T")

RETRY_SECONDS = 120.0
TEMPORARY_NAME = re.compile(r"\..+\.[0-9a-f]{32}\.tmp")

_SMALL_READ_BYTES = 1 << 20
_REMOTE_READ_BYTES = 8 << 20
# An upload to these appears whole or not at all, while their rename is a copy and a delete.
_OBJECT_STORES = frozenset({"s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "oss", "hf", "memory"})
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "http": "http", "https": "http"}
_VERSION_KEYS = ("ETag", "etag", "generation", "blob_id", "mtime", "LastModified", "last_modified", "created")
_LASTING = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError, ValueError, TypeError)


class StorageError(TokenmillError):
    """A file that cannot be listed, read or written."""


class MissingFileError(StorageError):
    """A file that is not there."""


class StoredFile(NamedTuple):
    """A file as it was when listed. `version` is its modification time or ETag."""

    url: str
    size: int
    version: str

    @property
    def name(self) -> str:
        """The URL without credentials: the only form to show or record."""
        return redact(self.url).encode(errors="backslashreplace").decode()  # a name need not be UTF-8

    def __repr__(self) -> str:
        return f"StoredFile({self.name!r}, {self.size}, {self.version!r})"


def protocol(url: str) -> str:
    scheme, found, _ = url.partition("://")
    return scheme.lower() if found else "file"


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

    def info(self, url: str) -> StoredFile | None:
        """The file at `url` as it is now, or None if there is nothing or a folder."""
        with suppress(MissingFileError), self.reporting("read", url):
            if is_local(url):
                return None if os.path.isdir(url) else _local_file(url)
            details = self._retried(url, lambda fs, path: fs.info(path))
            return _remote_file(url, details) if details["type"] == "file" else None
        return None

    def files(self, folder: str) -> list[StoredFile]:
        """Every file at any depth below `folder`, in name order; none if there is no such folder."""
        with self.reporting("list", folder):
            if is_local(folder):
                return sorted(_walk(folder, frozenset())) if os.path.isdir(folder) else []
            found, _ = self._listed(folder, lambda fs, path: fs.find(path, detail=True))
            return [file for file in found if file.url != folder]

    def glob(self, pattern: str) -> tuple[list[StoredFile], list[str]]:
        """The files and the folders that `pattern` matches, in name order; `**` matches any depth."""
        with self.reporting("list", pattern):
            if not is_local(pattern):
                return self._listed(pattern, lambda fs, path: fs.glob(path, detail=True))
            paths = sorted(glob.iglob(pattern, recursive=True))
            folders = dict.fromkeys(filter(os.path.isdir, paths))
            return [_local_file(path) for path in paths if path not in folders], list(folders)

    def open(self, url: str, size: int | None = None) -> BinaryIO:
        """Open a file to read and seek in. Giving the `size` of a remote file saves a request."""
        with self.reporting("read", url):
            if is_local(url):
                return open(url, "rb")
            if size is None:
                size = self._retried(url, lambda fs, path: fs.size(path))
            return io.BufferedReader(_RangedReader(self, url, size), 1 << 16)

    def read(self, url: str, start: int | None = None, end: int | None = None) -> bytes:
        """The whole of a file, or its bytes from `start` up to `end`."""
        with self.reporting("read", url):
            if not is_local(url):
                return bytes(self._retried(url, lambda fs, path: fs.cat_file(path, start=start, end=end)))
            with open(url, "rb") as file:
                file.seek(start or 0)
                return file.read(-1 if end is None else end - (start or 0))

    @contextmanager
    def create(self, url: str) -> Iterator[BinaryIO]:
        """Write a file that appears whole when the block ends, replacing any other, or not at all.

        Missing folders are made. A killed process can leave a file that `TEMPORARY_NAME` matches.
        """
        # A remote file is gathered on the local disk, so that its upload can be repeated.
        draft = _temporary(url if is_local(url) else join(tempfile.gettempdir(), "tokenmill"))
        try:
            with self.reporting("write", url, OSError):
                os.makedirs(os.path.dirname(draft) or ".", exist_ok=True)
                with open(draft, "wb") as file:
                    yield file
            with self.reporting("write", url):
                if is_local(url):
                    os.replace(draft, url)
                else:
                    self._retried(url, lambda fs, path: _upload(fs, draft, path, protocol(url) in _OBJECT_STORES))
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
                return
            # Copied and removed apart, since each step can be repeated and a whole move cannot.
            self._retried(source, lambda fs, path: fs.cp_file(path, self._filesystem(target)[1]))
        self.remove(source)

    def remove(self, url: str) -> None:
        """Remove a file, if it is there."""
        with suppress(MissingFileError), self.reporting("remove", url):
            if is_local(url):
                Path(url).unlink()
            else:
                self._retried(url, lambda fs, path: fs.rm_file(path))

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

    def _filesystem(self, url: str) -> tuple[Any, str]:
        import fsspec

        scheme = protocol(url)
        # Other processes change the files, so a remembered listing would be wrong.
        settings: dict[str, Any] = {"use_listings_cache": False} if scheme in _OBJECT_STORES else {}
        for setting in self.settings:
            name, _, value = setting.partition("=")
            only_for, _, key = name.rpartition(":")
            if only_for in ("", scheme):
                settings[key] = json.loads(value) if value in ("true", "false") or value.startswith("{") else value
        try:
            filesystem, path = fsspec.url_to_fs(url, **settings)
        except ImportError:
            if scheme not in _EXTRAS:
                raise
            raise ImportError(f"{scheme} needs an extra: pip install 'tokenmill[{_EXTRAS[scheme]}]'") from None
        return filesystem, path

    def _retried(self, url: str, request: Callable[[Any, str], T]) -> T:
        """Repeat a request for long enough to outlast a server's restart."""
        filesystem, path = self._filesystem(url)
        deadline, pause = time.monotonic() + RETRY_SECONDS, 0.25
        while True:
            try:
                filesystem.invalidate_cache(path)
                return request(filesystem, path)
            except Exception as error:
                if _is_lasting(error) or time.monotonic() + pause > deadline:
                    raise
            time.sleep(pause)
            pause = min(pause * 2, 8)

    def _listed(self, url: str, request: Callable[[Any, str], dict[str, Any]]) -> tuple[list[StoredFile], list[str]]:
        _, path = self._filesystem(url)
        # Listings give bare paths; the URL's head may hold a host and a login that they need.
        head = url.removesuffix(path) if url.endswith(path) else f"{protocol(url)}://"
        try:
            found = self._retried(url, request)
        except FileNotFoundError:
            return [], []
        # A key that ends in a slash only marks a folder.
        files = {name for name, details in found.items() if details["type"] == "file" and not name.endswith("/")}
        folders = sorted(head + name for name in found.keys() - files)
        return sorted(_remote_file(head + name, found[name]) for name in files), folders


class _RangedReader(io.RawIOBase):
    """Each read is a request of its own, so no connection has to outlive a restart of the server."""

    def __init__(self, storage: Storage, url: str, size: int) -> None:
        self._storage, self._url, self._size = storage, url, size
        self._position = self._run_bytes = 0
        self._ahead, self._ahead_start = b"", 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        skip = self._position - self._ahead_start
        if not 0 <= skip < len(self._ahead):
            # A run of small reads in sequence, as a decompressor makes, fetches further and further ahead.
            in_run = skip == len(self._ahead) and len(buffer) <= _SMALL_READ_BYTES
            self._run_bytes = min(2 * self._run_bytes + len(buffer), _REMOTE_READ_BYTES) if in_run else 0
            end = min(self._position + max(len(buffer), self._run_bytes), self._size)
            self._ahead, self._ahead_start, skip = self._storage.read(self._url, self._position, end), self._position, 0
            if len(self._ahead) != end - self._position:
                raise StorageError(f"cannot read {redact(self._url)}: it changed, or its server ignores byte ranges")
        count = min(len(buffer), len(self._ahead) - skip)
        buffer[:count] = memoryview(self._ahead)[skip : skip + count]
        self._position += count
        return count


def _is_lasting(error: Exception) -> bool:
    status = getattr(error, "status", None) or getattr(error, "code", None)
    refused = isinstance(status, int) and 400 <= status < 500 and status not in (408, 429)
    return refused or isinstance(error, _LASTING) or "Credentials" in type(error).__name__


def _temporary(url: str) -> str:
    folder, slash, name = url.rpartition("/")
    return f"{folder}{slash}.{name}.{uuid.uuid4().hex}.tmp"


def _upload(filesystem: Any, source: str, path: str, appears_whole: bool) -> None:
    if appears_whole:
        filesystem.put_file(source, path)
        return
    filesystem.makedirs(path.rpartition("/")[0], exist_ok=True)
    filesystem.put_file(source, draft := _temporary(path))
    filesystem.mv(draft, path)


def _local_file(path: str) -> StoredFile:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise StorageError(f"cannot read {path}: it is a pipe or a device; save its content as a file first")
    return StoredFile(path, status.st_size, str(status.st_mtime_ns))


def _remote_file(url: str, details: dict[str, Any]) -> StoredFile:
    if details.get("size") is None:
        raise StorageError(f"cannot read {redact(url)}: its server does not give its size; download it first")
    version = next((details[key] for key in _VERSION_KEYS if details.get(key)), "")
    # A listing and a look at one file may give the same time in different forms.
    if isinstance(version, datetime | float):
        version = int(version.timestamp() if isinstance(version, datetime) else version)
    return StoredFile(url, details["size"], str(version).strip('"'))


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
