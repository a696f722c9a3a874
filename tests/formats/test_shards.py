import pickle
import subprocess
import sys

import pyarrow as pa
import pytest
from support.shards import KINDS, ids_table, in_random_batches, read, rows_for, token_table, write

from tokenmill.errors import ConfigError, OutputError
from tokenmill.formats.writing.options import WriteOptions
from tokenmill.formats.writing.row_groups import RowQueue
from tokenmill.formats.writing.shards import SHARD_NAME, ShardWriter, checksum
from tokenmill.options import parse_size
from tokenmill.storage.files import Storage

each_kind = pytest.mark.parametrize(("format", "compression"), KINDS)
each_format = pytest.mark.parametrize("format", ["parquet", "tfrecord", "megatron", "nanotron", "llmc"])


@each_kind
def test_shards_are_near_their_size_and_hold_every_row_in_order(tmp_path, format, compression):
    table = rows_for(format, 20_000)
    shards = write(tmp_path, table, format=format, compression=compression, shard_size="100kB")
    sizes = [sum(file.size for file in shard.files) for shard in shards]
    assert len(sizes) > 4
    assert all(85_000 < size < 105_000 for size in sizes[:-1]), sizes
    assert 0 < sizes[-1] < 105_000
    assert read(tmp_path, shards, table.schema, format).equals(table)
    for shard in shards:
        rows = read(tmp_path, [shard], table.schema, format)
        assert (shard.rows, shard.tokens) == (len(rows), len(rows["input_ids"].combine_chunks().flatten()))


@each_kind
@pytest.mark.parametrize("shard_size", ["300kB", "256MB"])
def test_the_bytes_do_not_depend_on_the_batches(tmp_path, format, compression, shard_size):
    table = rows_for(format, 4000, 200)
    options = {"format": format, "compression": compression, "shard_size": shard_size}
    assert write(tmp_path, table, in_random_batches(table, 2, 40), **options) == write(tmp_path, table, **options)


def test_the_bytes_are_the_same_in_another_process_which_needs_no_numba_for_a_small_job(tmp_path):
    table = token_table(1, 3000, 200)

    script = """
import pickle, sys
folder, writers, batch = pickle.load(sys.stdin.buffer)
writers[0].write(folder, 0, [batch[:500]])
assert not {"numba", "pandas"} & set(sys.modules)
pickle.dump([writer.write(folder, 0, [batch]) for writer in writers], sys.stdout.buffer)
"""
    writers = [ShardWriter(WriteOptions(format=name, compression=codec), table.schema) for name, codec in KINDS[:5]]
    job = pickle.dumps((str(tmp_path), writers, table.to_batches()[0]))
    done = subprocess.run([sys.executable, "-c", script], input=job, stdout=subprocess.PIPE, check=True)
    assert pickle.loads(done.stdout) == [writer.write(str(tmp_path), 0, table.to_batches()) for writer in writers]


@each_format
def test_each_file_is_as_described_and_nothing_else_is_left(tmp_path, format):
    files = [
        file
        for shard in write(tmp_path, rows_for(format, 900), format=format, shard_size="20kB")
        for file in shard.files
    ]
    assert sorted(path.name for path in tmp_path.iterdir()) == [file.name for file in files]
    assert len({file.checksum for file in files}) == len(files)
    for file in files:
        assert SHARD_NAME.fullmatch(file.name)
        with (tmp_path / file.name).open("rb") as content:
            assert (checksum(content), content.tell()) == (file.checksum, file.size)


@each_format
def test_six_rows_are_spread_over_shards_with_none_empty(tmp_path, format):
    table = ids_table([[number] * 5 for number in range(6)])
    shards = write(tmp_path, table, format=format, shard_size="1")
    assert [shard.rows for shard in shards] == [1] * 6
    assert read(tmp_path, shards, table.schema, format).equals(table)


@each_kind
def test_no_rows_give_no_shard_unless_one_is_asked_for(tmp_path, format, compression):
    table = rows_for(format, 0)
    writer = ShardWriter(WriteOptions(format=format, compression=compression), table.schema)
    assert writer.write(str(tmp_path), 0, in_random_batches(table, 0)) == []
    assert not list(tmp_path.iterdir())
    shards = writer.write_empty(str(tmp_path))
    assert len(shards) == len(list(tmp_path.iterdir())) == (format in ("parquet", "tfrecord"))
    assert read(tmp_path, shards, table.schema, format).equals(table)


@each_format
def test_a_failure_leaves_no_part_of_its_shard(tmp_path, format):
    table = rows_for(format, 10)

    def batches():
        yield from table.to_batches()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write(tmp_path, table, batches(), format=format)
    assert not list(tmp_path.iterdir())


def test_names_sort_in_the_order_of_their_numbers(tmp_path):
    table = ids_table([[1]] * 1002)
    writer = ShardWriter(WriteOptions(format="megatron", shard_size="1"), table.schema)
    shards = writer.write(str(tmp_path), 12, table.to_batches())
    for chunk in (99_999, 100_000, 1_000_000):
        shards += writer.write(str(tmp_path), chunk, table[:1].to_batches())
    names = [shard.files[0].name for shard in shards]
    assert names[0] == "part-00012-000.bin"
    assert names == sorted(set(names))
    assert all(map(SHARD_NAME.fullmatch, names))


def test_memory_stays_bounded_on_a_long_stream(tmp_path):
    [batch] = token_table(0, 1000, 200).to_batches()
    held = []

    def batches():
        for _ in range(80):
            held.append(pa.total_allocated_bytes())
            yield pa.concat_batches([batch])

    write(tmp_path, pa.table(batch), batches())
    assert max(held) - held[0] < 20 * batch.nbytes


def test_more_items_than_one_array_can_index_are_split():
    items = 2**30 + 1
    nulls = pa.Array.from_buffers(pa.null(), items, [None])
    batch = pa.record_batch({"tokens": pa.ListArray.from_arrays(pa.array([0, items], pa.int32()), nulls)})
    queue = RowQueue([batch, batch])
    assert [queue.take(32 << 20)[0].combine_chunks().num_rows for _ in range(2)] == [1, 1]


def test_shards_go_to_a_url():
    table = token_table(0, 50)
    [shard] = write("memory://shards-go-to-a-url", table)
    with Storage().open(f"memory://shards-go-to-a-url/{shard.files[0].name}") as file:
        assert checksum(file) == shard.files[0].checksum


def test_a_batch_of_another_schema_is_refused(tmp_path):
    with pytest.raises(OutputError, match=r"one schema.*input_ids: list<item: int64>"):
        write(tmp_path, ids_table([]), [pa.record_batch({"input_ids": [[1]]})])


@pytest.mark.parametrize(
    ("text", "size"), [("256MB", 256_000_000), ("1.5 GiB", 3 << 29), ("10k", 10_000), ("64kib", 65_536), (4096, 4096)]
)
def test_sizes(text, size):
    assert parse_size(text, "--shard-size") == size


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "npy"}, "--format must be one of parquet, tfrecord, megatron"),
        ({"format": "megatron", "compression": "gzip"}, "takes --compression none"),
        ({"format": "tfrecord", "compression": "zstd"}, "takes --compression none or gzip"),
        ({"id_type": "uint16"}, "--id-type is for --format megatron"),
        ({"format": "bin", "id_type": "int32"}, "takes --id-type uint16 or uint32"),
        ({"format": "llmc", "shard_size": "5GB"}, "at most 4GB"),
        ({"shards": 0}, "at least 1"),
        ({"shards": 2, "shard_size": "1GB"}, "not both"),
        ({"shard_size": "0MB"}, "above zero"),
        ({"shard_size": "big"}, "such as 256MB"),
        ({"shuffle": -1}, "--shuffle takes a seed"),
        ({"shuffle": True}, "--shuffle takes a seed"),
    ],
)
def test_options_that_cannot_work_are_refused(options, message):
    with pytest.raises(ConfigError, match=message):
        WriteOptions(**options)
