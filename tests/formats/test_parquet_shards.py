import datetime
import decimal

import duckdb
import numpy as np
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.shards import IDS, in_random_batches, read, token_table, write

from tokenmill.errors import ConfigError
from tokenmill.formats.writing import parquet_pages, parquet_shards, shards


@pytest.fixture(scope="module", autouse=True)
def small_limits():
    """Our own pages for every column that can have them, and many pages and row groups from few rows."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parquet_shards, "_KERNELS_PAY_FROM", 0)
        patch.setattr(parquet_pages, "_PAGE_VALUES", 700)
        patch.setattr(shards, "_GROUP_WEIGHT", 40_000)
        yield


def assert_every_reader_agrees(folder, table, seed=0, **options):
    [shard] = write(folder, table, in_random_batches(table, seed), **options)
    path, expected = str(folder / shard.files[0].name), table.to_pylist()
    assert read(folder, [shard], table.schema, "parquet").to_pylist() == expected
    assert pq.read_table(folder).to_pylist() == expected
    assert polars.read_parquet(path).to_arrow().to_pylist() == expected
    assert duckdb.read_parquet(path).to_arrow_table().to_pylist() == expected
    return pq.read_metadata(path)


@st.composite
def integer_lists(draw):
    """Lengths around the sizes of blocks, and steps around the widths of deltas."""
    lengths = draw(st.lists(st.sampled_from([None, 0, 1, 2, 31, 32, 33, 64, 127, 128, 129, 257, 900]), min_size=1))
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    usual, rare = (
        draw(st.sampled_from([1, 2, 16, 17, 60])),
        draw(st.sampled_from([1, 255, 256, 257, 4096, 0xF001, 2**20, 0xF0F001, 2**31])),
    )
    first = draw(st.sampled_from([0, -100, 2**31 - 50, -(2**31)]))
    share = draw(st.sampled_from([0, 0.02, 0.15, 1]))

    def row(length):
        steps = np.where(
            random.random(length) < share, random.integers(-rare, rare, length), random.integers(0, usual, length)
        )
        return (first + steps.cumsum()).astype(np.int32)

    return pa.array([None if length is None else row(length) for length in lengths], IDS)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(integer_lists(), st.sampled_from(["zstd", "zstd", "gzip", "none"]))
def test_any_lists_of_integers_read_back_the_same_everywhere(tmp_path_factory, lists, compression):
    assert_every_reader_agrees(tmp_path_factory.mktemp("p"), pa.table({"values": lists}), compression=compression)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.none() | st.lists(st.text() | st.just("x" * 300), max_size=200), min_size=1), st.integers(1, 30))
def test_any_lists_of_strings_read_back_the_same_everywhere(tmp_path_factory, rows, repeats):
    table = pa.table({"tokens": pa.array(rows * repeats, pa.list_(pa.string()))})
    assert_every_reader_agrees(tmp_path_factory.mktemp("p"), table)


@pytest.mark.parametrize("mean_length", [1, 30, 2000])
def test_a_jobs_columns_read_back_the_same_everywhere(tmp_path, mean_length):
    import datasets

    table = token_table(mean_length, 9000 // mean_length + 9, mean_length, null_share=0.1)
    assert assert_every_reader_agrees(tmp_path / "out", table).num_row_groups > 1
    dataset = datasets.load_dataset(str(tmp_path / "out"), split="train", cache_dir=str(tmp_path / "cache"))
    assert dataset.to_list() == table.to_pylist()


def test_other_columns_keep_their_places_values_and_types(tmp_path):
    columns = {
        "meta": pa.array([{"a": 1, "b": ["x"]}, None, {"a": None, "b": []}]),
        "mask": pa.array([[1, 1, 0], [], [-128, 127]], pa.list_(pa.int8())),
        "wide": pa.array([[2**40], None, [1]], pa.list_(pa.int64())),
        "large": pa.array([[65_535], [0], None], pa.large_list(pa.uint16())),
        "gaps": pa.array([[1, None], [], [3]], IDS),
        "pair": pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.int32(), 2)),
        "offset_mapping": pa.array([[[0, 1]], [], [[1, 2], [2, 3]]], pa.list_(pa.list_(pa.int32(), 2))),
        "required": pa.array([[1], [], [2]], pa.list_(pa.field("item", pa.int32(), nullable=False))),
        "meta.név": pa.array([[7], [8], [9]], IDS),
        "label": pa.array(["b", None, "a"]).dictionary_encode(),
        "count": pa.array([2**64 - 1, None, 0], pa.uint64()),
        "hash": pa.array([2**63 - 1, -(2**63), 0]),
        "day": pa.array([datetime.date(2020, 1, 2), None, None]),
        "big": pa.array([decimal.Decimal(10**30), None, None], pa.decimal128(38, 0)),
        "score": pa.array([0.1, None, -1e300]),
        "nothing": pa.nulls(3),
    }
    table = pa.concat_tables([pa.table(columns)] * 400)
    assert_every_reader_agrees(tmp_path, table)
    assert pq.read_table(tmp_path).schema.types == table.schema.types


@pytest.mark.parametrize("distinct", [255, 256, 257, 2**16, 2**16 + 1, 2**22])
@pytest.mark.parametrize("lowest", [0, -100])
def test_a_dictionary_that_outgrows_its_codes_loses_no_id(tmp_path, monkeypatch, distinct, lowest):
    monkeypatch.setattr(parquet_pages, "_PAGE_VALUES", 30_000)
    monkeypatch.setattr(shards, "_GROUP_WEIGHT", 1 << 25)
    ids = np.arange(70_000) * 7919 % distinct + lowest
    ids[-1] = distinct + lowest - 1
    assert_every_reader_agrees(tmp_path, pa.table({"input_ids": pa.array(list(ids.reshape(100, -1)), IDS)}))


def test_a_null_row_that_spans_items_has_none(tmp_path):
    values, nulls = pa.array([1, 2, 3, 4], pa.int32()), pa.array([False, True, False])
    table = pa.table({"input_ids": pa.ListArray.from_arrays([0, 1, 3, 4], values, mask=nulls)})
    [shard] = write(tmp_path, table)
    assert (shard.tokens, pq.read_table(tmp_path)["input_ids"].to_pylist()) == (2, [[1], None, [4]])


def test_the_order_of_a_dictionary_does_not_change_the_bytes(tmp_path):
    one, other = (pa.DictionaryArray.from_arrays(*parts) for parts in [([0, 1], ["a", "b"]), ([2, 0], ["b", "c", "a"])])
    assert write(tmp_path, pa.table({"label": one})) == write(tmp_path, pa.table({"label": other}))


def test_filters_use_correct_statistics(tmp_path):
    write(tmp_path, token_table(0, 2000))
    assert pq.read_table(tmp_path, filters=[("source_position", "=", 1500)])["source_position"].to_pylist() == [1500]


def test_files_are_about_as_small_as_pyarrow_makes_them(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_pages, "_PAGE_VALUES", 1 << 18)
    monkeypatch.setattr(shards, "_GROUP_WEIGHT", 1 << 25)
    table = token_table(0, 500, 1000)
    [ours] = write(tmp_path, table)
    monkeypatch.setattr(parquet_shards, "_KERNELS_PAY_FROM", 1 << 30)
    [theirs] = write(tmp_path, table)
    assert ours.files[0].checksum != theirs.files[0].checksum
    assert ours.files[0].size < 1.1 * theirs.files[0].size


def test_a_type_that_parquet_lacks_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="Parquet cannot hold the column 'span'"):
        write(tmp_path, pa.schema([("span", pa.month_day_nano_interval())]).empty_table())
