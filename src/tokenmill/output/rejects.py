"""The rejects of one chunk, as JSON Lines."""

import base64
import json
from contextlib import ExitStack, closing
from typing import Any, BinaryIO

import pyarrow as pa

from tokenmill.formats.reading.chunks import SOURCE_FILE, SOURCE_POSITION, Reading, Reject
from tokenmill.formats.reading.read import RejectLines, bad_record_error
from tokenmill.formats.writing.shards import ShardFile, checksum
from tokenmill.output import metadata
from tokenmill.storage.files import Storage, join

REJECTS = f"{metadata.META}/rejects"


class RejectsFile(ExitStack):
    """A context manager. The file is made for the first reject, and appears when the block ends well."""

    def __init__(self, storage: Storage, folder: str, chunk: int) -> None:
        super().__init__()
        self.count = 0
        self._storage, self._name = storage, f"{REJECTS}/{chunk:05d}.jsonl"
        self._url = join(folder, self._name)
        self._file: BinaryIO | None = None
        self._lines = self.enter_context(closing(RejectLines()))

    def add(self, reject: Reject) -> None:
        if self._file is None:
            self._file = self.enter_context(self._storage.create(self._url))
        with self._storage.reporting("write", self._url, OSError):
            self._file.write(json.dumps(_as_json(reject)).encode() + b"\n")
        self.count += 1

    def refuse(self, reading: Reading, records: pa.RecordBatch, row: int, reason: str) -> None:
        """Reject a record that was read well but cannot be tokenized, or stop the job if that is what it asks for."""
        reject = self._lines.with_line(reject_row(records, row, reason, records.schema.names[0]), reading)
        if reading.options.on_error == "fail":
            raise bad_record_error(reject, reading)
        self.add(reject)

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


def reject_row(batch: pa.RecordBatch, row: int, reason: str, text_column: str) -> Reject:
    """A record that was read well but cannot be tokenized. Without trace columns, its position is its row."""
    text = batch[text_column][row]
    is_text = isinstance(text, pa.StringScalar | pa.BinaryScalar) and text.is_valid
    raw = text.as_buffer().to_pybytes() if is_text else json.dumps(text.as_py(), default=repr).encode()
    if SOURCE_FILE not in batch.schema.names:
        return Reject("", row, reason, raw)
    return Reject(batch[SOURCE_FILE][row].as_py(), batch[SOURCE_POSITION][row].as_py(), reason, raw)
