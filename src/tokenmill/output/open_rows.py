"""Random access to the rows of a finished output, for a trainer's data loader."""

import bisect
import io
import mmap
import operator
import os
import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import IO, Any, SupportsIndex, cast

import numpy as np
import pyarrow as pa

from tokenmill.arrays.lists import is_list, list_items, numbers
from tokenmill.errors import OutputError
from tokenmill.formats.writing.shard_format import ShardRows
from tokenmill.formats.writing.shards import ShardFile, decoding, format_class, read_shard_files
from tokenmill.output.manifest import Manifest, load_manifest
from tokenmill.output.metadata import digest
from tokenmill.output.read_output import chosen_columns
from tokenmill.storage.files import Storage, absolute, is_local, join
from tokenmill.storage.options import StorageOptions, redact

_MOST_OPEN_SHARDS = 128  # each holds a file handle for each file, and a process usually may have 1,024
_MOST_HELD_BYTES = 1 << 30


def open_rows(
    folder: str | os.PathLike[str], columns: Sequence[str] | None = None, *, storage_option: Sequence[str] = ()
) -> "Rows":
    """The rows of a finished job as a sequence, which torch's `DataLoader` and Grain take as a data set.

    Args:
        folder: The job's output, as a path or a URL.
        columns: The columns to give. All of them by default.
        storage_option: `KEY=VALUE` settings for the filesystem of a URL.

    >>> import tempfile, tokenmill
    >>> out = tempfile.TemporaryDirectory()
    >>> job = tokenmill.TokenizeJob(
    ...     inputs=["samples/corpus"], tokenizer="samples/tokenizer.json", output=out.name, format="bin", pack=8
    ... )
    >>> _ = tokenmill.run_tokenize(job)
    >>> tokenmill.open_rows(out.name)[0]["input_ids"].shape
    (8,)
    >>> out.cleanup()
    """
    url, storage = absolute(folder), Storage(StorageOptions(storage_option=tuple(storage_option)).storage_option)
    manifest = load_manifest(url, storage)
    return Rows(url, storage, chosen_columns(manifest, columns).names, _content(manifest), manifest)


class Rows:
    """What `open_rows` gives. `rows[i]` is a dict with a NumPy array for each list of numbers, and otherwise a value.

    Local files are memory-mapped. A pickle holds only the folder's name, and threads and forked processes may share
    one object. Sizes are compared with the manifest's, but checksums are not.
    """

    def __init__(
        self, folder: str, storage: Storage, columns: list[str], content: str, manifest: Manifest | None = None
    ) -> None:
        self._folder, self._storage, self._columns, self._content = folder, storage, columns, content
        self._manifest = manifest or self._load_manifest()
        self._schema = chosen_columns(self._manifest, columns)
        self._ends = list(accumulate(shard.rows for shard in self._manifest.shards))
        self._start_process()

    def __len__(self) -> int:
        return self._ends[-1] if self._ends else 0

    def __getitem__(self, index: SupportsIndex) -> dict[str, Any]:
        row = operator.index(index)
        if not -len(self) <= row < len(self):
            raise IndexError(f"there is no row {row:,} among {len(self):,}")
        row %= len(self)
        number = bisect.bisect_right(self._ends, row)
        shard = self._manifest.shards[number]
        if self._process != os.getpid():
            self._start_process()
        if not shard.files:  # its rows are all empty
            batch = next(read_shard_files(self._manifest.format, self._folder, shard, self._schema, self._storage))
        else:
            with self._lock, decoding(self._folder, shard):
                batch = self._shard(number).row(row - self._ends[number] + shard.rows)
        return dict(zip(self._columns, map(_first_value, batch.columns), strict=True))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self.__getitem__, range(len(self)))

    def __reduce__(self) -> tuple[Any, ...]:
        return Rows, (self._folder, self._storage, self._columns, self._content)

    def __repr__(self) -> str:
        """Grain compares this with a checkpoint's, so it names the rows and not where they are."""
        return f"Rows({len(self)} rows of {self._columns}, content {self._content})"

    def _start_process(self) -> None:
        self._lock = threading.Lock()
        self._open: OrderedDict[int, ShardRows] = OrderedDict()  # the least recently used first
        self._process = os.getpid()

    def _load_manifest(self) -> Manifest:
        manifest = load_manifest(self._folder, self._storage)
        if _content(manifest) != self._content:
            raise OutputError(f"{redact(self._folder)} holds other rows than when it was opened")
        return manifest

    def _shard(self, number: int) -> ShardRows:
        if number not in self._open:
            entries = self._manifest.shards[number].files
            files, names = [self._open_file(entry) for entry in entries[:2]], [entry.name for entry in entries]
            self._open[number] = format_class(self._manifest.format).open_rows(files, names, self._schema)
        self._open.move_to_end(number)
        shard = self._open[number]
        while len(self._open) > _MOST_OPEN_SHARDS or (
            shard.held_bytes and sum(other.held_bytes for other in self._open.values()) > _MOST_HELD_BYTES
        ):
            self._open.popitem(last=False)
        return shard

    def _open_file(self, entry: ShardFile) -> IO[bytes]:
        file = self._storage.open(url := join(self._folder, entry.name))
        if file.seek(0, io.SEEK_END) != entry.size:
            file.close()
            raise OutputError(f"{redact(url)} has changed since it was written: its size is not the manifest's")
        file.seek(0)
        if not (is_local(url) and entry.size):
            return file
        with file:
            return cast(IO[bytes], mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def _content(manifest: Manifest) -> str:
    return digest([(shard.rows, [file.checksum for file in shard.files]) for shard in manifest.shards])


def _first_value(column: pa.Array) -> Any:
    """Lists of numbers become arrays of their own, as torch wants to be able to write to them."""
    items, shape = column.slice(0, 1), [-1]
    if is_list(items.type) and not items.null_count:
        items = list_items(items)[1]
        if pa.types.is_fixed_size_list(items.type) and items.type.list_size and not items.null_count:
            shape.append(items.type.list_size)
            items = list_items(items)[1]
        if (pa.types.is_integer(items.type) or pa.types.is_floating(items.type)) and not items.null_count:
            return np.array(numbers(items)).reshape(shape)
    return column[0].as_py()
