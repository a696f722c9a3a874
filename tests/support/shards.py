"""Random rows, and writing and reading shards, for the tests of the output formats."""

import numpy as np
import pyarrow as pa

from tokenmill.formats.writing.options import ID_TYPES, WriteOptions
from tokenmill.formats.writing.shards import ShardWriter, read_shard_files
from tokenmill.storage.files import Storage

IDS = pa.list_(pa.int32())
KINDS = [
    *[("parquet", codec) for codec in ("auto", "gzip", "none")],
    *[("tfrecord", codec) for codec in ("none", "gzip")],
    *[(format, "auto") for format in ID_TYPES],
]


def rows_for(format, rows, mean_length=30):
    table = token_table(1, rows, mean_length)
    return table.select(["input_ids"]) if format in ID_TYPES else table


def ids_table(rows):
    return pa.table({"input_ids": pa.array(rows, IDS)})


def token_table(seed, rows, mean_length=30, null_share=0.0):
    """Rows like a job's: skewed ids, rising offsets and trace columns, with some rows empty."""
    random = np.random.default_rng(seed)
    nulls = random.random(rows) < null_share
    lengths = np.where(nulls, 0, random.geometric(1 / (mean_length + 1), rows) - 1)
    bounds = np.concatenate(([0], lengths.cumsum()))
    sizes = random.geometric(0.25, bounds[-1])
    before = np.concatenate(([0], sizes.cumsum()))
    ends = before[1:] - np.repeat(before[bounds[:-1]], lengths)
    flat = {"input_ids": random.zipf(1.2, bounds[-1]) % 50_000, "token_starts": ends - sizes, "token_ends": ends}
    columns = {
        name: pa.ListArray.from_arrays(bounds, pa.array(values, pa.int32()), mask=pa.array(nulls))
        for name, values in flat.items()
    }
    files = pa.array([f"file-{row // 100}.jsonl" for row in range(rows)], pa.string())
    return pa.table({**columns, "source_file": files, "source_position": np.arange(rows)})


def in_random_batches(table, seed, count=12):
    """The table as slices and as copies, some of them empty."""
    cuts = sorted(np.random.default_rng(seed).integers(0, len(table) + 1, count))
    [whole] = table.combine_chunks().to_batches() or [pa.RecordBatch.from_pylist([], table.schema)]
    for number, (start, stop) in enumerate(zip([0, *cuts], [*cuts, len(table)], strict=True)):
        yield pa.concat_batches([whole[start:stop]]) if number % 2 else whole[start:stop]


def write(folder, table, batches=None, max_id=None, **options):
    writer = ShardWriter(WriteOptions(**options), table.schema, max_id=max_id)
    return writer.write(str(folder), 0, table.to_batches() if batches is None else batches)


def read(folder, shards, schema, format):
    batches = [batch for shard in shards for batch in read_shard_files(format, str(folder), shard, schema, Storage())]
    return pa.Table.from_batches(batches, schema)
