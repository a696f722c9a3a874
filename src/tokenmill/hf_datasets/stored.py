"""Tokenize a `Dataset`. Unlike `Dataset.map`, this uses threads, and does not copy the columns that stay."""

import logging
import uuid
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
from datasets import Dataset, is_caching_enabled
from datasets.fingerprint import Hasher
from datasets.table import InMemoryTable, MemoryMappedTable, Table, concat_tables
from datasets.utils import tqdm

from tokenmill.arrays.threads import useful_threads
from tokenmill.formats.reading.arrow_ipc import has_end_marker
from tokenmill.hf_datasets.features import output_features
from tokenmill.rows.builder import ExampleBuilder
from tokenmill.rows.tables import TableBuilder

log = logging.getLogger(__name__)

_GATHERED_ROWS = 1000


def tokenize_stored(
    dataset: Dataset, builder: ExampleBuilder, processes: int, keep_in_memory: bool, load_from_cache_file: bool | None
) -> Dataset:
    shaper = TableBuilder(builder, dataset.features.arrow_schema)
    features = output_features(builder, dataset.features)
    parts = max(min(processes, len(dataset)), 1)
    # Each process ends its own packed rows, so only there does their number show in the result.
    fingerprint = Hasher.hash(
        [dataset._fingerprint, builder.fingerprint, shaper.kept, parts if builder.options.pack else 1]
    )

    in_place = [] if shaper.reshapes or dataset._indices is not None or not len(dataset) else shaper.kept
    if in_place:
        shaper = TableBuilder(builder.keeping([]), dataset.features.arrow_schema)
    paths: list[Path | None] = [None] * parts
    if dataset.cache_files and not keep_in_memory:
        paths = [Path(dataset._get_cache_file_path(f"{fingerprint}-{part}-of-{parts}")) for part in range(parts)]
    reuse = is_caching_enabled() if load_from_cache_file is None else load_from_cache_file

    if reuse and all(path and _is_whole(path) for path in paths):
        tables = [MemoryMappedTable.from_file(str(path)) for path in paths]
    elif parts == 1:
        tables = [_tokenize_part(dataset, shaper, paths[0], 0, 0, useful_threads())]
    else:
        shards = [dataset.shard(parts, part, contiguous=True, keep_in_memory=True) for part in range(parts)]
        with ProcessPoolExecutor(parts) as pool:
            futures = [
                pool.submit(_tokenize_part, shard, shaper, paths[part], part, sum(map(len, shards[:part])), 1)
                for part, shard in enumerate(shards)
            ]
            tables = [future.result() for future in futures]

    table = concat_tables(tables)
    if in_place:
        table = concat_tables([dataset.data.select(in_place), table], axis=1)
    info = dataset.info.copy()
    info.features = features
    result = Dataset(table, info=info, split=dataset.split)
    _copy_format(dataset, result)
    result._fingerprint = fingerprint
    return result


def _tokenize_part(
    dataset: Dataset, shaper: TableBuilder, path: Path | None, part: int, first_row: int, threads: int
) -> Table:
    run = shaper.builder.start()
    run.records_seen = first_row
    schema = shaper.schema()
    needed = list(dict.fromkeys([*shaper.builder.input_columns, *shaper.kept]))
    with tqdm(total=len(dataset), unit=" examples", desc="Tokenize", position=part) as progress:

        def rows() -> Iterator[pa.RecordBatch]:
            for batch in shaper.build(run, _batches(dataset, needed), threads):
                progress.update(run.counts.documents - progress.n)
                yield batch

        table = InMemoryTable.from_batches(list(rows()), schema) if path is None else _write(rows(), schema, path)
    if run.counts.unplaced_spans:
        log.warning("%d spans or answers have no token of their own in any row", run.counts.unplaced_spans)
    return table


def _batches(dataset: Dataset, columns: list[str]) -> Iterator[pa.RecordBatch]:
    if dataset._indices is None:
        yield from dataset.data.table.select(columns).to_batches()
    else:
        for table in dataset.with_format("arrow", columns=columns).iter(_GATHERED_ROWS):
            yield from table.select(columns).combine_chunks().to_batches()


def _write(batches: Iterator[pa.RecordBatch], schema: pa.Schema, path: Path) -> Table:
    """The file gets its name only when it is whole."""
    unfinished = path.with_name(f"tmp-{uuid.uuid4().hex}")
    try:
        with pa.OSFile(str(unfinished), "wb") as file, pa.ipc.new_stream(file, schema) as writer:
            for batch in batches:
                writer.write_batch(batch)
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
    return MemoryMappedTable.from_file(str(path))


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
