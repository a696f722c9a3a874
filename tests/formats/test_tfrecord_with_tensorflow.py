"""Real TensorFlow reads our shards and writes files for us to read. It runs in a process of its own."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec

import pyarrow as pa
import pytest
from support.shards import token_table, write

from tokenmill.formats.reading.options import ReadOptions
from tokenmill.formats.reading.plan import plan_chunks
from tokenmill.formats.reading.read import read_chunk
from tokenmill.formats.writing.joining import Piece, divide, join_shards
from tokenmill.formats.writing.options import WriteOptions
from tokenmill.formats.writing.shards import ShardWriter

SCRIPT = """
import json, sys
import tensorflow as tf

folder, documents = json.load(sys.stdin)
lists = {"input_ids": tf.int64, "token_starts": tf.int64, "token_ends": tf.int64, "labels": tf.int64}
scalars = {"source_file": tf.string, "source_position": tf.int64, "score": tf.float32}
spec = {name: tf.io.RaggedFeature(kind) for name, kind in lists.items()}
spec |= {name: tf.io.FixedLenFeature([], kind) for name, kind in scalars.items()}
parsed = []
for suffix, compression in [("tfrecord", ""), ("tfrecord.gz", "GZIP")]:
    files = sorted(tf.io.gfile.glob(f"{folder}/part-*.{suffix}"))
    [records] = tf.data.TFRecordDataset(files, compression).batch(100_000)
    columns = tf.io.parse_example(records, spec)
    parsed.append({name: columns[name].to_list() if name in lists else columns[name].numpy().tolist() for name in spec})
    with tf.io.TFRecordWriter(f"{folder}/theirs.{suffix}", compression) as writer:
        for document in documents:
            feature = {
                "text": tf.train.Feature(bytes_list=tf.train.BytesList(value=[document["text"].encode()])),
                "ids": tf.train.Feature(int64_list=tf.train.Int64List(value=document["ids"])),
                "score": tf.train.Feature(float_list=tf.train.FloatList(value=[document["score"]])),
            }
            writer.write(tf.train.Example(features=tf.train.Features(feature=feature)).SerializeToString())
json.dump(parsed, sys.stdout, default=bytes.decode)
"""
DOCUMENTS = [
    {"text": "naïve 🦊", "ids": [1, -2, 2**62], "score": 0.25},
    {"text": "", "ids": [], "score": -1.0},
    {"text": "long " * 100_000, "ids": [7], "score": 3.0},
]


def tensorflow_python():
    if python := os.environ.get("TOKENMILL_TENSORFLOW_PYTHON"):
        return python
    if not find_spec("tensorflow") and not os.environ.get("CI"):
        pytest.skip("needs TensorFlow: pip install tensorflow-cpu, or set TOKENMILL_TENSORFLOW_PYTHON")
    return sys.executable


def test_tensorflow_reads_our_shards_and_we_read_its_files(tmp_path):
    python, table = tensorflow_python(), token_table(0, 1500, 100)
    table = table.append_column("labels", pa.array([[-100, row] for row in range(len(table))]))
    table = table.append_column("score", pa.array([row / 4 for row in range(len(table))]))
    for compression in ("none", "gzip"):
        options, parts = {"format": "tfrecord", "compression": compression}, str(tmp_path / "parts")
        pieces = [Piece.whole(parts, shard) for shard in write(parts, table, shard_size="200kB", **options)]
        assert len(pieces) > 2
        writer = ShardWriter(WriteOptions(**options), table.schema)
        for number, run in enumerate(divide(writer, pieces, 2)):  # gzip streams then follow each other in a file
            join_shards(writer, str(tmp_path), number, run)

    job = json.dumps([str(tmp_path), DOCUMENTS])
    done = subprocess.run([python, "-c", SCRIPT], input=job, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == [table.to_pydict()] * 2

    plan = plan_chunks([f"{tmp_path}/theirs.*"], ReadOptions(keep=("ids", "score")))
    batches = [batch.records for chunk in plan.chunks for batch in read_chunk(chunk, plan.reading)]
    assert pa.Table.from_batches(batches).select(["text", "ids", "score"]).to_pylist() == DOCUMENTS * 2
