"""The rejects of one chunk, as JSON Lines."""

import base64
import json
from contextlib import ExitStack
from typing import Any, BinaryIO

from tokenmill.formats import metadata
from tokenmill.formats.reading.chunks import Reject
from tokenmill.formats.shards import ShardFile, checksum
from tokenmill.formats.storage import Storage, join

REJECTS = f"{metadata.META}/rejects"


class RejectsFile(ExitStack):
    """A context manager. The file is made for the first reject, and appears when the block ends well."""

    def __init__(self, storage: Storage, folder: str, chunk: int) -> None:
        super().__init__()
        self.count = 0
        self.first: Reject | None = None
        self._storage, self._name = storage, f"{REJECTS}/{chunk:05d}.jsonl"
        self._url = join(folder, self._name)
        self._file: BinaryIO | None = None

    def add(self, reject: Reject) -> None:
        if self._file is None:
            self._file, self.first = self.enter_context(self._storage.create(self._url)), reject
        with self._storage.reporting("write", self._url, OSError):
            self._file.write(json.dumps(_as_json(reject)).encode() + b"\n")
        self.count += 1

    def describe(self) -> tuple[ShardFile, ...]:
        """The finished file, if there is one."""
        if not self.count:
            return ()
        with self._storage.open(self._url) as file:
            digest = checksum(file)
            return (ShardFile(self._name, file.tell(), digest),)


def _as_json(reject: Reject) -> dict[str, Any]:
    entry = {name: value for name, value in reject._asdict().items() if name != "raw" and value is not None}
    try:
        return entry | {"raw": reject.raw.decode()}
    except UnicodeDecodeError:
        return entry | {"raw_base64": base64.b64encode(reject.raw).decode()}
