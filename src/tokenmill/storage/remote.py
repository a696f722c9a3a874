"""Requests to a server through fsspec, made so that a job outlasts the server's restart. `Storage` words the errors."""

import functools
import json
import os
import re
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from tokenmill.storage.credentials import WITHHELD
from tokenmill.storage.options import is_web, protocol

T = TypeVar("T")

_RETRY_SECONDS = 120.0
_FIRST_CONTACT_SECONDS = 2.0  # a server that has never answered is more likely mistyped than restarting
_RATE_LIMIT_SECONDS = 900.0
_HUB_LISTING_SECONDS = 60.0  # the Hub allows only some hundred listings in five minutes
# An upload to these appears whole or not at all, while their rename is a copy and a delete.
_OBJECT_STORES = frozenset({"s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "oss", "hf", "memory"})
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "http": "http", "https": "http"}
_LASTING = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError, ValueError, TypeError)
# These stay text even if they are all digits.
_TEXT_SETTINGS = re.compile(r"(.*_)?(key|secret|pass\w*|pwd|token|user\w*|name|id|project|profile|host|revision)")

_servers_that_answered: set[tuple[str, ...]] = set()
_listed_at: dict[tuple[str, ...], float] = {}


class Remote:
    """One URL on its filesystem. `settings` are the `KEY=VALUE` texts of `StorageOptions`."""

    def __init__(self, url: str, settings: tuple[str, ...]) -> None:
        if url.endswith(f"?{WITHHELD}"):
            raise PermissionError("a URL's query may be a secret, so it is not sent to a cluster; copy the file first")
        self._url, self._scheme = url, protocol(url)
        self._server = (*url.split("/")[:3], *settings)
        self._filesystem, self._path = _connect(url, settings)

    def request(self, method: str, *others: str, **arguments: Any) -> Any:
        """Call one of the filesystem's methods on this path, as it is now."""

        def call() -> Any:
            self._forget_listings()
            return getattr(self._filesystem, method)(self._path, *others, **arguments)

        return self._retried(call)

    def recent_details(self) -> dict[str, Any]:
        """The file's size and version, for a check that is repeated for each chunk."""
        age = time.monotonic() - _listed_at.setdefault(self._server, time.monotonic())
        if self._scheme == "hf" and age < _HUB_LISTING_SECONDS:
            return dict(self._retried(lambda: self._filesystem.info(self._path)))
        return dict(self.request("info"))

    def read(self, start: int | None = None, end: int | None = None) -> bytes:
        """The file's bytes, or those in a range. A web server may answer a range with the whole file."""
        if self._scheme == "hf":  # left alone, it reads 5 MiB past each range
            return bytes(self._retried(lambda: self._filesystem.cat_file(self._path, start, end, cache_type="none")))
        return bytes(self.request("cat_file", start=start, end=end))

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
        def put() -> None:
            self._forget_listings()
            if self._scheme in _OBJECT_STORES:
                self._filesystem.put_file(source, self._path)
                return
            self._filesystem.makedirs(self._path.rpartition("/")[0], exist_ok=True)
            self._filesystem.put_file(source, draft := temporary_name(self._path))
            self._filesystem.mv(draft, self._path)

        self._retried(put)

    def _forget_listings(self) -> None:
        """Other processes change the files, so a remembered listing would be wrong."""
        self._filesystem.invalidate_cache(self._path)
        if self._scheme == "hf":  # a file's details are in its folder's listing
            self._filesystem.dircache.clear()
            _listed_at[self._server] = time.monotonic()

    def _retried(self, request: Callable[[], T]) -> T:
        started, pause = time.monotonic(), 0.25
        while True:
            try:
                answer = request()
            except Exception as caught:
                error = _cause(caught) if is_web(self._url) or self._scheme == "hf" else caught
                if status := _status(error):
                    _servers_that_answered.add(self._server)
                patience = _RETRY_SECONDS if self._server in _servers_that_answered else _FIRST_CONTACT_SECONDS
                wait = max(pause, asked := _retry_after(error))
                patience = _RATE_LIMIT_SECONDS if asked or status == 429 else patience
                if _is_lasting(error) or time.monotonic() + wait > started + patience:
                    raise error from None
            else:
                _servers_that_answered.add(self._server)
                return answer
            time.sleep(wait)
            pause = min(pause * 2, 8)


def temporary_name(path: str) -> str:
    folder, slash, name = path.rpartition("/")
    return f"{folder}{slash}.{name}.{uuid.uuid4().hex}.tmp"


def _connect(url: str, settings: tuple[str, ...]) -> tuple[Any, str]:
    import fsspec

    scheme, url = protocol(url), str(url)
    if scheme == "hf":
        return _hub(settings, os.getpid()), url.partition("://")[2]
    arguments: dict[str, Any] = {"use_listings_cache": False} if scheme in _OBJECT_STORES else {}
    arguments |= _arguments(scheme, settings)
    if is_web(url):  # a byte range of a compressed response is of no use
        arguments["headers"] = {"Accept-Encoding": "identity", **arguments.get("headers", {})}
    try:
        filesystem, path = fsspec.url_to_fs(url, **arguments)
    except ImportError:
        if scheme not in _EXTRAS:
            raise
        raise ImportError(f"{scheme} needs an extra: pip install 'tokenmill[{_EXTRAS[scheme]}]'") from None
    return filesystem, path


@functools.cache
def _hub(settings: tuple[str, ...], process: int) -> Any:
    """fsspec would make a filesystem for each thread, and each would list the files again."""
    import fsspec

    return fsspec.filesystem("hf", **_arguments("hf", settings))


def _arguments(scheme: str, settings: tuple[str, ...]) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    for setting in settings:
        name, _, value = setting.partition("=")
        only_for, _, key = name.rpartition(":")
        if only_for in ("", scheme) and value != WITHHELD:
            arguments[key] = _parsed(key, value)
    return arguments


def _parsed(key: str, value: str) -> Any:
    if value.lower() in ("true", "false"):
        return value.lower() == "true"
    if value.startswith("{"):
        return json.loads(value)
    with suppress(ValueError):
        return value if _TEXT_SETTINGS.fullmatch(key) else json.loads(value)
    return value


def _cause(error: Exception) -> BaseException:
    """fsspec reports any failure to look at a web address, or at a repository, as a missing file."""
    cause = error.__cause__ if isinstance(error, FileNotFoundError) else None
    return error if cause is None or _status(cause) == 404 else cause


def _status(error: BaseException) -> int | None:
    """The HTTP status of a failed request. Each client library keeps it in another place."""
    places = ((error, "status"), (error, "code"), (getattr(error, "response", None), "status_code"))
    found = (getattr(holder, name, None) for holder, name in places)
    return next((status for status in found if isinstance(status, int) and 300 <= status < 600), None)


def _retry_after(error: BaseException) -> float:
    """The seconds that the server asked us to wait, given as a number or as a date."""
    from email.utils import parsedate_to_datetime

    headers = getattr(getattr(error, "response", error), "headers", None) or {}
    value = headers.get("Retry-After", "0")
    with suppress(ValueError):
        return float(value) if value.isdigit() else parsedate_to_datetime(value).timestamp() - time.time()
    return 0


def _is_lasting(error: BaseException) -> bool:
    if status := _status(error):
        return status == 501 or (status < 500 and status not in (408, 429))
    return isinstance(error, _LASTING) or "Credentials" in type(error).__name__
