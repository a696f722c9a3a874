"""Writes a Parquet shard for each way in which we encode a column, and beside it the rows that went in.

python write_cases.py FOLDER
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa

from tokenmill.formats.writing.joining import Piece, divide, join_shards
from tokenmill.formats.writing.options import WriteOptions
from tokenmill.formats.writing.shards import ShardWriter

LARGE = 560_000  # tokens: enough for our own pages to take over from pyarrow's
random = np.random.default_rng(0)


def rows(tokens: int, mean_length: int, vocabulary: int = 50_000, longest_token: int = 20) -> pa.Table:
    """Rows like a job's. Some are empty and some are null."""
    lengths = random.geometric(1 / (mean_length + 1), max(3, tokens // mean_length)) - 1
    lengths[-1] += max(0, tokens - lengths.sum())
    bounds = np.concatenate(([0], lengths.cumsum()))
    count, nulls = bounds[-1], pa.array((lengths == 0) & (random.random(len(lengths)) < 0.5))
    sizes = np.where(random.random(count) < 0.01, longest_token, random.geometric(0.25, count))
    before = np.concatenate(([0], sizes.cumsum()))
    ends = before[1:] - np.repeat(before[bounds[:-1]], lengths)
    ids = random.zipf(1.05, count) % vocabulary
    items = {
        "input_ids": pa.array(ids, pa.int32()),
        "token_starts": pa.array(ends - sizes, pa.int32()),
        "token_ends": pa.array(ends, pa.int32()),
        "labels": pa.array(np.where(np.arange(count) % 90 < 30, -100, ids), pa.int32()),
        "attention_mask": pa.array(np.arange(count) % 500 < 450).cast(pa.int8()),
        "tokens": pa.array(np.char.add("é", ids.astype(str))),
    }
    lists = {name: pa.ListArray.from_arrays(bounds, values, mask=nulls) for name, values in items.items()}
    files = [f"file-{row // 100}.jsonl" for row in range(len(lengths))]
    return pa.table({**lists, "source_file": files, "source_position": random.integers(0, 2**40, len(lengths))})


def main(folder: Path) -> None:
    offsets = ["token_starts", "token_ends"]
    usual = rows(LARGE, 400)
    cases = {
        "small": (rows(50_000, 100), "zstd"),
        "small-with-wide-offsets": (rows(30_000, 10_000, longest_token=2_000_000).select(offsets), "zstd"),
        "only-empty-rows": (pa.Table.from_pylist([{"input_ids": []}] * 3, usual.schema), "zstd"),
        "large": (usual, "zstd"),
        "gzip": (usual.select(["input_ids", "token_ends"]), "gzip"),
        "uncompressed": (usual.select(["input_ids", "token_ends"]), "none"),
        "short-rows": (rows(LARGE, 6).select(["input_ids", *offsets]), "zstd"),
        "one-byte-codes": (rows(LARGE, 400, vocabulary=250).select(["input_ids"]), "zstd"),
        "three-byte-codes": (rows(LARGE, 400, vocabulary=260_000).select(["input_ids"]), "zstd"),
        "long-rows": (rows(LARGE, 50_000, longest_token=5000).select(offsets), "zstd"),
        "offsets-too-wide-for-deltas": (rows(LARGE, 10_000, longest_token=2_000_000).select(offsets), "zstd"),
    }
    for name, (table, codec) in cases.items():
        writer = ShardWriter(WriteOptions(compression=codec), table.schema)
        writer.write(str(folder / name), 0, table.to_batches())
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(table.to_pydict(), protocol=4))

    table, parts = usual.select(["input_ids", "token_ends", "source_file"]), str(folder / "parts")
    writer = ShardWriter(WriteOptions(), table.schema)
    sources = [table[:20], table, table[:300], table[:5]]
    written = [shard for number, part in enumerate(sources) for shard in writer.write(parts, number, part.to_batches())]
    for name, count in (("joined", 1), ("cut", 2)):
        for number, run in enumerate(divide(writer, [Piece.whole(parts, shard) for shard in written], count)):
            join_shards(writer, str(folder / name), number, run)
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(pa.concat_tables(sources).to_pydict(), protocol=4))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
