"""counts.parquet: every token of a corpus with its counts, in `Vocab`'s order."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import BinaryIO

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from tokenmill.counting.counts import Counts, count_schema
from tokenmill.errors import InputError
from tokenmill.formats.reading.listing import list_inputs
from tokenmill.storage.files import Storage, StoredFile, absolute, join
from tokenmill.vocab.counted_lines import parse_counted_lines
from tokenmill.vocab.terms import PLAIN, Terms

COUNTS_FILE = "counts.parquet"
FORMAT_VERSION = 1
_METADATA_KEY = b"tokenmill"
_GROUP_ROWS = 1 << 18


class Origin(msgspec.Struct, frozen=True):
    """What cut the text into tokens. Counts can be added only if their fingerprints agree."""

    name: str
    fingerprint: str
    format_version: int = FORMAT_VERSION
    made_into: Terms | msgspec.UnsetType = msgspec.UNSET

    @property
    def terms(self) -> Terms:
        return self.made_into or PLAIN

    def of_terms(self, terms: Terms) -> "Origin":
        if terms == PLAIN:
            return self
        return Origin(f"{self.name} ({terms})", f"{self.fingerprint}/{terms}", made_into=terms)


def write_through(
    ordered: Iterable[Counts], file: BinaryIO, origin: Origin, by_document: bool
) -> Generator[Counts, None, None]:
    """Write the rows while passing them on. The bytes do not depend on how the rows are divided into tables."""
    schema = count_schema(by_document, pa.string()).with_metadata({_METADATA_KEY: msgspec.json.encode(origin)})
    with (
        pq.ParquetWriter(file, schema, compression="zstd", use_dictionary=False, write_statistics=False) as writer,
        ThreadPoolExecutor(1) as thread,
    ):
        for group in regrouped(ordered):
            written = thread.submit(writer.write_batch, group.to_arrow().cast(schema), _GROUP_ROWS)
            yield group
            written.result()


def regrouped(tables: Iterable[Counts]) -> Iterator[Counts]:
    """The same rows, in tables of a fixed number."""
    held: list[Counts] = []
    room = _GROUP_ROWS
    for table in tables:
        while table.rows >= room:
            yield Counts.concat([*held, table.slice(0, room)])
            table, held, room = table.slice(room, table.rows), [], _GROUP_ROWS
        if table.rows:
            held.append(table)
            room -= table.rows
    if held:
        yield Counts.concat(held)


def list_count_files(inputs: Sequence[str], storage: Storage) -> list[StoredFile]:
    """A folder stands for its counts.parquet."""
    named = [
        join(given, COUNTS_FILE) if storage.info(join(absolute(given), COUNTS_FILE)) else given for given in inputs
    ]
    return list_inputs(named, storage)


def common_origin(
    storage: Storage, files: Sequence[StoredFile], by_document: bool, expected: Origin | None
) -> Origin | None:
    """Check that the files hold counts of the same kind of token, which is `expected` if that is given."""
    source = "this job needs"
    for file in files:
        origin = _read_origin(storage, file, by_document)
        if origin and origin.fingerprint and not expected:
            expected, source = origin, f"{file.name} holds"
        elif origin and origin.fingerprint and expected and origin.fingerprint != expected.fingerprint:
            detail = " with other content or options" if origin.name == expected.name else ""
            raise InputError(
                f"{file.name} holds counts from {origin.name}, but {source} those from {expected.name}{detail}"
            )
    return expected


def _read_origin(storage: Storage, file: StoredFile, by_document: bool) -> Origin | None:
    """Check that the file holds counts. One that another program wrote has no origin."""
    if _is_text(storage, file):
        if by_document:
            raise InputError(f"{file.name} is text, so it has no counts of documents")
        return None
    with _opened(storage, file) as parquet:
        schema = parquet.schema_arrow
        for name in count_schema(by_document).names:
            if name not in schema.names:
                advice = "; count with --document-frequency" if name == "documents" else ""
                raise InputError(f"{file.name} has no column {name!r}, only {', '.join(schema.names)}{advice}")
            if name != "token" and not pa.types.is_integer(kind := schema.field(name).type):
                raise InputError(f"{file.name}: the column {name!r} must hold whole numbers, not {kind}")
        saved = (schema.metadata or {}).get(_METADATA_KEY)
        if saved is None:
            return None
        if (version := msgspec.json.decode(saved, type=dict).get("format_version")) != FORMAT_VERSION:
            raise InputError(f"{file.name} has format version {version}; upgrade tokenmill to read it")
        return msgspec.json.decode(saved, type=Origin)


def read_counts(storage: Storage, file: StoredFile, by_document: bool) -> Iterator[Counts]:
    if _is_text(storage, file):
        yield _read_lines(storage, file)
        return
    with _opened(storage, file) as parquet:
        for batch in parquet.iter_batches(columns=count_schema(by_document).names):
            try:
                yield Counts.checked(batch)
            except InputError as error:
                raise InputError(f"{file.name}: {error}") from None


def _is_text(storage: Storage, file: StoredFile) -> bool:
    with storage.open(file.url, file.size) as content:
        return not file.url.endswith(".parquet") and content.read(4) != b"PAR1"


def _read_lines(storage: Storage, file: StoredFile) -> Counts:
    try:
        if not (pairs := parse_counted_lines(storage.read(file.url).decode("utf-8-sig").split("\n"))):
            raise ValueError("most lines lack a count")
        counts = [int(count.removesuffix(".0")) for _, count in pairs]
        return Counts.checked(pa.record_batch({"token": [token for token, _ in pairs], "count": counts}))
    except (ValueError, OverflowError) as error:
        raise InputError(f"{file.name} is not a Parquet file of counts, nor `count token` lines: {error}") from None


@contextmanager
def _opened(storage: Storage, file: StoredFile) -> Iterator[pq.ParquetFile]:
    try:
        with storage.open(file.url, file.size) as content:
            yield pq.ParquetFile(content)
    except (pa.ArrowException, OSError, msgspec.DecodeError) as error:
        raise InputError(f"{file.name} is not a Parquet file of counts: {error}") from None
