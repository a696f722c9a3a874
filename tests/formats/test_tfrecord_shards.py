import math

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.shards import IDS, in_random_batches, read, write

from tokenmill.errors import ConfigError, OutputError
from tokenmill.formats.tfrecord.examples import Example
from tokenmill.formats.tfrecord.records import read_records

EDGES = [0, 1, 127, 128, 16_383, 16_384, 2**21 - 1, 2**21, 2**28, 2**31 - 1, -1, -100, -(2**31)]


def nullable_lists(items):
    return st.none() | st.lists(items, max_size=150)


ROWS = st.fixed_dictionaries(
    {
        "input_ids": nullable_lists(st.sampled_from(EDGES)) | nullable_lists(st.sampled_from(EDGES[:7])),
        "hash": st.none() | st.integers(-(2**63), 2**63 - 1),
        "tokens": nullable_lists(st.text()),
        "naïve": st.none() | st.binary(max_size=300),
        "weights": nullable_lists(st.floats(width=32, allow_nan=False)),
    }
)
SCHEMA = pa.schema(
    {
        "input_ids": IDS,
        "hash": pa.int64(),
        "tokens": pa.list_(pa.string()),
        "naïve": pa.binary(),
        "weights": pa.list_(pa.float32()),
    }
)
KINDS = dict(zip(SCHEMA.names, ["int64_list", "int64_list", "bytes_list", "bytes_list", "float_list"], strict=True))


def built_by_protobuf(row):
    example = Example(features={})
    for name, value in row.items():
        if value is not None:
            values = getattr(example.features.feature[name], KINDS[name])
            values.SetInParent()
            items = value if isinstance(value, list) else [value]
            values.value.extend(item.encode() if isinstance(item, str) else item for item in items)
    return example


@settings(max_examples=80, deadline=None, derandomize=True)
@given(st.lists(ROWS, min_size=1, max_size=12))
def test_records_are_what_protobuf_builds_and_read_back(tmp_path_factory, rows):
    folder, table = tmp_path_factory.mktemp("t"), pa.Table.from_pylist(rows, SCHEMA)
    shards = write(folder, table, in_random_batches(table, 0), format="tfrecord")
    with (folder / "part-00000-000.tfrecord").open("rb") as file:
        messages = [record.data for record in read_records(file, 2**31) if not record.fault]
    expected = [built_by_protobuf(row) for row in rows]
    assert [Example.FromString(message) for message in messages] == expected
    assert [len(message) for message in messages] == [example.ByteSize() for example in expected]
    assert read(folder, shards, SCHEMA, "tfrecord").equals(table)


def test_other_types_come_back_as_they_were(tmp_path):
    table = pa.table(
        {
            "mask": pa.array([[1, 0], [], None], pa.list_(pa.int8())),
            "offset_mapping": pa.array([[[0, 1], [1, 300]], None, []], pa.list_(pa.list_(pa.int32(), 2))),
            "flag": [True, None, False],
            "flags": [[True], [], [False, True]],
            "exact": [0.5, -math.inf, None],
            "count": pa.array([2**63 - 1, 0, None], pa.uint64()),
            "label": pa.array(["b", None, "a"]).dictionary_encode(),
            "title": pa.array(["", "é", None], pa.large_string()),
            "nothing": pa.nulls(3),
            "nothing_listed": pa.array([[], None, []], pa.list_(pa.null())),
        }
    )
    shards = write(tmp_path, table, format="tfrecord", compression="gzip")
    assert shards[0].files[0].name == "part-00000-000.tfrecord.gz"
    assert read(tmp_path, shards, table.schema, "tfrecord").equals(table)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (pa.array([0.5, 0.1]), "hold 0.1 in column 'x', since its floats have 32 bits"),
        (pa.array([1e300]), "hold 1e.300"),
        (pa.array([2**63], pa.uint64()), "hold 9223372036854775808"),
        (pa.array([[1, None]]), "hold a null"),
        (pa.array([[[0, 1], None]], pa.list_(pa.list_(pa.int32(), 2))), "hold a null"),
    ],
)
def test_a_value_that_does_not_fit_is_an_error(tmp_path, column, message):
    with pytest.raises(OutputError, match=message):
        write(tmp_path, pa.table({"x": column}), format="tfrecord")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("kind", [pa.struct({"a": pa.int32()}), pa.list_(IDS), pa.timestamp("s"), pa.decimal128(38, 0)])
def test_a_type_that_does_not_fit_is_refused_before_writing(tmp_path, kind):
    with pytest.raises(ConfigError, match="the column 'x' is"):
        write(tmp_path, pa.schema({"x": kind}).empty_table(), format="tfrecord")
