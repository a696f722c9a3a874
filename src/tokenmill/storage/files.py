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
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, BinaryIO, NamedTuple, Self

from tokenmill.errors import InputError, OutputError, TokenmillError
from tokenmill.storage.credentials import WITHHELD, guarded, guarded_setting
from tokenmill.storage.downloads import download, downloaded, forget
from tokenmill.storage.options import is_web, protocol, redact, url_secrets
from tokenmill.storage.ranges import RangedReader
from tokenmill.storage.remote import Remote, temporary_name
from tokenmill.storage.versions import version_of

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
    alias: str = ""
    """The name to record, if that is not the URL."""
    stored_version: str | None = None
    """The version that the storage gives, if `version` is another."""
    has_ranges: bool = True
    """If not, it is known that the file can only be downloaded whole."""

    def known_as(self, name: str, version: str | None = None) -> Self:
        """The same file, to be recorded under another name, and perhaps another version."""
        stored = self.version if self.stored_version is None else self.stored_version
        return self._replace(alias=name, version=self.version if version is None else version, stored_version=stored)

    @property
    def name(self) -> str:
        """The URL without credentials: the only form to show or record."""
        # A name need not be UTF-8, and one that is must read the same in an ASCII locale.
        return (self.alias or redact(self.url)).encode(errors="surrogateescape").decode(errors="backslashreplace")

    def __repr__(self) -> str:
        return f"StoredFile({self.name!r}, {self.size}, {self.version!r})"


def is_local(url: str) -> bool:
    return protocol(url) == "file"


def absolute(url: str | os.PathLike[str]) -> str:
    """A form of `url` that means the same in any working folder. Local files become plain paths."""
    url = os.fspath(url)
    if is_local(url):
        return os.path.abspath(os.path.expanduser(url.removeprefix("file://")))
    return guarded(url.rstrip("/"))


def join(folder: str, *names: str) -> str:
    return guarded("/".join((folder.rstrip("/"), *names)))


@dataclass(frozen=True)
class Storage:
    """`settings` are the `KEY=VALUE` texts of `StorageOptions`. URLs are as `absolute` gives them."""

    settings: tuple[str, ...] = field(default=(), repr=False)
    durable: bool = True
    """If not, writing a local file saves the wait for the disk, and it may hold anything after a power cut."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "settings", tuple(map(guarded_setting, self.settings)))

    def info(self, url: str) -> StoredFile | None:
        """The file at `url` as it is now, or None if there is nothing or a folder."""
        with suppress(MissingFileError), self.reporting("read", url):
            if is_local(url):
                return None if os.path.isdir(url) else local_file(url)
            forget(url)
            details = self._remote(url).request("info")
            if details.get("size") is None and is_web(url):
                file = _remote_file(url, details | {"size": 0})
                return file._replace(size=download(self._remote(url), url, file.version).size, has_ranges=False)
            return _remote_file(url, details) if details["type"] == "file" else None
        return None

    def change_in(self, file: StoredFile) -> str | None:
        """What has happened to a file since it was listed, if anything: "changed" or "was removed"."""
        url, then = file.url, file.version if file.stored_version is None else file.stored_version
        with suppress(MissingFileError), self.reporting("read", url):
            if is_local(url):
                _, size, now, *_ = local_file(url)
            else:
                details = self._remote(url).recent_details()
                size, now = details["size"] if file.has_ranges else file.size, version_of(url, details)
            return None if (size, now) == (file.size, then) else "changed"
        return "was removed"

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
            return [local_file(path) for path in paths if path not in folders], list(folders)

    def has_match(self, folder: str, pattern: str) -> bool:
        """Whether `pattern` matches a file in `folder`. A folder that we may not list has none."""
        with suppress(StorageError):
            return bool(self.glob(f"{glob.escape(folder)}/{pattern}")[0])
        return False

    def open(self, url: str, size: int | None = None) -> BinaryIO:
        """Open a file to read and seek in. Giving the `size` of a remote file saves a request."""
        with self.reporting("read", url):
            if is_local(url):
                return open(url, "rb")
            if size is None:
                size = self._remote(url).request("size")
            return self.open_listed(StoredFile(url, size, uuid.uuid4().hex))

    def open_listed(self, file: StoredFile, stop: int | None = None) -> BinaryIO:
        """Open a file to read and seek in. No byte of a remote file past `stop` is fetched before it is asked for."""
        if is_local(file.url):
            return self.open(file.url)
        ranges = RangedReader(partial(self._read_range, file), file.size, stop)
        return io.BufferedReader(ranges, ranges.buffer_bytes)

    def read(self, url: str) -> bytes:
        with self.reporting("read", url):
            if not is_local(url):
                return self._remote(url).read()
            with open(url, "rb") as file:
                return file.read()

    @contextmanager
    def create(self, url: str) -> Iterator[BinaryIO]:
        """Write a file that appears whole when the block ends, replacing any other, or not at all.

        Missing folders are made. A killed process can leave a file that `TEMPORARY_NAME` matches.
        """
        if is_local(url) and os.path.exists(url) and not (os.path.isfile(url) or os.path.isdir(url)):
            raise StorageError(f"cannot write {url}: it is a device or a pipe, not a file")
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
                if self.durable:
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
            if not (missing or is_local(url)) and any(setting.endswith(f"={WITHHELD}") for setting in self.settings):
                message += "; secret storage options are not sent to a cluster, so set them in its workers' environment"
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

    def _read_range(self, file: StoredFile, start: int, end: int) -> bytes:
        url, content = file.url, b""
        with self.reporting("read", url):
            copy = downloaded(url, file.version)
            if not copy and file.has_ranges:
                content = self._remote(url).read(start, end)
            if len(content) != end - start and is_web(url):
                content = (copy or download(self._remote(url), url, file.version)).read(start, end)
        if len(content) != end - start:
            raise StorageError(f"cannot read {redact(url)}: it changed while it was read")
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


def local_file(path: str) -> StoredFile:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise StorageError(f"cannot read {path}: it is a pipe or a device; give its content as the input -")
    return StoredFile(path, status.st_size, str(status.st_mtime_ns))


def _remote_file(url: str, details: dict[str, Any]) -> StoredFile:
    if details.get("size") is None:
        raise StorageError(f"cannot read {redact(url)}: its server does not give its size; download it first")
    if version := version_of(url, details):
        return StoredFile(guarded(url), details["size"], version)
    # With nothing to go by, a file must never pass for the one that an earlier run read.
    return StoredFile(guarded(url), details["size"], uuid.uuid4().hex, stored_version="")


def _walk(folder: str, above: frozenset[str]) -> Iterator[StoredFile]:
    """fsspec's walk would pass over linked and unreadable folders in silence."""
    if (real := os.path.realpath(folder)) in above:
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            try:
                yield from _walk(entry.path, above | {real}) if entry.is_dir() else [local_file(entry.path)]
            except FileNotFoundError:
                # A file may be renamed while we list, but a broken link stands for missing data.
                if entry.is_symlink() and not entry.name.startswith("."):
                    raise MissingFileError(f"cannot read {entry.path}: it is a broken link") from None
            except PermissionError as error:
                raise StorageError(f"cannot list {error.filename}: {error.strerror}") from None
