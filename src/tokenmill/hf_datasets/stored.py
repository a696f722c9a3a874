"""Tokenize a `Dataset`. Unlike `Dataset.map`, this uses threads, and does not copy the columns that stay."""

import uuid
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
import pyarrow as pa
from datasets import Dataset, is_caching_enabled
from datasets.fingerprint import Hasher
from datasets.table import InMemoryTable, MemoryMappedTable, Table, concat_tables
from datasets.utils import tqdm

from tokenmill.arrays.threads import useful_threads
from tokenmill.formats.reading.arrow_ipc import has_end_marker
from tokenmill.hf_datasets.features import output_features
from tokenmill.hf_datasets.notes import Notes
from tokenmill.kernels.first_run import small_job
from tokenmill.rows.builder import ExampleBuilder
from tokenmill.rows.counts import TokenCounts
from tokenmill.rows.stale import refuse_token_labels
from tokenmill.rows.tables import TableBuilder

PRIVATE = ("_fingerprint", "_indices", "_get_cache_file_path")
"""The private attributes of a `Dataset` that this module uses."""

_GATHERED_ROWS = 1000
_CACHE_VERSION = 2
_SMALL_BYTES = 2_000_000  # less does not wait for the engine to be compiled


class Caching(NamedTuple):
    keep_in_memory: bool
    load_from_cache_file: bool | None


class _Report(msgspec.Struct):
    """What became of a part's records. It ends the cache file, so that a cached result gives the same warnings."""

    counts: TokenCounts = msgspec.field(default_factory=TokenCounts)
    skipped: list[tuple[int, str]] = []


def tokenize_stored(
    dataset: Dataset, builder: ExampleBuilder, processes: int, caching: Caching, notes: Notes, skip: bool
) -> Dataset:
    shaper = TableBuilder(builder, dataset.features.arrow_schema, class_labels=True)
    if shaper.may_keep_old_labels:
        refuse_token_labels(dataset.data.table)
    features = output_features(shaper, dataset.features)
    parts = max(min(processes, len(dataset)), 1)
    # Each process ends its own packed rows, so only there does their number show in the result.
    fingerprint = Hasher.hash(
        [_CACHE_VERSION, dataset._fingerprint, builder.fingerprint, shaper.kept, skip, builder.options.pack and parts]
    )

    is_aligned = builder.one_row_each and not skip and dataset._indices is None and len(dataset)
    in_place = shaper.kept if is_aligned else []
    if in_place:
        shaper = TableBuilder(builder.keeping([]), dataset.features.arrow_schema, class_labels=True)
    paths: list[Path | None] = [None] * parts
    if dataset.cache_files and not caching.keep_in_memory:
        paths = [Path(dataset._get_cache_file_path(f"{fingerprint}-{part}-of-{parts}")) for part in range(parts)]
    reuse = is_caching_enabled() if caching.load_from_cache_file is None else caching.load_from_cache_file

    if reuse and all(path and _is_whole(path) for path in paths):
        done = [_read(str(path)) for path in paths]
    elif parts == 1 and dataset.data.nbytes < _SMALL_BYTES:
        with small_job():  # which holds in this thread alone
            done = [_tokenize_part(dataset, shaper, skip, paths[0], 0, 0, 0)]
    elif parts == 1:
        done = [_tokenize_part(dataset, shaper, skip, paths[0], 0, 0, useful_threads())]
    else:
        shards = [dataset.shard(parts, part, contiguous=True, keep_in_memory=True) for part in range(parts)]
        with ProcessPoolExecutor(parts) as pool:
            futures = [
                pool.submit(_tokenize_part, shard, shaper, skip, paths[part], part, sum(map(len, shards[:part])), 1)
                for part, shard in enumerate(shards)
            ]
            done = [future.result() for future in futures]
    for _, report in done:
        for row, reason in report.skipped:
            notes.skip(row, reason)
    notes.in_all(sum((report.counts for _, report in done), TokenCounts()))

    table = concat_tables([table for table, _ in done])
    if in_place:
        table = concat_tables([dataset.data.select(in_place), table], axis=1)
    info = dataset.info.copy()
    info.features = features
    result = Dataset(table, info=info, split=dataset.split, fingerprint=fingerprint)
    _copy_format(dataset, result)
    result._fingerprint = fingerprint
    return result


def _tokenize_part(
    dataset: Dataset, shaper: TableBuilder, skip: bool, path: Path | None, part: int, first_row: int, threads: int
) -> tuple[Table, _Report]:
    run, report, schema = shaper.builder.start(), _Report(), shaper.schema()
    run.records_seen = first_row
    needed = list(dict.fromkeys([*shaper.builder.source_columns(dataset.column_names), *shaper.kept]))

    def rows() -> Iterator[pa.RecordBatch]:
        on_bad = (lambda row, reason: report.skipped.append((row, reason))) if skip else None
        with tqdm(total=len(dataset), unit=" examples", desc="Tokenize", position=part) as progress:
            for batch in shaper.build(run, _batches(dataset, needed), threads, on_bad):
                progress.update(run.records_seen - first_row - progress.n)
                yield batch
        report.counts = run.counts

    if path is None:
        return InMemoryTable.from_batches(list(rows()), schema), report
    _write(rows(), schema, report, path)
    return MemoryMappedTable.from_file(str(path)), report


def _batches(dataset: Dataset, columns: list[str]) -> Iterator[pa.RecordBatch]:
    if dataset._indices is None:
        yield from dataset.data.table.select(columns).to_batches()
    else:
        for table in dataset.with_format("arrow", columns=columns).iter(_GATHERED_ROWS):
            yield from table.select(columns).combine_chunks().to_batches()


def _write(batches: Iterator[pa.RecordBatch], schema: pa.Schema, report: _Report, path: Path) -> None:
    """The file gets its name only when it is whole."""
    unfinished = path.with_name(f"tmp-{uuid.uuid4().hex}")
    try:
        with pa.OSFile(str(unfinished), "wb") as file, pa.ipc.new_stream(file, schema) as writer:
            for batch in batches:
                writer.write_batch(batch)
            no_rows = pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in schema], schema=schema)
            writer.write_batch(no_rows, custom_metadata={"report": msgspec.json.encode(report)})
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def _read(path: str) -> tuple[Table, _Report]:
    with pa.memory_map(path) as file:
        *_, (_, metadata) = pa.ipc.open_stream(file).iter_batches_with_custom_metadata()
    return MemoryMappedTable.from_file(path), msgspec.json.decode(metadata[b"report"], type=_Report)


def _is_whole(path: Path) -> bool:
    """A power cut can leave the start of a file under its name."""
    with suppress(OSError), path.open("rb") as file:
        return has_end_marker(file)
    return False


def _copy_format(source: Dataset, result: Dataset) -> None:
    """As `map` does: the new columns take the format, and those that were left out of it stay out."""
    form = source.format
    left_out = set(source.column_names) - set(form["columns"])
    columns = [name for name in result.column_names if name not in left_out] if left_out else None
    result.set_format(form["type"], columns, form["output_all_columns"], **form["format_kwargs"])
