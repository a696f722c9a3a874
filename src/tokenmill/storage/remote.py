"""Requests to a server through fsspec, made so that a job outlasts the server's restart. `Storage` words the errors."""

import io
import json
import os
import time
import uuid
from collections.abc import Callable
from datetime import datetime
from typing import Any, TypeVar

from tokenmill.storage.options import protocol

T = TypeVar("T")

_RETRY_SECONDS = 120.0
_FIRST_CONTACT_SECONDS = 2.0  # a server that has never answered is more likely mistyped than restarting
_SMALL_READ_BYTES = 1 << 20
_MOST_BYTES_AHEAD = 8 << 20
# An upload to these appears whole or not at all, while their rename is a copy and a delete.
_OBJECT_STORES = frozenset({"s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "oss", "hf", "memory"})
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "http": "http", "https": "http"}
_VERSION_KEYS = ("ETag", "etag", "generation", "blob_id", "mtime", "LastModified", "last_modified", "created")
_LASTING = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError, ValueError, TypeError)

_servers_that_answered: set[tuple[str, ...]] = set()


class Remote:
    """One URL on its filesystem. `settings` are the `KEY=VALUE` texts of `StorageOptions`."""

    def __init__(self, url: str, settings: tuple[str, ...]) -> None:
        self._url, self._scheme = url, protocol(url)
        self._server = (*url.split("/")[:3], *settings)
        self._filesystem, self._path = _connect(url, settings)

    def request(self, method: str, *others: str, **arguments: Any) -> Any:
        """Call one of the filesystem's methods on this path."""
        return self._retried(lambda: getattr(self._filesystem, method)(self._path, *others, **arguments))

    def listing(self, method: str) -> dict[str, dict[str, Any]]:
        """The details of what `find` or `glob` gives, by URL."""
        # Listings give bare paths; the URL's head may hold a host and a login that they need.
        head = self._url.removesuffix(self._path) if self._url.endswith(self._path) else f"{self._scheme}://"
        try:
            return {head + path: details for path, details in self.request(method, detail=True).items()}
        except FileNotFoundError:
            return {}

    def copy_to(self, target: "Remote") -> None:
        self.request("cp_file", target._path)

    def upload(self, source: str) -> None:
        def put_and_rename() -> None:
            self._filesystem.makedirs(self._path.rpartition("/")[0], exist_ok=True)
            self._filesystem.put_file(source, draft := temporary_name(self._path))
            self._filesystem.mv(draft, self._path)

        appears_whole = self._scheme in _OBJECT_STORES
        self._retried((lambda: self._filesystem.put_file(source, self._path)) if appears_whole else put_and_rename)

    def _retried(self, request: Callable[[], T]) -> T:
        patience = _RETRY_SECONDS if self._server in _servers_that_answered else _FIRST_CONTACT_SECONDS
        deadline, pause = time.monotonic() + patience, 0.25
        while True:
            try:
                self._filesystem.invalidate_cache(self._path)
                answer = request()
            except Exception as caught:
                error = _cause(caught) if self._scheme in ("http", "https") else caught
                if _is_lasting(error) or time.monotonic() + pause > deadline:
                    raise error from None
            else:
                _servers_that_answered.add(self._server)
                return answer
            time.sleep(pause)
            pause = min(pause * 2, 8)


class RangedReader(io.RawIOBase):
    """Each `fetch(start, end)` is a request of its own, so no connection has to outlive a restart of the server."""

    def __init__(self, fetch: Callable[[int, int], bytes], size: int) -> None:
        self._fetch, self._size = fetch, size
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
            self._run_bytes = min(2 * self._run_bytes + len(buffer), _MOST_BYTES_AHEAD) if in_run else 0
            end = min(self._position + max(len(buffer), self._run_bytes), self._size)
            self._ahead, self._ahead_start, skip = self._fetch(self._position, end), self._position, 0
        count = min(len(buffer), len(self._ahead) - skip)
        buffer[:count] = memoryview(self._ahead)[skip : skip + count]
        self._position += count
        return count


def version_of(details: dict[str, Any]) -> str:
    version = next((details[key] for key in _VERSION_KEYS if details.get(key)), "")
    # A listing and a look at one file may give the same time in different forms.
    if isinstance(version, datetime | float):
        version = int(version.timestamp() if isinstance(version, datetime) else version)
    return str(version).strip('"')


def temporary_name(path: str) -> str:
    folder, slash, name = path.rpartition("/")
    return f"{folder}{slash}.{name}.{uuid.uuid4().hex}.tmp"


def _connect(url: str, settings: tuple[str, ...]) -> tuple[Any, str]:
    import fsspec

    scheme = protocol(url)
    # Other processes change the files, so a remembered listing would be wrong.
    arguments: dict[str, Any] = {"use_listings_cache": False} if scheme in _OBJECT_STORES else {}
    for setting in settings:
        name, _, value = setting.partition("=")
        only_for, _, key = name.rpartition(":")
        if only_for in ("", scheme):
            arguments[key] = json.loads(value) if value in ("true", "false") or value.startswith("{") else value
    try:
        filesystem, path = fsspec.url_to_fs(url, **arguments)
    except ImportError:
        if scheme not in _EXTRAS:
            raise
        raise ImportError(f"{scheme} needs an extra: pip install 'tokenmill[{_EXTRAS[scheme]}]'") from None
    return filesystem, path


def _cause(error: Exception) -> BaseException:
    """fsspec reports any failure to look at a web address as a missing file."""
    cause = error.__cause__ if isinstance(error, FileNotFoundError) else None
    return error if cause is None or getattr(cause, "status", None) == 404 else cause


def _is_lasting(error: BaseException) -> bool:
    status = getattr(error, "status", None) or getattr(error, "code", None)
    refused = isinstance(status, int) and 400 <= status < 500 and status not in (408, 429)
    return refused or isinstance(error, _LASTING) or "Credentials" in type(error).__name__
