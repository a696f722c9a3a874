"""Local copies of files whose web server gives no size or no byte ranges, as one that compresses its responses."""

import os
import tempfile
from collections import OrderedDict
from typing import BinaryIO

from tokenmill.storage.remote import Remote

_MOST_COPIES = 8
_GZIP_MAGIC = b"\x1f\x8b"

_copies: OrderedDict[tuple[str, str], "Download"] = OrderedDict()


class Download:
    """A temporary file without a name, so that nothing is left behind however the process ends."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.size = os.fstat(file.fileno()).st_size

    def __del__(self) -> None:
        self._file.close()

    def read(self, start: int, end: int) -> bytes:
        return os.pread(self._file.fileno(), end - start, start)


def downloaded(url: str, version: str) -> Download | None:
    return _copies.get((url, version))


def forget(url: str) -> None:
    for key in [key for key in list(_copies) if key[0] == url]:
        _copies.pop(key, None)


def download(remote: Remote, url: str, version: str) -> Download:
    with tempfile.NamedTemporaryFile(prefix="tokenmill-") as draft:
        remote.request("get_file", draft.name)
        # Some servers call a `.gz` file a compressed response, and the client then unpacks it.
        if url.partition("?")[0].endswith("gz") and draft.read(2) != _GZIP_MAGIC:
            remote.request("get_file", draft.name, auto_decompress=False)
        copy = _copies[url, version] = Download(open(draft.name, "rb"))  # noqa: SIM115
    while len(_copies) > _MOST_COPIES:
        _copies.popitem(last=False)
    return copy
